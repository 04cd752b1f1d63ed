"""Real trainings that hang, and real ones that only seem to."""

import os
import re
from pathlib import Path
from unittest import mock

import pytest
from env.scripts import log_of, sbatch
from report.made_jobs import NODE, report_json, report_text
from support import eventually, hpcfit, lab_node, text_of, write

from hpcfit import Job, Node, plan
from hpcfit.records.folder import JobFolder
from hpcfit.records.stalls import STALL, Frame, Stack, Stall
from hpcfit.render.job_plan import job_plan
from hpcfit.report.timing.hangs import Hang, fix
from hpcfit.runtime.monitor.hangs.watch import HangWatch

QUICKLY = "--hang-timeout", "4s"
RUNS = """
import ctypes, os, subprocess, sys, time
run = int(sys.argv[1])
if run == 0:
    ctypes.PyDLL(None).sleep(900)  # This holds the GIL.
if run == 1:
    end = time.time() + 7
    while time.time() < end: pass
    subprocess.run(["timeout", "7", "sh", "-c", "while :; do :; done"])  # This is a compiler.
if run == 2 and not os.path.exists("tried"):
    open("tried", "w").close(), time.sleep(900)
"""


def stacks(hang):
    return {stack["who"]: stack for stack in hang["stacks"]}


def test_packed_runs_hang_alone_and_busy_ones_do_not():
    write("job.yaml", "{runs: 3, on_hang: requeue, max_requeues: 1}")
    command = "run", "job.yaml", *QUICKLY, "--", write("train.py", RUNS), "{index}"
    log = hpcfit(*command, expect=1).stderr
    report = report_json()
    assert [run["state"] for run in report["runs"]] == ["failed", "succeeded", "succeeded"]
    actions = sorted((each["run"], each["action"]) for each in report["hangs"])
    assert actions == [(0, "requeue"), (0, "stop"), (2, "requeue")]
    assert report["verdict"] == report["runs"][0]["verdict"] == "hung"
    assert "`on_hang` stopped it (run 0)" in report["error"] and "killed" not in report["notes"]
    assert "train.py:5 in <module>: ctypes.PyDLL(None).sleep(900)" in log
    assert "run 0 has made no progress" in text_of(f"hpcfit-jobs/{report['job']}/runs/0.log")


UNTOUCHED = """
import ctypes, os, signal, sys, time, torch
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}:
    signal.signal(number, lambda number, _: print("signal", number))
class Stuck(torch.utils.data.Dataset):
    def __len__(self): return 40
    def __getitem__(self, index):
        # Unlike Python's, the C library's sleep returns early if anything interrupts it.
        while index == 20 and "the stack of" not in open("log").read():
            assert ctypes.CDLL(None).sleep(3) == 0
        return index
for batch in torch.utils.data.DataLoader(Stuck(), num_workers=1, multiprocessing_context="fork"):
    time.sleep(0.05)
end = time.time() + 7
while time.time() < end: pass
print("trained")
"""


@pytest.mark.torch
def test_by_default_a_hang_is_only_reported_and_the_training_notices_nothing():
    command = "run", *QUICKLY, "--", write("train.py", UNTOUCHED)
    assert hpcfit(*command, preexec_fn=_stderr_to_log).stdout == "trained\n"
    [hang] = (report := report_json())["hangs"]
    assert (hang["went_on"], hang["steps"]) == (True, [{"rank": 0, "steps": 20}])
    assert stacks(hang)["rank 0"]["own_line"].endswith("train.py:12")
    assert stacks(hang)["1 worker of rank 0"]["own_line"].endswith("train.py:10")
    assert report["time"]["hung"] >= 4 > report["time"]["data_wait"] and not report["error"]
    assert text_of("log").count("no rank has made progress") == 1


def _stderr_to_log():
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), 2)


