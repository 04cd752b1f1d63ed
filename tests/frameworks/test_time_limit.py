"""Unchanged frameworks outlive the time limit on the real Slurm."""

import json
import re
import time
from pathlib import Path

import pytest
from support import eventually, hpcfit, lab_node, text_of, write


@pytest.mark.timeout(2400)
def test_five_nnunet_folds_finish_across_a_real_time_limit(slurm, nnunet):
    # A fold's steps alone take longer than the job may run before it is warned.
    settings = {"EPOCHS": 8, "ITERATIONS": 30, "STEP": 1}
    keys = f"time: 5m, requeue_warning: 1m, workers: 1, threads_per_worker: 1, env: {settings}"
    node = lab_node(f"job: {{{keys}}}")
    command = "nnUNetv2_train 1 3d_fullres {index} -tr Short -device cpu".split()
    done = hpcfit("submit", node, "--runs", 5, "--data", nnunet, "--requeue", "--", *command)
    job_id = done.stdout.strip()
    while (state := slurm.state(job_id)) not in ("COMPLETED", "FAILED", "TIMEOUT", "CANCELLED"):
        time.sleep(3)
        if state == "PENDING":  # Slurm would hold it back for two minutes.
            slurm("scontrol", "update", f"job={job_id}", "StartTime=now", check=False)

    log = text_of(f"nnUNetv2_train-{job_id}.out")
    assert slurm.state(job_id) == "COMPLETED", log
    assert "requeueing the job" in log
    for fold in range(5):
        [results] = Path("results").glob(f"*/*/fold_{fold}")
        assert (results / "validation" / "summary.json").exists()
        # An epoch that was cut short is repeated, and none that was saved.
        epochs = re.findall(
            r": Epoch (\d+) *$", text_of(f"hpcfit-jobs/{job_id}/runs/{fold}.log"), re.M
        )
        assert epochs == sorted(epochs) and set(epochs) == set("01234567")
    runs = json.loads(hpcfit("report", "--json").stdout)["runs"]
    assert [run["state"] for run in runs] == ["succeeded"] * 5
    assert not {run["verdict"] for run in runs} & {None, "too-short", "unmeasured", "hung"}
    assert Path("hpcfit-jobs", job_id, "written-to-data", "splits_final.json").exists()


@pytest.mark.parametrize("shape", ["gpus_per_node: 1", "runs: 2"])
def test_lightning_under_hydra_goes_on_where_it_stopped(slurm, data, shape):
    write("job.yaml", f"name: job\nrequeue: lightning\nworkers: 0\nenv: {{STEP: 0.1}}\n{shape}")
    command = "train_lightning.py", f"+images={data}/images", "+workers=0", "+epochs=3"
    job_id = hpcfit("submit", lab_node(), "job.yaml", "--", *command).stdout.strip()
    packed = [f"hpcfit-jobs/{job_id}/runs/{index}.log" for index in (0, 1)]
    logs = packed if "runs" in shape else [f"job-{job_id}.out"]
    eventually(lambda: all("step 5" in text_of(log) for log in logs), 200)
    slurm("scancel", "--batch", "--signal=USR1", job_id)
    slurm.release(job_id)
    assert slurm.wait(job_id, 400) == "COMPLETED"
    for log in map(text_of, logs):
        assert re.findall(r"^step (\d+)", log, re.M) == [str(step) for step in range(120)]
        assert log.count("trained to the end") == 1
        assert "start over" not in log
    assert not list(Path().rglob("hpc_ckpt*"))  # Any later training here would start from that.


def test_a_lightning_job_does_not_start_from_another_jobs_checkpoint(slurm, data):
    write("hpc_ckpt_1.ckpt", "Loading this would fail.")
    write("job.yaml", "{name: job, requeue: lightning, workers: 0, gpus_per_node: 1}")
    command = "train_lightning.py", f"+images={data}/images", "+workers=0", "+epochs=1"
    command += ("hydra.run.dir=.",)  # That is the Trainer's folder.
    log = hpcfit("submit", lab_node(), "job.yaml", "--wait", "--", *command).stderr
    assert "hpc_ckpt_1.ckpt is another job's" in log and "step 0" in log


def test_nnunet_loses_at_most_an_epoch_and_passes_over_an_earlier_training(slurm, nnunet):
    fold = "results/Dataset001_X/Short__nnUNetPlans__3d_fullres/fold_0"
    write(f"{fold}/checkpoint_final.pth", "Loading this would fail.")
    settings = {"EPOCHS": 4, "ITERATIONS": 10, "STEP": 0.3}
    node = lab_node(f"job: {{name: job, workers: 1, threads_per_worker: 1, env: {settings}}}")
    command = "nnUNetv2_train 1 3d_fullres 0 -tr Short -device cpu".split()
    job_id = hpcfit("submit", node, "--requeue", "--", *command).stdout.strip()
    eventually(lambda: ": Epoch 2" in text_of(f"job-{job_id}.out"), 200)
    slurm("scancel", "--batch", "--signal=USR1", job_id)
    slurm.release(job_id)
    state, log = slurm.wait(job_id, 400), text_of(f"job-{job_id}.out")
    assert state == "COMPLETED" and "checkpoint_final.pth is an earlier training's" in log, log
    assert "".join(re.findall(r": Epoch (\d+) *$", log, re.M)) in ("01223", "01233")
