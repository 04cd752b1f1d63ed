"""`--boost=allocator`, with Debian's tcmalloc, and where that is absent or cannot be used."""

import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from unittest import mock

import pytest
from boost.jobs import boost_lines
from images import build_image
from support import hpcfit, write

from hpcfit.runtime.boost import built_in
from hpcfit.runtime.boost.tcmalloc import NAME, find_tcmalloc

LOOK = """
import ctypes, json, os, re, subprocess, sys

def look():
    maps = open("/proc/self/maps").read()
    names = "LD_PRELOAD", "GLIBC_TUNABLES", "THP_MEM_ALLOC_ENABLE"
    return {
        "tcmalloc": sorted(set(re.findall(r"/.*libtcmalloc.*", maps))),
        "env": {name: os.environ[name] for name in names if name in os.environ},
    }

def tell(**more):
    os.write(1, json.dumps(look() | more).encode() + b"\\n")
"""


@pytest.fixture(scope="module")
def tcmalloc():
    if not (path := find_tcmalloc()[0]):
        pytest.skip("tcmalloc is not installed")
    return os.path.realpath(path)


def environment(*borrowed):
    """Make `env`, with some of this environment's packages. Return the folder of those."""
    venv.create("env", symlinks=True)
    packages = next(Path("env/lib").absolute().glob("python*/site-packages"))
    for name in borrowed:
        for package in Path(sysconfig.get_path("purelib")).glob(f"{name}*"):
            (packages / package.name).symlink_to(package)
    return packages


@pytest.fixture
def hiding(tcmalloc):
    """The words that start a command on a system whose tcmalloc is an empty file."""
    mount = f'mount --bind {write("empty", "")} {tcmalloc} && exec "$@"'
    words = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.skip("mounting needs root")
    return words


