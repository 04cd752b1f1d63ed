"""Building and loading the kernels, and comparing each build with torch."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from c_kernels.builds import built, compare, library_of, served
from support import ROOT, hpcfit

from hpcfit.kernels import build, library

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


every_build = pytest.mark.parametrize(
    "kind",
    [
        "installed",
        pytest.param("sanitized", marks=[needs("gcc"), pytest.mark.rebuilds]),
        pytest.param("clang", marks=[needs("clang"), pytest.mark.rebuilds]),
    ],
)


def output(*command):
    return subprocess.check_output(list(map(str, command)), text=True)


@pytest.mark.torch
@every_build
def test_every_instruction_set_gives_torchs_bits(kind):
    found = served(compare(sys.executable, Path(__file__).parent / "compare_torch.py", kind))
    assert found["tame"] > 300 and found["wild"] > 30 and found["smooth"] == 60
    assert found["huge"] == 2 and found["rounded"] > 30 and "wrong" not in found


@every_build
def test_every_instruction_set_gives_pillows_bytes(kind):
    script = Path(__file__).parent / "compare_pillow.py"
    found = served(compare(sys.executable, script, kind))
    assert found["resize"] > 250 and found["affine"] > 150 and found["nearest"] > 80
    assert min(found[name] for name in ("blend", "blur", "smooth", "convert", "tobytes")) >= 60
    assert found["rows"] == 100
    if kind != "sanitized":
        assert served(compare(sys.executable, script, kind, "colours"))["every colour"] == 3


@needs("gcc")
def test_the_library_needs_nothing_of_a_containers_libc_but_its_oldest_functions():
    path = library_of("installed")
    assert "NEEDED" not in output("readelf", "--dynamic", path)
    assert "GLIBC" not in output("readelf", "--version-info", path)
    wanted = output("nm", "--dynamic", "--undefined-only", "--just-symbols", path).split()
    assert set(wanted) <= set("memcpy memmove memset malloc free sin cos sqrt".split())


def test_the_widest_set_of_this_cpu_is_chosen():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    avx2, avx512 = {"avx2", "fma"}, {"avx512f", "avx512dq", "avx512bw", "avx512vl"}
    expected = "avx512" if avx512 <= flags else "avx2" if avx2 <= flags else "portable"
    assert library.load().instruction_set == expected
    assert library.load("portable").instruction_set == "portable"


ON_ANOTHER_CPU = """
import array, math
from hpcfit.kernels import library, volumes
def floats(values, *shape):
    kept.append(array.array("f", values))
    strides = tuple(len(values) // math.prod(shape[: n + 1]) for n in range(len(shape)))
    return volumes.Array(kept[-1].buffer_info()[0], "float32", shape, strides)
kept, loaded = [], library.load()
volume, grid = floats(range(8), 1, 2, 2, 2), floats([0, 0, 0, 1, -1, -1], 1, 1, 2, 3)
out = floats([9, 9], 1, 1, 1, 2)
volumes.sample(loaded, volume, volumes.Sampling(grid, "zeros", True), "linear", out)
print(loaded.instruction_set, *kept[-1])
"""


@on_x86
@needs("qemu-x86_64")
@pytest.mark.parametrize(("cpu", "expected"), [("Nehalem", "portable"), ("Haswell", "avx2")])
def test_an_older_cpu_gets_code_that_it_can_run(cpu, expected):
    command = "qemu-x86_64", "-cpu", cpu, sys.executable, "-c", ON_ANOTHER_CPU
    assert output(*command).split() == [expected, "3.5", "1.0"]


@pytest.fixture
def unbuilt(monkeypatch, tmp_path):
    """An installation of hpcfit that has no kernels, which `hpcfit()` then starts."""
    for part in ("hpcfit", "templates"):
        ignored = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / part, tmp_path / "installed" / part, ignore=ignored)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "installed"))
    return tmp_path / "installed" / "hpcfit" / "kernels"


def build_later(**env):
    command = [sys.executable, "-m", "hpcfit.kernels.build"]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


def boosted_log():
    return hpcfit("run", "--boost=kernels", "--", "python", "-c", "import torch").stderr


@pytest.mark.torch
@needs("gcc")
def test_without_kernels_the_log_and_doctor_say_how_to_get_them(unbuilt):
    fix = f"{sys.executable} -m hpcfit.kernels.build"
    for text in (boosted_log(), " ".join(hpcfit("doctor").stdout.split())):
        assert "as it is when there is no C compiler" in text and text.count(fix) == 1
    failed = build_later(CC="no-such-cc")
    assert failed.returncode == 1 and "CC names no-such-cc, which was not found" in failed.stderr
    assert build_later().returncode == 0
    assert "boost kernels: using" in boosted_log()

    # A library that was built from other sources could misread its arguments.
    with open(unbuilt / "c" / "pad.c", "a") as source:
        source.write("\n")
    assert "boost kernels: off" in boosted_log()


@pytest.mark.torch
@on_x86
@needs("aarch64-linux-gnu-gcc")
def test_it_builds_for_arm_and_another_architecture_steps_aside(unbuilt):
    path = Path(shutil.copy(built("aarch64-linux-gnu-gcc"), unbuilt))
    assert path.name == build.KERNELS.file_name("aarch64")
    assert "AArch64" in output("readelf", "--file-header", path)
    assert "they were built for aarch64, and this machine is x86_64" in boosted_log()
