"""Compiling the kernels and tune's guard: `python -m hpcfit.kernels.build`, which pip also does.

Neither library has a Python ABI or is linked against libc. So one build serves every
Python and container on nodes of its architecture. Set CC to build for another one.

The build hook runs this file before hpcfit is installed, so it imports nothing from hpcfit.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent
INSTRUCTION_SETS = {
    "portable": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mfma", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"],
}
# CFLAGS is not read: a site's -march=native or -ffast-math would tie the library to the login
# node's CPU, or change its results.
_FLAGS = """
    -std=gnu11 -O3 -fPIC -fvisibility=hidden -ffreestanding -fno-stack-protector -U_FORTIFY_SOURCE
    -fno-strict-aliasing -fno-fast-math -ffp-contract=off
""".split()
_DETECTION = "cpu.c"
_COMPILERS_AT_ONCE = 4  # A login node is shared.


class BuildError(Exception):
    """The text names the cause."""


class Product(NamedTuple):
    """A library that is built from the C files of one folder."""

    name: str
    folder: str
    link_flags: tuple[str, ...] = ()

    def sources(self) -> list[Path]:
        return sorted(FOLDER.glob(f"{self.folder}/*.[ch]"))

    def file_name(self, machine: str) -> str:
        """Name it after its sources, so that one built from older sources is never loaded."""
        checksum = zlib.crc32(b"".join(path.read_bytes() for path in self.sources()))
        return f"{self.name}-{checksum:08x}-{machine}.so"

    def built(self) -> list[Path]:
        """List the files that were built from these sources, for any architecture."""
        return sorted(FOLDER.glob(self.file_name("*")))


KERNELS = Product("kernels", "c")
# Not being linked against libc, it asks for no version of any function, and suits an old libc.
FILE_GUARD = Product("guard", "file_guard", ("-Wl,--no-as-needed", "-l:libdl.so.2"))
PRODUCTS = (KERNELS, FILE_GUARD)


def build(folder: Path, extra_flags: Sequence[str] = (), product: Product = KERNELS) -> Path:
    """Build a library into a folder, with $CC or else the first usual compiler that can."""
    named = shlex.split(os.environ.get("CC", ""))
    compilers = [named] if named else [[name] for name in ("gcc", "clang", "cc")]
    errors = []
    for compiler in (each for each in compilers if shutil.which(each[0])):
        try:
            return _build_with(compiler, folder, extra_flags, product)
        except BuildError as error:
            errors.append(error)
    missing = f"CC names {named[0]}, which was not found" if named else "no C compiler was found"
    raise errors[0] if errors else BuildError(missing)


def _build_with(compiler: list[str], folder: Path, flags: Sequence[str], product: Product) -> Path:
    from concurrent.futures import ThreadPoolExecutor  # Every job imports this module.

    machine = _run([*compiler, "-dumpmachine"]).partition("-")[0].replace("powerpc", "ppc")
    on_x86 = machine == "x86_64"
    command = [*compiler, *_FLAGS, *(["-march=x86-64"] if on_x86 else []), *flags]
    library = folder / product.file_name(machine)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".build-") as scratch:
        objects, commands = [], []
        for source in (each for each in product.sources() if each.suffix == ".c"):
            has_vectors = on_x86 and product is KERNELS and source.name != _DETECTION
            for name in INSTRUCTION_SETS if has_vectors else ["portable"]:
                objects.append(f"{scratch}/{source.stem}-{name}.o")
                commands.append(
                    [*command, *INSTRUCTION_SETS[name], "-c", str(source), "-o", objects[-1]]
                )
        with ThreadPoolExecutor(_COMPILERS_AT_ONCE) as pool:
            list(pool.map(_run, commands))
        linked = f"{scratch}/library"
        _run([*compiler, "-shared", "-nostdlib", *objects, *product.link_flags, "-o", linked])
        os.replace(linked, library)
    return library


def _run(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.splitlines()
        cause = next((line for line in lines if "error" in line), " ".join(lines[-1:]))
        raise BuildError(f"{command[0]} failed, and GCC 7 or a recent Clang is needed: {cause}")
    return done.stdout.strip()


if __name__ == "__main__":
    try:
        for each in PRODUCTS:
            print(build(FOLDER, product=each))
    except BuildError as error:
        sys.exit(f"hpcfit: {error}; load a compiler's module, or set CC")
    except OSError as error:
        sys.exit(f"hpcfit: cannot build in {FOLDER}: {error.strerror}; ask whoever installed it")