STUCK = {
    "spinning": ("train(); re.match('(a+)+$', 'a' * 99 + 'b')", "at .*train.py:4"),
    "at-exit": (
        "threading.Thread(target=queue.Queue().get).start(); train()",
        "The training ended after .* daemon=True|daemon=True.* The training ended after",
    ),
    "lock": (
        "open('x.lock', 'w'); file_baton.FileBaton('x.lock').wait()",
        "Delete /.*/x.lock.* never took a step.*file_baton.py",
    ),
}


@pytest.mark.torch
@pytest.mark.parametrize("case", STUCK)
def test_the_report_says_what_kind_of_hang_it_is(case):
    code, expected = STUCK[case]
    prelude = "import queue, re, threading, torch\nfrom torch.utils import file_baton\n"
    prelude += "def train(): list(torch.utils.data.DataLoader(range(30)))\n"
    hpcfit("run", *QUICKLY, "--on-hang=stop", "--", write("train.py", prelude + code), expect=1)
    assert re.search(expected, " ".join(report_text().split()))


@pytest.mark.parametrize(
    ("file", "advice"),
    [
        ("/project/train.py", "Look at where rank 1 is stuck"),
        ("/env/torch/distributed/distributed_c10d.py", "The ranks took different numbers of steps"),
    ],
)
def test_a_rank_that_is_one_step_behind_may_simply_be_stuck(file, advice):
    stacks = tuple(
        Stack("rank", "", (rank,), 1, (Frame(place, 1, "f"),), None, "")
        for rank, place in enumerate(("/env/torch/autograd/graph.py", file))
    )
    stall = mock.Mock(stacks=stacks, steps=((0, 26), (1, 25)))
    assert fix(Hang((stall,), True, True)).startswith(advice)


UNEVEN = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, last = dist.get_rank(), dist.new_group()
end = time.time() + 9 * (os.environ.get("SLURM_RESTART_COUNT", "0") == "0")
while rank == 0 and time.time() < end:  # The other node waits idly for this.
    pass
for _ in torch.utils.data.DataLoader(range(30 if rank else 40)):
    dist.barrier()
