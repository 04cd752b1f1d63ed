"""Preemption with a grace time. These clusters signal every process of a task, the harder case."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import EXAMPLES, eventually, hpcfit, lab_node, text_of, write

# Its workers and its data have to outlive the notice, and the seconds after it.
STOPPER = """
import os, sys, time, torch, hpcfit
me = os.environ.get("HPCFIT_INDEX") or os.environ["RANK"]
attempt = os.environ.get("SLURM_RESTART_COUNT", "0")
note = lambda word: open("notes", "a").write(f"{word}{me}.{attempt} ")
if attempt != "0": sys.exit(note("again") and 0)
batches = iter(torch.utils.data.DataLoader(range(10**9), num_workers=1))
next(batches), note("began")
while not hpcfit.should_stop():
    next(batches), time.sleep(0.05)
time.sleep(7)
[next(batches) for _ in range(5)]
note(open(os.environ["HPCFIT_DATA"] + "/a").read())
hpcfit.requeue()
"""


def submit(job, *command, way="submit"):
    write("data/a", "saved")
    write("job.yaml", f"name: job\npartition: low\ndata: data\n{job}")
    return hpcfit(way, lab_node(), "job.yaml", "--", *command).stdout.strip()


def noted(*words):
    return lambda: set(words) <= set(text_of("notes").split())


def come_back(slurm, job_id, other):
    eventually(lambda: (slurm.state(job_id), slurm.state(other)) == ("PENDING", "RUNNING"))
    report = json.loads(hpcfit("report", job_id, "--json").stdout)
    assert report["state"] == "PENDING"
    assert "has been requeued 1 time" in report["notes"][0]["message"]
    slurm("scancel", other)
    slurm.release(job_id)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("shape", "mode"),
    [
        pytest.param("nodes: 2\ngpus_per_node: 1", "REQUEUE", marks=pytest.mark.every_slurm),
        ("gpus_per_node: 2\nlauncher: srun", "CANCEL"),
        pytest.param("runs: 2", "CANCEL", marks=pytest.mark.every_slurm),
    ],
    ids=["torchrun", "srun", "runs"],
)
def test_a_training_is_warned_saves_and_comes_back(slurm, shape, mode):
    slurm.allow_preemption(grace_seconds=200, mode=mode)
    job_id = submit(f"requeue: true\nmax_requeues: 0\n{shape}", write("train.py", STOPPER))
    eventually(noted("began0.0", "began1.0"))
    come_back(slurm, job_id, slurm.preempt(job_id))
    assert slurm.wait(job_id) == "COMPLETED"
    assert noted("saved0.0", "saved1.0", "again0.1", "again1.1")()
    assert not noted("again0.2")()
    assert text_of(f"job-{job_id}.out").count("the job is preempted") == 1
    assert not slurm.leftovers(job_id)


SAVER = """
import sys, time, torch
if "--go-on" in sys.argv: sys.exit(print("found", open("checkpoint").read()))
for step in torch.utils.data.DataLoader(range(10**9), num_workers=1):
    with open("checkpoint", "w") as file:
        open("notes", "a").write("began "), time.sleep(1), file.write("whole")
