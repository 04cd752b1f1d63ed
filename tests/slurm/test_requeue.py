"""Outliving the time limit on the real Slurm."""

import re
import shutil
from pathlib import Path

import pytest
from support import EXAMPLES, eventually, hpcfit, lab_node, text_of, write

# Stops when warned, and then does as its argument says.
STOPPER = """
import os, sys, time, hpcfit
me, attempt = os.environ.get("HPCFIT_INDEX", "0"), os.environ.get("SLURM_RESTART_COUNT", "0")
then = sys.argv[1].split(",")[int(me)]
open("starts", "a").write(f"{me}.{attempt} ")
if then == "fail": sys.exit(3)
if then == "quick" or (attempt != "0" and then != "always"): sys.exit()
while then == "deaf" or not hpcfit.should_stop():
    time.sleep(0.02)
if then != "finish": hpcfit.requeue()
open("starts", "a").write("saved " if then == "slow" else "")
if then == "crash": sys.exit(1)
if then == "slow": time.sleep(600)
"""


def submit(job, *command):
    write("job.yaml", f"name: job\nrequeue: true\n{job}")
    return hpcfit("submit", lab_node(), "job.yaml", "--", *command).stdout.strip()


def warn_when(slurm, job_id, start):
    eventually(lambda: start in text_of("starts").split())
    slurm("scancel", "--batch", "--signal=USR1", job_id)


@pytest.mark.torch
def test_a_requeued_training_ends_with_the_weights_of_an_uninterrupted_one(slurm):
    import torch

    job = "nodes: 2\ngpus_per_node: 2\nworkers: 1\nthreads_per_worker: 1\n"
    command = EXAMPLES / "resumable.py", "--steps", "60"
    whole = submit(job + "launcher: srun", *command)
    assert slurm.wait(whole) == "COMPLETED"
    cut = submit(job, *command, "--pause", "0.1")
    eventually(lambda: "step 1:" in text_of(f"job-{cut}.out"), timeout=200)
    slurm("scancel", "--batch", "--signal=USR1", cut)
    slurm.release(cut)
    assert slurm.wait(cut) == "COMPLETED"

    log = text_of(f"job-{cut}.out")
    stops = re.findall(r"stops after step (\d+)", log)
    assert stops == stops[:1] * 4
    assert f"step {int(stops[0]) + 1}:" in log
    first, second = (torch.load(f"hpcfit-jobs/{each}/weights-0.pt") for each in (whole, cut))
    assert first.keys() == second.keys()
    assert all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("then", "state"), [("crash", "FAILED"), ("finish", "COMPLETED"), ("slow", "CANCELLED")]
)
def test_a_crash_a_normal_end_and_a_cancel_never_requeue(slurm, then, state):
    job_id = submit("launcher: none", write("train.py", STOPPER), then)
    warn_when(slurm, job_id, "0.0")
    if then == "slow":
        eventually(lambda: "saved" in text_of("starts"))
        slurm("scancel", job_id)
    assert slurm.wait(job_id, timeout=60) == state


@pytest.mark.parametrize(
    "launcher", ["none", "srun", pytest.param("torchrun", marks=pytest.mark.torch)]
)
def test_it_comes_back_only_so_often_staged_and_monitored_each_time(slurm, launcher):
    write("data/a", "")
    job = f"launcher: {launcher}\ngpus_per_node: 1\nmax_requeues: 1\ndata: data"
    job_id = submit(job, write("train.py", STOPPER), "always")
    warn_when(slurm, job_id, "0.0")
    slurm.release(job_id)
    warn_when(slurm, job_id, "0.1")
    assert slurm.wait(job_id) == "FAILED"
    log = text_of(f"job-{job_id}.out")
    assert "max_requeues (1) is used up" in log
    copies = re.findall(r"to (/dev/shm/\S+)/data", log)
    assert [slurm.glob(copy) for copy in copies] == [[], []]
    assert len(list(Path("hpcfit-jobs", job_id).glob("records/node.gpu[12]*"))) == 2


def test_finished_runs_are_not_run_again(slurm):
    job = "runs: 5\nprocesses_per_node: 2\nrequeue_warning: 3s"
    job_id = submit(job, write("train.py", STOPPER), "quick,fail,stop,deaf,quick")
    eventually(lambda: "2.0" in text_of("starts"))
    warn_when(slurm, job_id, "3.0")
    slurm.release(job_id)
    assert slurm.wait(job_id) == "FAILED"
    assert sorted(text_of("starts").split()) == ["0.0", "1.0", "2.0", "2.1", "3.0", "3.1", "4.1"]
    assert "4 succeeded, 1 failed" in text_of(f"job-{job_id}.out")


def test_a_run_that_stops_without_asking_to_come_back_has_not_succeeded(slurm):
    job_id = submit("runs: 1", write("train.py", STOPPER), "finish")
    warn_when(slurm, job_id, "0.0")
    assert slurm.wait(job_id, timeout=60) == "FAILED"
    assert "1 unfinished" in text_of(f"job-{job_id}.out")
    assert "requeue() was not called" in text_of(f"hpcfit-jobs/{job_id}/runs/0.log")


