"""The table of hooks, its switches, and the counting and comparing that all hooks share."""

import functools
import json
import os
import random
import re
import sys
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest
from boost.differential import installed_hook
from support import ROOT, hpcfit, write

from hpcfit.kernels.library import Declined
from hpcfit.runtime.hooks import comparing, counts, sources
from hpcfit.runtime.hooks.hook import Releases, Unsupported, check_release
from hpcfit.runtime.integrations import ALL_HOOKS
from hpcfit.runtime.monitor.hooks import hook_records

RUNTIME = ROOT / "hpcfit" / "runtime"


def test_libraries_are_patched_only_by_the_tables_adapters():
    adapters = {hook.adapter.partition(":")[0] for hook in ALL_HOOKS}
    patching = re.compile(r"@replacing\(|^ +replace_with_kernel\(", re.MULTILINE)
    found = {
        ".".join(path.relative_to(RUNTIME).with_suffix("").parts)
        for path in RUNTIME.rglob("*.py")
        if patching.search(path.read_text())
    }
    shared = {"hooks.comparing", "integrations.torch.tensors"}  # Adapters call these.
    assert found - {f"integrations.{name}" for name in adapters} == shared


def test_releases_are_compared_by_their_first_two_numbers():
    releases = Releases("Pillow", "9.5", "13.0")
    for known in ("9.5.0.post1", "10.0.0", "13.0.2+local"):
        check_release(releases, known)
    for unknown in ("9.4.9", "13.1.0", "100.0", "dev"):
        with pytest.raises(Unsupported, match=f"Pillow 9.5 to 13.0, and this is {unknown}"):
            check_release(releases, unknown)