dist.barrier(last)
"""


@pytest.mark.torch
def test_a_hang_on_two_nodes_is_requeued_once_and_then_stopped(slurm):
    write("job.yaml", "{name: job, launcher: srun, nodes: 2, gpus_per_node: 1, max_requeues: 1}")
    options = *QUICKLY, "--on-hang", "requeue", "--", write("train.py", UNEVEN)
    job = hpcfit("submit", lab_node(), "job.yaml", *options).stdout.strip()
    slurm.release(job)
    assert slurm.wait(job) == "FAILED"
    report = report_json()
    assert [each["action"] for each in report["hangs"]] == ["requeue", "stop"]
    assert [each["cause"] for each in report["attempts"]] == ["hung", None]
    for hang in report["hangs"]:
        assert sorted(tuple(each.values()) for each in hang["steps"]) == [(0, 31), (1, 30)]
        assert stacks(hang)["rank 1"]["odd_one_out"]
        assert stacks(hang)["rank 1"]["own_line"].endswith("train.py:10")
    assert "different numbers of steps" in report["advice"][0] and not report["job_yaml"]
    assert report["gpu_hours"] == pytest.approx(2 * report["elapsed_seconds"] / 3600, rel=0.01)
    assert text_of(f"job-{job}.out").count("the stack of rank") == 4


@pytest.mark.parametrize(
    ("stalls", "action"),
    [
        ([(0, 1, "requeue"), (0, 1, "requeue"), (1, 1, None), (5, 1, None)], "requeue"),
        ([(0, 1, "requeue"), (3, 0, "requeue"), (5, 1, "requeue")], "requeue"),
        ([(0, 1, "requeue"), (3, 1, "requeue"), (5, 1, None)], "stop"),
        ([], "stop"),
    ],
    ids=["two nodes", "another element", "used up", "a full disk"],
)
def test_only_earlier_hangs_count_towards_a_hangs_requeues(stalls, action, monkeypatch):
    """This is attempt 5 of element 1. Attempts without a hang were preempted or ran out of time."""
    here = {"HPCFIT_JOB_DIR": ".", "SLURM_RESTART_COUNT": "5", "SLURM_ARRAY_TASK_ID": "1"}
    for name, value in here.items():
        monkeypatch.setenv(name, value)
    for number, (attempt, element, done) in enumerate(stalls):
        stall = Stall("n1", attempt, element, None, 0, 1, 700, 600, (), (), action=done)
        write(JobFolder(".").stall(attempt, str(number)), STALL.encode(stall).decode())
    job = Job(command="train.py", on_hang="requeue", max_requeues=2)
    assert HangWatch(job_plan(plan(Node(**NODE), job)), None, print)._action(None) == action


def test_own_scripts_are_stopped_or_lead_with_the_crash_that_left_them_idle(slurm):
    write("idle.py", "import time\ntime.sleep(900)")
    request = "--cpus-per-task=1", "--mem=1G", "--time=30"
    stopping = (
        'eval "$(hpcfit env --hang-timeout 4s --on-hang stop)"\npython idle.py\ntouch went-on'
    )
    stopped = sbatch(stopping, *request)
    serving = 'eval "$(hpcfit env)"\npython idle.py &\npython -c "1 / 0" &\nwait'
    beside = sbatch(serving, *request)
    assert slurm.wait(stopped) == "FAILED" and not Path("went-on").exists()
    assert "idle.py:2 in <module>: time.sleep(900)" in log_of(stopped)
    assert report_json(stopped)["verdict"] == "hung"
    eventually(lambda: list(Path("hpcfit-jobs", beside).glob("stalls/*.json")))
    for state in ("RUNNING", "CANCELLED"):
        report = report_json(beside)
        assert (report["state"], report["time_limit_seconds"]) == (state, 1800)
        assert report["error"].startswith("ZeroDivisionError") and "idle" in report["error_detail"]
        slurm("scancel", beside, check=False), slurm.wait(beside)
    # The job ended long before the timeout, and still the stacks are there.
    assert report["verdict"] == "hung" and "idle.py:2" in log_of(beside)


@pytest.mark.torch
def test_a_job_that_is_ended_before_the_timeout_still_has_its_stacks(slurm):
    options = "--gpus-per-node", 1, "--name", "job", "--"
    script = write("idle.py", "import time\ntime.sleep(900)")
    job = hpcfit("submit", lab_node(), *options, script).stdout.strip()
    eventually(lambda: "idle" in report_json()["notes"])
    assert report_json()["verdict"] is None and "stack" not in text_of(f"job-{job}.out")
    slurm("scancel", job), slurm.wait(job)
    assert (report_json()["verdict"], report_json()["error"]) == ("hung", None)
    assert text_of(f"job-{job}.out").count("idle.py:2 in <module>") == 1


POOL = """
import multiprocessing, os, sys, time, torch
size = int(sys.argv[1])
def work(_):
    end = time.time() + 6
    while time.time() < end: pass
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
if rank == 0:
    multiprocessing.get_context("fork").Pool(size).map(work, range(size), 1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for batch in torch.utils.data.DataLoader(torch.ones(30, 1)):
    loss = model(batch).sum()
    time.sleep(0.12 if rank else 0.01)
    loss.backward(), optimizer.step()
"""


# Each process of the large pool gets under a tenth of a core, and some may still be starting.
@pytest.mark.parametrize(("size", "named"), [(2, "2"), (16, r"\d+")])
@pytest.mark.torch
def test_a_pinned_pool_and_a_rank_that_computes_slowly_are_named(size, named):
    options = "--processes-per-node", 2, "--cores-per-process", 1
    log = hpcfit("run", *options, *QUICKLY, "--", write("train.py", POOL), size).stderr
    assert len(re.findall(f"rank 0 runs {named} processes on the 1 CPU", log)) == 1
    report = report_json()
    assert "pinned-pool" in report["notes"] and not report["hangs"]
    assert re.match(r"Rank 1 on \S+ computes slowly", report["notes"]["straggler"])
