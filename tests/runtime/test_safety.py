"""Ordinary programs that would give a wrong result, lose work or hang under a careless runtime."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import eventually, hpcfit, lab_node, text_of, write

from hpcfit import Job, Node, plan
from hpcfit.node_memory.budget import free_memory
from hpcfit.runtime.loaders import base

TWO_RANKS = "run", "--processes-per-node", 2, "--cores-per-process", 1
ALONE = """
import os, signal, sys, torch
weights = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weights], 0.1)
subprocess_variables = os.environ.copy()
{before}
for step in range(5):
    optimizer.step()
open("model.pt", "a").write("trained ")
"""


@pytest.mark.torch
@pytest.mark.parametrize("slow_rank", ["0", "1"])
def test_ranks_that_would_each_train_the_same_are_stopped(slow_rank):
    # Reading a copy of the environment does not count as looking the rank up.
    wait = f"if subprocess_variables['RANK'] == '{slow_rank}': signal.pause()"
    script = write("train.py", ALONE.format(before=wait))
    done = hpcfit(*TWO_RANKS, "--no-monitor", "--", script, expect=1)
    assert "--gpus-per-node 1; for several, --runs 2" in done.stderr
    assert done.stderr.count("init_process_group") == 1
    hpcfit(*TWO_RANKS, "--", script, expect=1)
    assert "no process group" in json.loads(hpcfit("report", "--json").stdout)["error"]
    assert not text_of("model.pt")


@pytest.mark.torch
def test_ranks_may_train_the_same_if_the_user_says_so():
    script = write("train.py", ALONE.format(before=""))
    hpcfit(*TWO_RANKS, "--", script, env={"HPCFIT_DISABLE": "python.rank"})
    assert text_of("model.pt") == "trained " * 2


@pytest.mark.torch
@pytest.mark.parametrize(
    "before",
    [
        "shard = os.getenv('RANK')",
        "optimizer.step(); torch.distributed.init_process_group('gloo')",
    ],
)
def test_ranks_that_use_their_rank_or_form_a_group_go_on(before):
    hpcfit(*TWO_RANKS, "--", write("train.py", ALONE.format(before=before)))
    assert text_of("model.pt") == "trained " * 2


@pytest.mark.torch
def test_a_script_that_waits_for_its_threads_sees_none_of_hpcfits():
    code = """
import threading, time, torch
list(torch.utils.data.DataLoader(range(8)))
time.sleep(1.5)  # The record has been saved by now.
assert threading.active_count() == 1 == len(threading.enumerate())
"""
    hpcfit("run", "--", write("train.py", code))
    assert list(Path().glob("hpcfit-jobs/*/records/rank*.json"))


BEHIND = """
import concurrent.futures, multiprocessing, os, sys, threading, time, torch
def save():
    for part in ("a", "b"):
        with open(f"{sys.argv[1]}/{part}", "w", buffering=1) as file:
            for line in range(5):
                print(line, file=file), time.sleep(0.4)
pool, log = concurrent.futures.ThreadPoolExecutor(), open("log", "a", buffering=1)
pool.submit(int)
for step, batch in enumerate(torch.utils.data.DataLoader(range(2000))):
    print(step, file=log), time.sleep(0.05)
    if step == 3 and not os.path.exists(f"{sys.argv[1]}/a"):
        if sys.argv[2] == "thread":
            threading.Thread(target=save, daemon=True).start()
        else:
            multiprocessing.get_context("fork").Process(target=save).start()
        os.system("scancel --batch --signal=USR1 $SLURM_JOB_ID")
"""


@pytest.mark.torch
@pytest.mark.parametrize("writer", ["thread", "process"])
def test_a_restart_waits_for_a_checkpoint_that_is_being_written(slurm, writer):
    options = "--gpus-per-node", 1, "--requeue", "--resume-args=--resume", "--name", "job"
    command = write("train.py", BEHIND), "{run_dir}", writer
    job = hpcfit("submit", lab_node(), *options, "--", *command).stdout.strip()
    eventually(lambda: "requeueing the job" in text_of(f"job-{job}.out"))
    assert [len(text_of(f"hpcfit-jobs/{job}/run-0/{part}")) for part in "ab"] == [10, 10]


PINNING = """
import atexit, time
atexit.register(lambda: print(alive))
import multiprocessing, torch, hpcfit
# Without a GPU, this has torch take the path that pins.
torch.cuda.is_available, torch.cuda.set_device = lambda: True, lambda device: None
torch.cuda.current_device, torch.Tensor.pin_memory = lambda: 0, lambda self, *_: self
options = hpcfit.loader_kwargs() | dict(num_workers=2, pin_memory=True, persistent_workers=True)
join, alive = multiprocessing.process.BaseProcess.join, []
def noting(worker, timeout=None):
    join(worker, timeout), alive.append(worker.is_alive())
multiprocessing.process.BaseProcess.join = noting
loader = torch.utils.data.DataLoader(range(8), multiprocessing_context="fork", **options)
list(loader)
"""


@pytest.mark.torch
def test_no_wait_for_a_worker_runs_out_at_exit():
    """It is torch before 2.13 that would wait 5 s for each, in the lane of the oldest releases."""
    script = write("train.py", PINNING)
    plain = subprocess.check_output([sys.executable, script], text=True)
    assert "True" not in plain + hpcfit("run", "--", script).stdout


def test_tunes_clock_waits_for_the_gpu_that_has_the_tensors(monkeypatch):
    waited = []
    cuda = SimpleNamespace(is_initialized=lambda: True, device_count=lambda: 4)
    cuda.memory_reserved, cuda.synchronize = lambda device: device == 2, waited.append
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    monkeypatch.setattr(base.clock, "precise", True)
    loader = base.Loader()
    loader.begin_step(0, 0), loader.end_step()
    assert waited == [2]


def test_a_part_of_a_time_is_still_a_time():
    time_limit = Job(time="10h").time
    assert [Job(time=time_limit // part).time for part in (59, 100, 600)] == [610, 360, 60]
    assert Job(time=time_limit // 60).time == time_limit  # That is the number of minutes.


def test_the_plan_rounds_pinned_batches_up():
    def batches(**keys):
        job = Job(workers=2, measured={"batch_memory": "147M"}, processes_per_node=1, **keys)
        return plan(Node(cores=8, memory="99G", gpus=1), job).memory.needs_bytes["batches"] >> 20

    assert (batches(), batches(gpus_per_node=0)) == (2 * 2 * 256, 2 * 2 * 147)


def test_the_memory_of_gpus_that_are_numa_nodes_is_not_free_ram(tmp_path):
    write("proc/meminfo", "MemFree: 1 kB\nMemAvailable: 200 kB")
    for node, cpus in enumerate(("0-71", "")):
        write(f"sys/devices/system/node/node{node}/cpulist", cpus)
        write(f"sys/devices/system/node/node{node}/meminfo", f"Node {node} MemFree:   90 kB")
    assert free_memory(str(tmp_path)) == 110 << 10
