"""Compiling the kernels: `python -m hpcfit.kernels.build`, which pip does when it installs hpcfit.

The library has no Python ABI and is linked against nothing, not even libc. So one build serves
every Python and container on nodes of its architecture. Set CC to build for another one.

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

FOLDER = Path(__file__).parent
INSTRUCTION_SETS = {
    "portable": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mfma", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"],
}
# CFLAGS is not read: a site's -march=native or -ffast-math would tie the library to the login
# node's CPU, or change its results.
_FLAGS = """
    -std=gnu11 -O3 -fPIC -fvisibility=hidden -ffreestanding -fno-stack-protector
    -fno-strict-aliasing -fno-fast-math -ffp-contract=off
""".split()
_DETECTION = "cpu.c"


class BuildError(Exception):
    """The text names the cause."""


def sources() -> list[Path]:
    return sorted(FOLDER.glob("c/*.[ch]"))


def library_name(machine: str) -> str:
    """Name a library after its sources, so that one built from older sources is never loaded."""
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in sources()))
    return f"kernels-{checksum:08x}-{machine}.so"


def built_libraries() -> list[Path]:
    """List the libraries that were built from these sources, for any architecture."""
    return sorted(FOLDER.glob(library_name("*")))


def build(folder: Path, extra_flags: Sequence[str] = ()) -> Path:
    """Build the library into a folder, with $CC or else the first usual compiler that can."""
    named = shlex.split(os.environ.get("CC", ""))
    compilers = [named] if named else [[name] for name in ("gcc", "clang", "cc")]
    errors = []
    for compiler in (each for each in compilers if shutil.which(each[0])):
        try:
            return _build_with(compiler, folder, extra_flags)
        except BuildError as error:
            errors.append(error)
    missing = f"CC names {named[0]}, which was not found" if named else "no C compiler was found"
    raise errors[0] if errors else BuildError(missing)


def _build_with(compiler: list[str], folder: Path, extra_flags: Sequence[str]) -> Path:
    machine = _run([*compiler, "-dumpmachine"]).partition("-")[0].replace("powerpc", "ppc")
    on_x86 = machine == "x86_64"
    command = [*compiler, *_FLAGS, *(["-march=x86-64"] if on_x86 else []), *extra_flags]
    library = folder / library_name(machine)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".build-") as scratch:
        objects = []
        for source in (each for each in sources() if each.suffix == ".c"):
            for name in INSTRUCTION_SETS if on_x86 and source.name != _DETECTION else ["portable"]:
                objects.append(f"{scratch}/{source.stem}-{name}.o")
                _run([*command, *INSTRUCTION_SETS[name], "-c", str(source), "-o", objects[-1]])
        _run([*compiler, "-shared", "-nostdlib", *objects, "-o", f"{scratch}/library"])
        os.replace(f"{scratch}/library", library)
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
        print(build(FOLDER))
    except BuildError as error:
        sys.exit(f"hpcfit: {error}; load a compiler's module, or set CC")
    except OSError as error:
        sys.exit(f"hpcfit: cannot build in {FOLDER}: {error.strerror}; ask whoever installed it")