def test_an_edited_or_wrapped_function_is_not_known(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    text = "def scale(x):\n    return 2 * x\n"
    write("as_released.py", f"import os\n{text}")
    write("as_edited.py", text.replace("2", "3"))
    known = {sources.hashlib.sha256(text.encode()).hexdigest()[:16]}
    released = import_module("as_released").scale
    assert sources.known_source(released, known) in known
    wrapped = functools.wraps(released)(lambda x: released(x) + 1)
    for other in (import_module("as_edited").scale, wrapped, len):
        with pytest.raises(Unsupported):
            sources.known_source(other, known)


PATCHED = """
import json, sys, time, torch
loader = torch.utils.data.DataLoader
patched = [hasattr(each, "__wrapped__") for each in (loader.__iter__, torch.grid_sampler)]
print(json.dumps([*patched, sum(loader(range(4))).item()]))
time.sleep(0.7)
"""


def patched(**env):
    done = hpcfit("run", "--boost", "--", write("train.py", PATCHED), env=env)
    hooks = json.loads(hpcfit("report", "--json").stdout)["hooks"]
    return json.loads(done.stdout), {each["name"]: each["off"] for each in hooks}, done.stderr


@pytest.mark.torch
def test_hooks_can_be_disabled_by_name_or_by_library():
    found, off, log = patched(HPCFIT_DISABLE="torch.grid_sample, torch.lodaer")
    assert found == [True, False, 6] and off == {"torch.grid_sample": "HPCFIT_DISABLE names it"}
    assert log.count("HPCFIT_DISABLE has 'torch.lodaer', which is none of ") == 1
    assert patched(HPCFIT_DISABLE="torch")[0] == [False, False, 6]


def with_site(text):
    code = f"from hpcfit.runtime.hooks.imports import after_import\n{text}"
    return {"PYTHONPATH": str(write("site/sitecustomize.py", code).parent)}


@pytest.mark.torch
def test_a_later_torch_is_left_alone_where_private_names_are_used():
    later = "after_import('torch.version', lambda module: setattr(module, '__version__', '2.99.0'))"
    found, off, log = patched(**with_site(later))
    assert found == [False, False, 6]
    assert off.keys() >= {"torch.loader", "torch.shared_memory", "torch.grid_sample"}
    assert "torch.optimizer" not in off
    assert log.count("the hook torch.loader is off: it was compared with torch 2.1 to") == 1


@pytest.mark.torch
def test_a_hook_that_fails_steps_aside_unless_the_job_is_strict():
    adapter = "hpcfit.runtime.integrations.torch.grid_sample"
    broken = with_site(f"after_import('{adapter}', lambda module: delattr(module, 'Kernel'))")
    found, off, log = patched(**broken, HPCFIT_STRICT="0")
    assert found == [True, False, 6] and "NameError" in off["torch.grid_sample"]
    assert log.count("the hook torch.grid_sample is off: it failed with NameError") == 1
    assert "NameError" in hpcfit("run", "--boost", "--", "train.py", env=broken, expect=1).stderr


def test_signal_takes_its_arguments_by_name_behind_the_shield():
    code = (
        "import signal; signal.signal(signalnum=signal.SIGTERM, handler=print);"
        "print(hasattr(signal.signal, '__wrapped__'), signal.getsignal(signalnum=15) is print)"
    )
    done = hpcfit("run", "--", "env", "_HPCFIT_ALL_SIGNALLED=1", sys.executable, "-c", code)
    assert done.stdout == "True True\n"


def test_counts_outlive_their_processes_and_the_file_does_not_grow(tmp_path):
    counter = counts.Counts(str(tmp_path))
    counter.add(("a", counts.SERVED, ""), 1, 10**9)
    for _ in range(20):
        children = []
        for _ in range(3):
            if not (child := os.fork()):
                for _ in range(1000):
                    counter.add(("a", counts.SERVED, ""), 1, 10**6)
                    counter.add(("a", counts.PASSED_ON, "é" * 200), 2, -(10**5))
                os._exit(0)
            children.append(child)
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 3
    [record] = hook_records(str(tmp_path))
    assert (record.served, record.cpu_seconds_saved) == (60_001, 55)
    assert list(record.passed_on.values()) == [120_000]
    assert (tmp_path / "hook-counts").stat().st_size <= 4 << 16


@pytest.fixture
def doubling(tmp_path, monkeypatch):
    """Gives libraries whose `double` takes 100 ms of a fake clock, and 1 ms with its kernel."""
    clock = SimpleNamespace(now=0, in_library=0)
    fake = SimpleNamespace(monotonic=lambda: clock.now / 1e9)
    fake.thread_time_ns = fake.process_time_ns = lambda: clock.now
    monkeypatch.setattr(comparing, "time", fake)
    monkeypatch.setattr(comparing, "_random", random.Random(0))
    monkeypatch.setattr(comparing, "_in_use", set())

    def double(number):
        clock.now += 10**8
        clock.in_library += 10**8
        return 2 * number

    def make(wrong=lambda number: False):
        def prepare(number):
            if number < 0:
                raise Declined("negative numbers")
            return lambda: (setattr(clock, "now", clock.now + 10**6), 2 * number + wrong(number))[1]

        library = SimpleNamespace(double=double)
        kernel = comparing.Kernel(prepare, lambda number: [((0,), {})], int.__eq__)
        comparing.replace_with_kernel(library, "double", kernel, installed_hook("x", str(tmp_path)))
        return library

    return clock, make


@pytest.mark.parametrize("calls_in_a_process", [40_000, 200])
def test_comparisons_take_about_a_hundredth_of_the_time(doubling, tmp_path, calls_in_a_process):
    (clock, make), processes, total = doubling, 40_000 // calls_in_a_process, 0
    for _ in range(processes):
        library, clock.now = make(), 0
        for number in range(calls_in_a_process):
            clock.now += 49 * 10**6
            assert library.double(number) == 2 * number
        total += clock.now
    assert library.double(-1) == -2
    [record] = hook_records(str(tmp_path))
    assert 0.008 < record.compared * 10**8 / total < 0.013
    assert (record.served, record.passed_on) == (40_000, {"negative numbers": 1})
    assert record.cpu_seconds_saved == pytest.approx(40_000 * 0.099, rel=0.02)


def test_a_late_difference_reaches_other_processes_and_nodes(doubling, capfd, tmp_path):
    (clock, make), job = doubling, tmp_path / "job"
    job.mkdir()
    with mock.patch.dict(os.environ, HPCFIT_STRICT="0", HPCFIT_JOB_DIR=str(job)):
        faulty, other = make(wrong=lambda number: number == 7), make()
        assert faulty.double(1) == other.double(1) == 2
        clock.now += 10**12  # A comparison is now overdue.
        assert faulty.double(7) == 14
        (tmp_path / "x.off").unlink()  # As on another node, which has only the job's folder.
        before = clock.in_library
        assert [each.double(7) for each in (faulty, other, make())] == [14] * 3
    assert clock.in_library - before == 3 * 10**8
    assert capfd.readouterr().err.count("the hook x is off for the rest of this job") == 1
