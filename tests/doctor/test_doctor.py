"""`hpcfit doctor`, on real interpreters, and on recorded answers for hardware that is absent."""

import json
import sys
import venv
from pathlib import Path

import pytest
from support import hpcfit, write

from hpcfit import Node
from hpcfit.doctor.ask import ask
from hpcfit.doctor.gaps import find_gaps
from hpcfit.doctor.libraries import level, libraries_in

AVX2 = ["sse2", "avx", "avx2"]
AVX512 = [*AVX2, "avx512f", "avx512bw"]


@pytest.fixture
def bare():
    """An interpreter without hpcfit or any library, under a path with a space."""
    venv.create("an env", symlinks=True)
    return str(Path("an env/bin/python").absolute())


def rows(result):
    return {(each["owner"], each["name"]): each for each in result["libraries"]}


def test_missing_libraries_are_no_error(bare):
    write("numpy.py", "raise SystemExit('the current folder must not be searched')")
    result = json.loads(hpcfit("doctor", "--python", bare, "--json").stdout)
    assert result["python"] == bare
    assert {each["status"] for each in result["libraries"]} == {"missing"}
    assert result["notes"] == []


def test_a_python_of_several_words_and_text_output(bare):
    done = hpcfit("doctor", "--python", f"env OMP_PLACES=cores '{bare}' -I")
    assert "variables: CUDA_VISIBLE_DEVICES= OMP_PLACES=cores" in done.stdout
    assert "Unset OMP_PLACES" in " ".join(done.stdout.split())


def test_a_library_that_crashes_hangs_or_fails_takes_no_other_down(bare, monkeypatch):
    write("lib/numpy.py", "import ctypes; ctypes.string_at(0)")
    write("lib/torch.py", "import time; time.sleep(600)")
    write("lib/cv2.py", "print('noise'); raise ImportError('libGL.so.1 is missing')")
    write("lib/scipy.py", "import os; os._exit(3)")
    write("lib/PIL/__init__.py", "__version__ = '9'")
    write("lib/PIL/Image.py", "")
    write("lib/PIL/features.py", "def check_feature(name): return False")
    monkeypatch.setenv("PYTHONPATH", str(Path("lib").absolute()))
    answer = ask([bare], timeout=4)
    notes = find_gaps(answer, libraries_in(answer), None, None)
    assert [note.code for note in notes] == [*["broken"] * 4, "slow-jpeg"]
    causes = ("SIGSEGV", "no answer in 4 s", "exit status 3", "libGL.so.1")
    assert all(cause in note.message for cause, note in zip(causes, notes, strict=False))


@pytest.mark.parametrize(
    ("python", "message"),
    [("no-such-python", "cannot start"), ("true", "did not answer"), ("$UNSET/python", "not set")],
)
def test_something_that_is_no_python(python, message):
    assert message in hpcfit("doctor", "--python", python, expect=2).stderr


@pytest.mark.torch
def test_real_libraries_held_back_by_variables():
    env = {"ATEN_CPU_CAPABILITY": "default", "OPENBLAS_CORETYPE": "Nehalem", "MKL_NUM_THREADS": "1"}
    result = json.loads(hpcfit("doctor", "--python", sys.executable, "--json", env=env).stdout)
    found = rows(result)
    assert (found[None, "torch"]["threads"], found[None, "pillow"]["isa"]) == (1, "libjpeg-turbo")
    assert found[None, "numpy"]["status"] == found["torch", "onednn"]["status"] == "ok"
    messages = " ".join(note["message"] for note in result["notes"])
    on_x86 = result["isa"].startswith("AVX")
    for name in ("ATEN_CPU_CAPABILITY", "OPENBLAS_CORETYPE"):
        assert (f"Unset {name}" in messages) == on_x86