@pytest.mark.every_slurm
def test_one_element_of_an_array_requeues_alone(slurm):
    job_id = submit("runs: 2\nnodes: 2", write("train.py", STOPPER), "stop,stop")
    for element in (1, 0):
        warn_when(slurm, f"{job_id}_{element}", f"{element}.0")
        slurm.release(f"{job_id}_{element}")
        eventually(lambda element=element: f"{element}.1" in text_of("starts"))
    slurm.wait(job_id)
    assert text_of("starts").split()[2:] == ["1.1", "0.1"]


@pytest.mark.torch
def test_lightning_goes_on_up_to_max_requeues(slurm):
    write(
        "job.yaml", "name: job\nrequeue: lightning\ngpus_per_node: 2\nworkers: 0\nmax_requeues: 1"
    )
    command = EXAMPLES / "lightning_train.py", "--epochs", "100000", "--samples", "64"
    job_id = hpcfit("submit", lab_node(), "job.yaml", "--", *command).stdout.strip()
    eventually(lambda: "epoch 3 done" in text_of(f"job-{job_id}.out"), timeout=200)
    slurm("scancel", "--batch", "--signal=USR1", job_id)
    slurm.release(job_id)
    eventually(lambda: "Restored all states" in text_of(f"job-{job_id}.out"), timeout=200)
    slurm("scancel", "--signal=USR1", job_id)  # Without --batch it works too.
    assert slurm.wait(job_id) == "FAILED"
    log = text_of(f"job-{job_id}.out")
    assert "epoch 0 done" not in log.partition("Restored all states")[2]
    assert "max_requeues (1) is used up" in log
    assert len(list(Path().rglob("job-*-run-0_*.ckpt"))) == 2


# Saves by itself, slowly, and knows nothing of hpcfit.
SAVER = """
import os, sys, time, torch
me, attempt = os.environ.get("HPCFIT_INDEX", "0"), os.environ.get("SLURM_RESTART_COUNT", "0")
torch.manual_seed(0)
steps = 3 if "--go on" in sys.argv else 10**6
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in torch.utils.data.DataLoader(range(steps), num_workers=1):
    model(torch.ones(2)).sum().backward(), optimizer.step()
    if step == 2 and os.environ["RANK"] == "0":
        open("starts", "a").write(f"{me}.{attempt} ")
    if os.environ["RANK"] == "0" and "--go on" not in sys.argv:
        with open(f"{sys.argv[1]}/checkpoint", "w") as file:
            time.sleep(0.3), file.write("whole")
"""


@pytest.mark.torch
@pytest.mark.parametrize("shape", ["gpus_per_node: 2", "runs: 2\nprocesses_per_node: 1"])
def test_a_restart_spares_the_checkpoint_and_adds_the_arguments(slurm, shape):
    job = f"{shape}\nresume_args: [--go on]\nmax_requeues: 1"
    job_id = submit(job, write("train.py", SAVER), "{run_dir}")
    warn_when(slurm, job_id, "0.0")
    slurm.release(job_id)
    if "runs" in shape:  # The second has not begun, so it gets no arguments, and never ends.
        warn_when(slurm, job_id, "1.1")
    assert slurm.wait(job_id) == ("FAILED" if "runs" in shape else "COMPLETED")
    assert "0.1" in text_of("starts").split()
    assert text_of(f"hpcfit-jobs/{job_id}/run-0/checkpoint") == "whole"
    assert "ChildFailedError" not in text_of(f"job-{job_id}.out")
    report = " ".join(hpcfit("report").stdout.split())
    assert "begins with the same weights as the attempt before" in report
    assert ("Raise `max_requeues`" in report) == ("runs" in shape)


def test_a_restart_needs_neither_python_nor_the_runtime(slurm):
    program = write("train.sh", 'echo "$#.$1" >>starts; test "$#" = 1 || sleep 600')
    write("job.yaml", "name: job\nrequeue: restart\nrequeue_warning: 2s\nresume_args: -r")
    hpcfit(
        "script", lab_node(), "job.yaml", "--launcher", "none", "-o", "job.sh", "--", "sh", program
    )
    shutil.rmtree("hpcfit-jobs")
    job_id = slurm("sbatch", "--parsable", "job.sh")
    warn_when(slurm, job_id, "0.")
    slurm.release(job_id)
    assert slurm.wait(job_id) == "COMPLETED"
    assert text_of("starts").split() == ["0.", "1.-r"]


def test_a_scripts_own_handler_gets_lightnings_signal_once(slurm):
    script = """
import signal, time
signal.signal(signal.SIGUSR1, lambda *_: open("signals", "a").write("x"))
open("starts", "w").write("0.0")
while not os.path.exists("signals"): time.sleep(0.1)
time.sleep(3)
"""
    write("job.yaml", "requeue: lightning\ngpus_per_node: 1")
    command = write("train.py", f"import os{script}")
    job_id = hpcfit("submit", lab_node(), "job.yaml", "--", command).stdout.strip()
    warn_when(slurm, job_id, "0.0")
    assert slurm.wait(job_id) == "COMPLETED"
    assert text_of("signals") == "x"