"""


@pytest.mark.torch
def test_a_restart_waits_for_the_next_batch(slurm):
    slurm.allow_preemption(grace_seconds=200)
    job = "requeue: restart\nresume_args: --go-on\ngpus_per_node: 1"
    job_id = submit(job, write("train.py", SAVER))
    eventually(noted("began"))
    come_back(slurm, job_id, slurm.preempt(job_id))
    assert slurm.wait(job_id) == "COMPLETED"
    assert "found whole" in text_of(f"job-{job_id}.out")


@pytest.mark.torch
def test_lightning_saves_and_goes_on(slurm):
    slurm.allow_preemption(grace_seconds=200)
    command = EXAMPLES / "lightning_train.py", "--epochs", "100000", "--samples", "64"
    job_id = submit("requeue: lightning\ngpus_per_node: 1\nworkers: 0", *command)
    eventually(lambda: "epoch 1 done" in text_of(f"job-{job_id}.out"), timeout=200)
    come_back(slurm, job_id, slurm.preempt(job_id))
    eventually(lambda: "Restored all states" in text_of(f"job-{job_id}.out"), timeout=200)


def test_a_program_that_dies_of_the_notice_is_requeued_all_the_same(slurm):
    slurm.allow_preemption(grace_seconds=200)
    program = 'echo began >>notes; [ -n "$SLURM_RESTART_COUNT" ] || sleep 600'
    job_id = submit("requeue: true\nlauncher: none", "sh", "-c", program)
    eventually(noted("began"))
    come_back(slurm, job_id, slurm.preempt(job_id))
    assert slurm.wait(job_id) == "COMPLETED"


def test_a_crash_after_a_preemption_is_final(slurm):
    slurm.allow_preemption(grace_seconds=200)
    program = 'echo began >>notes; [ -n "$SLURM_RESTART_COUNT" ] || sleep 600; exit 3'
    job_id = submit("requeue: true\nlauncher: none", "sh", "-c", program)
    eventually(noted("began"))
    come_back(slurm, job_id, slurm.preempt(job_id))
    assert slurm.wait(job_id) == "FAILED"
    assert text_of("notes").split() == ["began"] * 2


def test_wait_succeeds_with_a_job_that_finishes_after_a_preemption(slurm):
    slurm.allow_preemption(grace_seconds=200, mode="CANCEL")
    program = 'echo began >>notes; [ -n "$SLURM_RESTART_COUNT" ] || sleep 600'
    options = "--wait --requeue --partition low --launcher none -- sh -c".split()
    command = [sys.executable, "-m", "hpcfit", "submit", lab_node(), *options, program]
    with subprocess.Popen(command) as waiting:
        try:
            eventually(noted("began"))
            job_id = slurm("squeue", "-h", "-o", "%A")
            come_back(slurm, job_id, slurm.preempt(job_id))
            assert waiting.wait(100) == 0
        finally:
            waiting.kill()


def test_a_cancel_during_the_grace_time_is_final(slurm):
    slurm.allow_preemption(grace_seconds=200)
    code = "import time; open('notes', 'a').write('began '); time.sleep(600)"
    job_id = submit("requeue: true\nlauncher: none", "python", "-c", code)
    eventually(noted("began"))
    slurm.preempt(job_id)
    eventually(lambda: "the job is preempted" in text_of(f"job-{job_id}.out"))
    slurm("scancel", job_id)
    assert slurm.wait(job_id) == "CANCELLED"
    assert not slurm.leftovers(job_id)


HANDLER = """
import os, signal, time
ended = []
signal.signal(signal.SIGTERM, lambda *_: ended.append(time.time()))
open("notes", "a").write("began ")
while not ended or time.time() < ended[0] + 7: time.sleep(0.1)
open("notes", "a").write(open(os.environ["HPCFIT_DATA"] + "/a").read())
raise SystemExit(1)
"""


@pytest.mark.parametrize("way", [pytest.param("submit", marks=pytest.mark.every_slurm), "script"])
def test_without_requeue_the_training_gets_the_signal_and_keeps_its_data(slurm, way):
    slurm.allow_preemption(grace_seconds=200, mode="CANCEL")
    job_id = submit("launcher: none", write("train.py", HANDLER), way=way)
    if way == "script":
        shutil.rmtree("hpcfit-jobs")
        job_id = slurm("sbatch", "--parsable", write("job.sh", job_id))
    eventually(noted("began"))
    slurm.preempt(job_id)
    slurm.wait(job_id)
    assert noted("saved")()
    assert not slurm.leftovers(job_id)
    if way == "submit":
        assert re.search(r"\(job\): preempted\n(?s:.*)With --requeue", hpcfit("report").stdout)


def test_only_the_time_limit_counts_towards_max_requeues(slurm):
    slurm.allow_preemption(grace_seconds=200)
    code = """
import os, time, hpcfit
open("notes", "a").write(f"began{os.environ.get('SLURM_RESTART_COUNT', 0)} ")
while not hpcfit.should_stop(): time.sleep(0.02)
hpcfit.requeue()
"""
    job_id = submit("requeue: true\nmax_requeues: 1\nlauncher: none", write("train.py", code))
    eventually(noted("began0"))
    come_back(slurm, job_id, slurm.preempt(job_id))
    eventually(noted("began1"))
    slurm("scancel", "--batch", "--signal=USR1", job_id)
    eventually(lambda: slurm.state(job_id) == "PENDING")
    assert Path("hpcfit-jobs", job_id, "stop.1.saved").exists()


@pytest.mark.parametrize(
    ("line", "found"),
    [("signalchildrenprocesses = Yes", "1"), ("#SignalChildrenProcesses=yes", "")],
)
def test_a_site_that_signals_every_process_is_known_by_its_cgroup_conf(slurm, line, found):
    """The tests' Slurm has no cgroups, so a wrapper makes its scontrol tell of some."""
    slurm.allow_preemption()
    site = write("site/cgroup.conf", line).parent
    edits = f"s#linuxproc#cgroup#; s#^SLURM_CONF .*#SLURM_CONF = {site}/slurm.conf#"
    wrapper = f'#!/bin/sh\n{shutil.which("scontrol")} "$@" | sed "{edits}"'
    write("site/scontrol", wrapper).chmod(0o755)
    command = "sh", "-c", "echo $_HPCFIT_ALL_SIGNALLED >found"
    options = "--requeue", "--launcher", "none", "--wait"
    env = {"PATH": f"{site}:{os.environ['PATH']}"}
    hpcfit("submit", lab_node(), *options, "--", *command, env=env)
    assert text_of("found") == f"{found}\n"
