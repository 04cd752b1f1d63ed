"""Building the kernels for a comparison, and running one in a process of its own."""

import os
import platform
import subprocess
import zlib
from pathlib import Path
from unittest import mock

from support import ROOT

from hpcfit.kernels import build

SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-O1"
WARNINGS = "-Wall", "-Wextra", "-Werror"


def built(compiler, *flags):
    """A build takes ten seconds, so it is kept. Its file is named after its sources."""
    recipe = repr((compiler, flags, WARNINGS, Path(build.__file__).read_text()))
    folder = ROOT / ".pytest_cache" / f"kernels-{zlib.crc32(recipe.encode()):08x}"
    folder.mkdir(parents=True, exist_ok=True)
    with mock.patch.dict(os.environ, CC=compiler):
        kept = next(folder.glob(build.KERNELS.file_name("*")), None)
        return kept or build.build(folder, [*WARNINGS, *flags])


def library_of(kind):
    """`kind` is `installed`, a compiler's name, or `sanitized` for GCC with both sanitizers."""
    if kind == "installed":
        return build.FOLDER / build.KERNELS.file_name(platform.machine())
    return built("gcc", *SANITIZERS) if kind == "sanitized" else built(kind)


def compare(python, script, kind, *arguments, path=ROOT):
    """The packages in `path` come before the environment's."""
    env = os.environ | {"PYTHONPATH": f"{path}:{ROOT}:{ROOT / 'tests'}", "OMP_NUM_THREADS": "1"}
    if kind == "sanitized":
        # The C++ library must be there from the start, for the sanitizer to wrap exceptions.
        env["LD_PRELOAD"] = "libasan.so.8 libubsan.so.1 libstdc++.so.6"
        env["ASAN_OPTIONS"] = "detect_leaks=0:alloc_dealloc_mismatch=0:verify_asan_link_order=0"
    command = [python, script, library_of(kind), *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


def served(output):
    """How many cases of each name the kernels computed, rather than declined."""
    rows = (line.rsplit(" ", 2) for line in output.splitlines())
    return {name: int(number) for name, outcome, number in rows if outcome == "served"}
