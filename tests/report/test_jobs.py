"""Real trainings, with margins that hold on a busy machine."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from report.made_jobs import report_json, report_text
from support import eventually, hpcfit, write

pytestmark = pytest.mark.torch
PRELUDE = """
import os, signal, sys, time, torch
from torch.utils.data import DataLoader, Dataset
torch.multiprocessing.set_start_method("fork", force=True)
class Items(Dataset):
    def __init__(self, size, delay=0):
        self.size, self.delay = size, delay
    def __len__(self):
        return self.size
    def __getitem__(self, index):
        time.sleep(self.delay)
        return index
"""


def train(body, *options, expect=0):
    return hpcfit("run", *options, "--", write("train.py", PRELUDE + body), expect=expect)


def records(pattern):
    return [json.loads(path.read_text()) for path in Path().glob(f"*/*/records/{pattern}.json")]


def test_slow_storage_and_the_advice_for_it():
    body = "for _ in DataLoader(Items(80, 0.15), num_workers=2): time.sleep(0.02)"
    train(body)
    before = report_json()
    assert before["step_verdict"] == "input-io" and before["data_wait_share"] > 0.5
    train(body, write("job.yaml", before["job_yaml"]))
    after = report_json()
    assert after["job"] != before["job"]
    assert after["data_wait_share"] < before["data_wait_share"] / 2


def test_workers_of_a_fork_server_are_seen_at_work():
    """Python's default from 3.14 on, with workers that are not the trainer's children."""
    body = """
class Costly(Items):
    def __getitem__(self, index):
        until = time.thread_time() + 0.05
        while time.thread_time() < until: pass
        return index
if __name__ == "__main__":
    for _ in DataLoader(Costly(40), num_workers=1, multiprocessing_context="forkserver"):
        time.sleep(0.005)
"""
    train(body)
    [loader] = records("rank*")[0]["loaders"]
    assert loader["workers"] == 1 and loader["probed_cpu_seconds"] > 0.5


def test_a_costly_pipeline():
    body = """
class Costly(Items):
    def __getitem__(self, index):
        end = time.process_time() + 0.04
        while time.process_time() < end: pass
        return index
for _ in DataLoader(Costly(40), num_workers=1): time.sleep(0.005)
"""
    train(body)
    assert report_json()["step_verdict"] == "input-cpu"


def test_the_pool_that_crowds_a_core_is_named():
    # OpenBLAS takes no more threads than the CPUs that it finds, so the mask shrinks afterwards.
    body = """
import numpy, threadpoolctl
threadpoolctl.threadpool_limits(8, "blas")
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
class Products(Items):
    def __getitem__(self, index):
        matrix = numpy.ones((400, 400))
        return (matrix @ matrix).sum()
start = time.time()
for step, _ in enumerate(DataLoader(Products(10**6), num_workers=2)):
    if step == 4:
        start = time.time()
    if step > 6 and time.time() > start + 4:
        break
"""
    train(body)
    assert report_json()["step_verdict"] == "oversubscribed"
    text = " ".join(report_text().split())
    assert "2 workers of python train.py" in text and "OPENBLAS_NUM_THREADS" in text


def test_start_up_epochs_and_validation_are_kept_apart():
    body = """
import random
class Checks(Items): pass
class Nested(Items):
    def __getitem__(self, index):
        return sum(DataLoader(Items(9))).item()
random.seed(1), torch.manual_seed(1)
state = random.getstate()
def slow_start(_): time.sleep(0.3)
for epoch in range(3):
    for step, _ in enumerate(DataLoader(Items(12), num_workers=1, worker_init_fn=slow_start)):
        time.sleep(0.06)
        if step == 6:
            with torch.no_grad():
                list(DataLoader(Checks(10, 0.03)))
list(DataLoader(Nested(2), num_workers=1))
assert random.getstate() == state
"""
    train(body)
    (rank,) = records("rank*")
    training, checks, _ = rank["loaders"]
    assert training["timeline"]["steps"][-1] == 36 - 3 - 3  # Less warm-up and validations.
    assert training["restart_seconds"] >= 0.6
    assert checks["no_grad_steps"] == checks["timeline"]["steps"][-1] == 27
    report = report_json()
    assert report["steps"] == 30 and report["data_wait_share"] < 0.25
    assert {"epoch-start", "other-loader"} <= report["notes"].keys()


def test_ranks_that_the_program_forks():
    body = """
def run(rank):
    torch.distributed.init_process_group("gloo", "file://" + os.getcwd() + "/meet", None, 2, rank)
    for _ in zip(DataLoader(Items(30)), DataLoader(Items(30, 0.05 * rank))):
        time.sleep(0.04)
        torch.distributed.barrier()
next(iter(DataLoader(Items(3))))
torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork")
"""
    train(body, "--launcher", "none")
    assert sorted(rank["rank"] for rank in records("rank*")) == [0, 0, 1]
    report = report_json()
    assert (report["step_verdict"], report["steps"]) == ("input-io", 26)
    assert report["notes"]["straggler"].startswith("Rank 1")


# torch raises the worker's death from a signal handler, in whichever line the trainer has reached.
# Its first batch has an import that would swallow that, so these workers wait to be told.
DYING = """
class Crash(Items):
    def __getitem__(self, index):
        while index and not os.path.exists("die"):
            time.sleep(0.01)
        return os.kill(os.getpid(), signal.SIGBUS) if index else 0