def gaps(flags=AVX2, env=None, node=None, gpu_here=None, **libraries):
    libraries = {"torch": {}, "pillow": {}} | libraries
    answer = {
        "flags": flags,
        "cpus": 8,
        "env": env or {},
        "tcmalloc": {"path": "libtcmalloc.so", "refusal": None},
        "libraries": {name: {"log": [], **facts} for name, facts in libraries.items()},
    }
    notes = find_gaps(answer, libraries_in(answer), node and Node.load(node), gpu_here)
    return {note.code: note.message for note in notes}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("NO AVX", 0),
        ("Intel SSE4.1", 0),
        ("Sandybridge", 1),
        ("X86_V3", 2),
        ("zen3", 2),
        ("zen4", 3),
        ("AVX512-SKX", 3),
        ("Intel AVX10.1 and Intel AMX", 3),
        ("neoversev2", None),
    ],
)
def test_names_of_instruction_sets(name, expected):
    assert level([name]) == expected


def test_avx2_code_on_an_avx512_cpu():
    assert gaps(AVX512, torch={"uses": ["AVX512"]}) == {}
    assert gaps(AVX512, torch={"uses": ["AVX2"]}) == {
        "isa-too-low": "torch uses AVX2, and this CPU has AVX-512."
        " Install a newer or generic build of torch."
    }
    assert gaps(AVX512, node="narval", torch={"uses": ["AVX2"]}) == {}


def test_mkl_is_read_from_its_log():
    banner = "MKL_VERBOSE oneMKL 2024.0 Product build 1 for Intel(R) 64 (Intel(R) AVX2) enabled"
    found = gaps(AVX512, {"MKL_ENABLE_INSTRUCTIONS": "AVX2"}, torch={"log": [banner]})
    assert "torch's mkl uses AVX2" in found["isa-too-low"]
    assert "Unset MKL_ENABLE_INSTRUCTIONS" in found["isa-too-low"]


def test_from_a_login_node_only_builds_and_variables_can_be_judged():
    able = {"uses": ["X86_V3"], "offers": ["X86_V3", "X86_V4"]}
    assert list(gaps(node="tamia", numpy=able)) == ["other-cpu"]
    assert "on tamia" in gaps(node="tamia", numpy={**able, "offers": ["AVX2"]})["isa-too-low"]
    env = {"ATEN_CPU_CAPABILITY": "avx2"}
    assert "Unset ATEN" in gaps(env=env, node="tamia", torch={"uses": ["AVX2"]})["isa-too-low"]


def test_code_that_the_cpu_cannot_run():
    env, torch = {"ATEN_CPU_CAPABILITY": "avx512"}, {"uses": ["AVX512"]}
    crashed = {**torch, "status": "broken", "error": "killed by SIGILL"}
    assert list(gaps(env=env, torch=crashed)) == ["isa-too-high"]
    assert "crashes on narval" in gaps(AVX512, env, "narval", torch=torch)["isa-too-high"]
    assert gaps(AVX512, node="narval", torch=torch) == {}


def test_other_architectures_are_not_judged_as_x86():
    assert gaps([], torch={"uses": ["DEFAULT"]}) == {}


@pytest.mark.parametrize(
    ("built", "where", "codes"),
    [
        (None, {"node": "narval"}, ["cpu-only-torch"]),
        (None, {"gpu_here": "nvidia"}, ["cpu-only-torch"]),
        (None, {}, []),
        ("nvidia", {"node": "lumi-g"}, ["wrong-gpu-build"]),
        ("nvidia", {"node": "narval"}, []),
        ("nvidia", {"gpu_here": "nvidia"}, ["gpu-unusable"]),
    ],
)
def test_torchs_build_against_the_gpus(built, where, codes):
    assert list(gaps(torch={"version": "2", "gpu_vendor": built, "gpu_works": False}, **where)) == (
        codes
    )


def test_thread_pools_and_binding():
    assert list(gaps(opencv={"threads": 8})) == ["unlimited-pools"]
    assert list(gaps(env={"OMP_NUM_THREADS": "1"}, opencv={"threads": 8})) == ["unlimited-pools"]
    assert gaps(env={"OPENCV_FOR_THREADS_NUM": "3"}, opencv={"threads": 3}) == {}
    assert list(gaps(opencv={"threads": 48})) == ["oversubscribed"]
    assert gaps(env={"OMP_PROC_BIND": "FALSE", "OMP_PLACES": "cores"}) == {}
    assert "1 of its 8 CPUs" in gaps(torch={"cpus": 1})["binding"]