def run(text, *options, env=None, before=()):
    """Return what the script has told, and the allocator's one line."""
    command = [*before, sys.executable, "-m", "hpcfit", "run", "--boost=allocator", *options]
    done = subprocess.run(
        [*map(str, command), "--", write("script.py", LOOK + text)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "ld.so" not in done.stderr, done.stderr
    logs = "".join(log.read_text() for log in Path("hpcfit-jobs").glob("*/runs/*.log"))
    [line] = boost_lines(done.stderr + logs)
    told = [json.loads(each) for each in (done.stdout + logs).splitlines() if each[:1] == "{"]
    return told, line.removeprefix("hpcfit: boost allocator: ")


def compiled(path, source, *flags):
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    (path := Path(path).absolute()).parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-o", path, "-x", "c", "-", "-x", "none", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


UNCHANGED = """#!{python}
import json, os, signal, sys
seen = [__name__, __file__, sys.argv, sys.orig_argv, sys.executable, sys.path[0], sys.stdin.read()]
seen += [list(sys.flags), sys.stdout.encoding, sys.stdout.errors, open("/proc/self/comm").read()]
seen += [signal.getsignal(signal.SIGINT).__name__, sorted(os.listdir("/proc/self/fd"))]
seen += [sorted(name for name in os.environ if not name.startswith(("_HPCFIT_", "SLURM_")))]
print(json.dumps([seen, "libtcmalloc" in open("/proc/self/maps").read()]))
sys.exit(3)
"""


@pytest.mark.parametrize("command", [["./train", "a b", ""], ["python", "-O", "train", "é"]])
def test_the_script_cannot_tell_that_its_python_started_twice(tcmalloc, command, monkeypatch):
    write("train", UNCHANGED.format(python=sys.executable)).chmod(0o755)
    for name in ("LANG", "LC_ALL", "LC_CTYPE"):  # Python then sets a locale for itself.
        monkeypatch.delenv(name, raising=False)
    plain, boosted = (
        hpcfit("run", switch, "--", *command, input="typed", expect=1)
        for switch in ("--no-boost", "--boost=allocator")
    )
    seen, loaded = json.loads(plain.stdout)
    assert not loaded and json.loads(boosted.stdout) == [seen, True]
    assert boosted.stderr.count("rank 0: host") == len(boost_lines(boosted.stderr)) == 1


TRAINING = """
import hashlib, numpy as np, torch

class Volumes:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        volume = torch.randn(64, 128, 128).exp() + torch.from_numpy(np.sin(np.arange(128.0)))
        return volume.sum(0), len(look()["tcmalloc"])

if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        torch.manual_seed(0)
        [(batch, loaded)] = torch.utils.data.DataLoader(
            Volumes(), 2, num_workers=1, multiprocessing_context=method
        )
        tell(digest=hashlib.sha256(batch.numpy()).hexdigest(), workers=loaded.tolist())
"""


@pytest.mark.torch
def test_workers_of_every_kind_have_it_and_give_the_same_values(tcmalloc):
    told, line = run(TRAINING)
    once = write("plain.py", LOOK + TRAINING.replace(', "spawn", "forkserver"', ","))
    plain = json.loads(subprocess.check_output([sys.executable, once]))
    assert plain["workers"] == [0, 0] and line.startswith("using /")
    assert [(each["digest"], each["workers"]) for each in told] == 3 * [(plain["digest"], [1, 1])]


@pytest.mark.parametrize(
    "job",
    [
        pytest.param("{processes_per_node: 2, cores_per_process: 1}", marks=pytest.mark.torch),
        "{runs: 2}",
    ],
)
def test_ranks_and_runs(tcmalloc, job):
    told, _ = run("tell()", write("job.yaml", job))
    assert [each["tcmalloc"] for each in told] == [[tcmalloc], [tcmalloc]]


def test_a_container_gets_the_images_library(tcmalloc, monkeypatch):
    inside = shutil.copy(tcmalloc, write(f"inside/{NAME}", ""))
    job = build_image(monkeypatch, f"export LIBRARY_PATH={inside.parent}")
    [found], _ = run("tell()", write("job.json", json.dumps(job)))
    assert found["tcmalloc"] == [str(inside)]


def test_the_programs_that_a_training_starts_inherit_nothing(tcmalloc):
    text = "tell(child=subprocess.check_output('env; cat /proc/self/maps', shell=True, text=True))"
    [found], _ = run(text)
    assert found["tcmalloc"] == [tcmalloc] and "libc.so" in found["child"]
    assert not [
        word for word in ("libtcmalloc", "LD_PRELOAD", "TCMALLOC_") if word in found["child"]
    ]


def test_the_users_own_library_stays_loaded_and_is_passed_on(tcmalloc):
    own = compiled("own.so", "int answer(void) { return 42; }")
    [found], _ = run("tell(answer=ctypes.CDLL(None).answer())", env={"LD_PRELOAD": str(own)})
    assert (found["answer"], found["tcmalloc"]) == (42, [tcmalloc])
    assert found["env"] == {"LD_PRELOAD": str(own)}


def test_the_users_own_allocator_is_left_alone(tcmalloc):
    source = "void *__libc_malloc(unsigned long); void *malloc(unsigned long size)"
    own = compiled("counting.so", source + "{ return __libc_malloc(size); }")
    [found], line = run("tell()", env={"LD_PRELOAD": str(own)})
    assert line == f"keeping the job's own, {own}" and not found["tcmalloc"]
    [found], line = run("tell()", env={"LD_PRELOAD": tcmalloc})
    assert line == f"keeping the job's own, {tcmalloc}" and found["env"] == {"LD_PRELOAD": tcmalloc}


def test_the_environments_library_comes_before_the_systems(tcmalloc):
    copy = shutil.copy(tcmalloc, environment("numpy").parents[1] / NAME)
    [found], line = run("tell()", "--python", "env/bin/python")
    assert found["tcmalloc"] == [str(copy)] and line == f"using {copy}"


CRASHING = "__attribute__((constructor)) void start(void) { __builtin_trap(); }"


@pytest.mark.parametrize("fault", ["for another CPU", "crashes", "lacks a library"])
def test_one_that_cannot_be_loaded_is_passed_over(tcmalloc, fault):
    if fault == "for another CPU":
        content = Path(tcmalloc).read_bytes()
        write(f"bad/{NAME}", "").write_bytes(content[:18] + b"\x16\0" + content[20:])
    elif fault == "crashes":
        compiled(f"bad/{NAME}", CRASHING)
    else:
        gone = compiled("libgone.so", "")
        compiled(f"bad/{NAME}", "", "-Wl,--no-as-needed", gone)
        gone.unlink()
    [found], _ = run("tell()", env={"LIBRARY_PATH": os.path.abspath("bad")})
    assert found["tcmalloc"] == [tcmalloc]


def test_it_is_not_loaded_if_it_would_hide_a_newer_cpp_runtime(tcmalloc):
    """As in an environment that a site has built with its own compiler."""
    package = environment() / "torch"
    script = write("versions", "GLIBCXX_9 { global: newer; };")
    flags = "-Wl,-soname,libstdc++.so.6", f"-Wl,--version-script={script}"
    runtime = compiled("gcc/libstdc++.so.6.0.99", "int newer(void) { return 9; }", *flags)
    Path("gcc/libstdc++.so.6").symlink_to(runtime)
    source = "int newer(void); int use(void) { return newer(); }"
    extension = compiled(package / "_C.abi3.so", source, runtime, f"-Wl,-rpath,{runtime.parent}")
    write(package / "__init__.py", f"import ctypes; used = ctypes.CDLL('{extension}').use()")
    forced = subprocess.run(
        ["env/bin/python", "-c", "import torch"],
        env=os.environ | {"LD_PRELOAD": tcmalloc},
        capture_output=True,
    )
    assert b"GLIBCXX_9" in forced.stderr
    [found], line = run("import torch; tell(used=torch.used)", "--python", "env/bin/python")
    assert found["used"] == 9 and "would load an older libstdc++ than torch's" in line


# Counts the page faults of arrays that are made a third time.
REUSING = """
import resource
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    arrays = [b"x" * (30 << 20) for _ in range(4)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
started = [each for each in open("/proc/self/environ").read().split("\\0") if "TUNABLES" in each]
tell(faults=[faults() for _ in range(3)][-1], started=started)
"""


@pytest.fixture
def without_tcmalloc(hiding):
    """Runs REUSING under a kernel with a setting for huge pages, and a release of torch."""

    def run_so(kernel, torch, env=None):
        packages = environment()
        write(packages / "torch/__init__.py", "")
        write(packages / "torch/version.py", f"__all__ = ['__version__']\n__version__ = '{torch}'")
        setting = "/sys/kernel/mm/transparent_hugepage/enabled"
        mount = f'mount --bind {write("setting", f"[{kernel}]")} {setting} && exec "$@"'
        before = [*hiding, "sh", "-c", mount, "sh"]
        [found], line = run(REUSING, "--python", "env/bin/python", before=before, env=env)
        assert not found["tcmalloc"]
        return found, line

    return run_so


def test_without_it_a_new_torch_gets_huge_pages(without_tcmalloc):
    found, line = without_tcmalloc("madvise", "2.13.0+cpu")
    assert found["env"] == {"THP_MEM_ALLOC_ENABLE": "1"}
    assert line == "huge pages for torch's large tensors; tcmalloc is faster: see `hpcfit doctor`"


def test_without_it_an_old_torch_gets_them_from_glibc(without_tcmalloc):
    if tuple(map(int, platform.libc_ver()[1].split("."))) < (2, 35):
        pytest.skip("this glibc has no huge pages")
    own = "glibc.malloc.arena_max=2"
    found, line = without_tcmalloc("madvise", "2.4.1", {"GLIBC_TUNABLES": own})
    assert line.startswith("huge pages from glibc;") and found["env"] == {"GLIBC_TUNABLES": own}
    assert found["started"][0].startswith(f"GLIBC_TUNABLES={own}")


def test_without_huge_pages_glibc_reuses_memory_unless_the_user_has_set_it(without_tcmalloc):
    found, line = without_tcmalloc("never", "2.13.0")
    assert line.startswith("glibc reuses freed arrays") and not found["env"]
    kept, line = without_tcmalloc("never", "2.13.0", {"MALLOC_TRIM_THRESHOLD_": "0"})
    assert line.startswith("keeping the job's own MALLOC_TRIM_THRESHOLD_;")
    assert found["faults"] < kept["faults"] / 4


def test_a_python_that_has_begun_is_not_started_again(tcmalloc):
    late = "print('once', flush=True); import site; site.main(); " + LOOK.strip() + "\ntell()"
    write("late.py", late)
    done = hpcfit("run", "--boost=allocator", "--", "python", "-S", "late.py")
    once, found = done.stdout.splitlines()
    assert once == "once" and not json.loads(found)["tcmalloc"]


def test_doctor_names_it_or_says_how_to_get_it(tcmalloc, hiding):
    environment("numpy")
    command = [sys.executable, "-m", "hpcfit", "doctor", "--python", "env/bin/python", "--json"]
    present, absent = (json.loads(subprocess.check_output([*b, *command])) for b in ([], hiding))
    assert os.path.realpath(present["tcmalloc"]) == tcmalloc and absent["tcmalloc"] is None
    assert "no-tcmalloc" not in [note["code"] for note in present["notes"]]
    [advice] = [note for note in absent["notes"] if note["code"] == "no-tcmalloc"]
    assert "conda install -c conda-forge gperftools" in advice["message"]


WEIGHTS = """
import torch
def resident(): return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
def growth(then=list):
    before, weights = resident(), [torch.ones(4096, 4096) for _ in range(16)]
    del weights
    then()
    return (resident() - before) >> 20
def epoch(): list(torch.utils.data.DataLoader(range(9)))
at_start, by_a_later_epoch = growth(), epoch() or growth(epoch)
# tcmalloc releases one span by itself every few gigabytes, which may hit one of two rounds.
tell(at_start=at_start, by_a_later_epoch=by_a_later_epoch, within_an_epoch=growth() + growth())
"""


@pytest.mark.torch
def test_a_models_host_copy_is_given_back(tcmalloc):
    [found], _ = run(WEIGHTS)
    assert found["tcmalloc"] and found["at_start"] < 100 and found["by_a_later_epoch"] < 100
    assert found["within_an_epoch"] > 900  # Reusing freed arrays is what it is there for.


OWN_LOOP = """
import ctypes, resource, time, torch
ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # Without huge pages, every new page is one fault.
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20): torch.ones(1 << 20)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
at_start, deadline = faults(), time.monotonic() + 60
while (later := faults()) > at_start / 10 and time.monotonic() < deadline: pass
tell(at_start=at_start, later=later)
"""


@pytest.mark.torch
def test_a_script_without_a_loader_comes_to_reuse_its_memory(tcmalloc):
    [found], _ = run(OWN_LOOP)
    assert found["at_start"] > 1000 and found["later"] <= found["at_start"] / 10


def test_huge_pages_that_no_array_fills_are_not_counted_on(monkeypatch):
    monkeypatch.setattr(built_in, "KERNEL_HUGE_PAGES", write("enabled", "[always] madvise never"))
    monkeypatch.setattr(built_in, "HUGE_PAGE_SIZE", write("size", str(512 << 20)))
    with mock.patch("ctypes.CDLL"):  # This process keeps its own settings.
        assert "glibc reuses freed arrays" in built_in.built_in_setting(restartable=True)[0]