class DyingAtOnce(torch.utils.data.Sampler):
    def __iter__(self):
        yield 1
        open("die", "w")
        time.sleep(100)
"""


@pytest.mark.parametrize(
    ("loop", "verdict"),
    [
        ("for _ in DataLoader(Crash(3), num_workers=1): open('die', 'w')", "too-short"),
        ("iter(DataLoader(Crash(3), num_workers=1, sampler=DyingAtOnce()))", None),
    ],
    ids=["in-an-epoch", "as-the-loader-starts"],
)
def test_a_worker_that_dies_of_a_bus_error(loop, verdict):
    train(DYING + loop, expect=1)
    report = report_json()
    assert (report["state"], report["step_verdict"]) == ("FAILED", verdict)
    assert "bus-error" in report["notes"]


def test_a_running_job_then_a_killed_monitor_then_a_killed_rank():
    body = "for _ in DataLoader(Items(10**6)): time.sleep(0.03)"
    command = [sys.executable, "-m", "hpcfit", "run", "--", write("train.py", PRELUDE + body)]
    with subprocess.Popen(command) as job:
        try:
            eventually(lambda: records("node*") and report_json()["step_verdict"] == "fed")
            assert report_json()["state"] == "RUNNING"
            children = psutil.Process(job.pid).children(recursive=True)
            (monitor,) = (each for each in children if each.cmdline()[-1:] == ["monitor"])
            (rank,) = (each for each in children if each.cmdline()[1:] == [str(command[-1])])
            monitor.kill()
            eventually(lambda: "monitor-missing" in report_json()["notes"])
            assert job.poll() is None
            rank.kill()
            job.wait(60)
        finally:
            job.terminate()
    report = report_json()
    assert (report["state"], report["step_verdict"]) == ("FAILED", "fed")
    assert "killed" in report["notes"]


@pytest.mark.parametrize("disk", ["full", "hung"])
def test_a_bad_disk_does_not_touch_the_training(disk):
    # The disk is faked where every file is put in place.
    body = f"""
import errno
replace, failures = os.replace, [{disk!r}]
def bad_replace(*paths):
    if "records" in str(paths[1]) and failures and failures.pop() == "full":
        raise OSError(errno.ENOSPC, "No space left on device")
    time.sleep(1000 * {disk == "hung"})
    replace(*paths)
os.replace = bad_replace
for _ in DataLoader(Items(50)): time.sleep(0.03)
print("trained")
"""
    done = train(body)
    assert done.stdout == "trained\n"
    assert done.stderr.count("No space left on device") == (disk == "full")
    assert report_json()["step_verdict"] == ("fed" if disk == "full" else None)  # It recovers.


@pytest.mark.parametrize(("option", "threads"), [("--monitor", 2), ("--no-monitor", 1)])
def test_recording_can_be_switched_off(option, threads):
    body = "list(DataLoader(Items(30)))\ntime.sleep(0.5)\nprint(len(sys._current_frames()))"
    assert train(body, option).stdout == f"{threads}\n"
    assert bool(list(Path().glob("*/*/records"))) == (option == "--monitor")
    assert report_json()["job_yaml"] == ("" if option == "--monitor" else "monitor: true\n")


def processes_of(folder):
    def belongs(process):
        try:
            return Path(process.environ().get("HPCFIT_JOB_DIR", "/")).resolve() == folder.resolve()
        except psutil.Error:
            return False

    return list(filter(belongs, psutil.process_iter()))


@pytest.mark.parametrize("shape", [("--launcher", "srun"), ("--runs", 2)])
def test_two_nodes_under_slurm(slurm, shape):
    body = """
slow = os.environ.get("HPCFIT_INDEX", os.environ["RANK"]) == "1"
for _ in DataLoader(Items(30, 0.05 * slow)): time.sleep(0.04)
"""
    node = write("node.yaml", "{cores: 48, memory: 480G, gpus: 4, site: {partition: gpu}}")
    options = ["--nodes", 2, "--gpus-per-node", 1, "--time", "5m", *shape, "--wait"]
    done = hpcfit("submit", node, *options, "--", write("train.py", PRELUDE + body))
    folder = Path("hpcfit-jobs", done.stdout.split()[0])
    eventually(lambda: not processes_of(folder))
    nodes, ranks = records("node*"), records("r*")
    assert len({(each["host"], each["element"]) for each in nodes}) == 2
    assert all(each["ended"] for each in nodes)
    assert all(each["gpu"].isdigit() for each in ranks) and len(ranks) == 2
    report = report_json()
    assert (report["state"], report["step_verdict"]) == ("COMPLETED", "input-io")
    assert ("runs-differ" if "--runs" in shape else "straggler") in report["notes"]
    assert "monitor-missing" not in report["notes"]
