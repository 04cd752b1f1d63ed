"""Kills and full disks on the real Slurm: nothing hangs, nothing leaks, no status is wrong."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support import PROBE, alive, eventually, hpcfit, lab_node, seen, text_of, write


def submit(*options, command=(PROBE, "hold"), site="", **keywords):
    write("data/a", "staged")
    arguments = [lab_node(site), "--name", "job", "--data", "data", *options, "--", *command]
    return hpcfit("submit", *arguments, **keywords).stdout.strip()


@pytest.fixture
def small_disk(slurm, tmp_path):
    folder = (slurm.hosts.disks if slurm.hosts else tmp_path) / "small"
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with pytest.raises(OSError, match="No space"):
        (folder / "filler").write_bytes(bytes(17 << 20))


@pytest.mark.every_slurm
def test_a_killed_rank_fails_the_job_and_ends_the_others(slurm):
    job_id = submit("--launcher", "srun", "--nodes", "2", "--gpus-per-node", "2")
    records = seen(4)
    assert text_of(f"job-{job_id}.out").count("staged in") == 2
    os.kill(records[3]["pid"], signal.SIGKILL)
    assert slurm.wait(job_id) == "FAILED"
    assert not any(alive(record["pid"]) for record in records)
    assert not slurm.leftovers(job_id)


@pytest.mark.torch
def test_a_killed_worker_fails_the_job(slurm):
    code = (
        "import os, torch; loader = torch.utils.data.DataLoader(range(10**9), num_workers=1,"
        "worker_init_fn=lambda _: print('worker', os.getpid()))\nfor _ in loader: pass"
    )
    job_id = submit("--gpus-per-node", "1", command=["python", "-c", code])
    worker = eventually(lambda: re.search(r"^worker (\d+)\n", text_of(f"job-{job_id}.out"), re.M))
    os.kill(int(worker[1]), signal.SIGKILL)
    assert slurm.wait(job_id) == "FAILED"
    assert not slurm.leftovers(job_id)


def test_a_killed_monitor_does_not_harm_the_job(slurm):
    job_id = submit("--launcher", "none")
    folder = seen(1)[0]["env"]["_HPCFIT_NODE_DIR"]
    [monitor] = [
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if (process.info["environ"] or {}).get("_HPCFIT_NODE_DIR") == folder
        and process.info["cmdline"][-1:] == ["monitor"]
    ]
    monitor.kill()
    write("go", "")
    assert slurm.wait(job_id) == "COMPLETED"


HANDLER = """
import os, signal, time
def handle(number, frame):
    time.sleep(0.5)
    print("handled", number, os.listdir(os.environ["HPCFIT_DATA"]))
signal.signal(signal.SIGUSR2, handle), signal.signal(signal.SIGTERM, handle)
print("wrapper", os.getppid())
while True: time.sleep(1)
"""


@pytest.mark.every_slurm
def test_signals_reach_a_training_and_its_data_goes_even_if_it_ignores_them(slurm):
    job_id = submit("--launcher", "srun", "--gpus-per-node", "1", command=[write("t.py", HANDLER)])
    log = f"job-{job_id}.out"
    wrapper = int(eventually(lambda: re.search(r"wrapper (\d+)\n", text_of(log)))[1])
    os.kill(wrapper, signal.SIGUSR2)  # With cgroups, Slurm signals only a task's top process.
    eventually(lambda: f"handled {signal.SIGUSR2:d} ['a']" in text_of(log))
    slurm("scancel", job_id)
    assert slurm.wait(job_id) == "CANCELLED"
    assert f"handled {signal.SIGTERM:d} ['a']" in text_of(log)
    assert not slurm.leftovers(job_id)


def test_the_data_stays_until_the_last_rank_of_a_node_ends(slurm):
    job_id = submit("--launcher", "srun", "--gpus-per-node", "2")
    first, second = seen(2)
    wrapper = psutil.Process(first["pid"]).parent()
    write("go0", "")
    eventually(lambda: not alive(wrapper.pid))
    assert slurm.glob(Path(second["env"]["HPCFIT_DATA"], "a"))
    write("go", "")
    assert slurm.wait(job_id) == "COMPLETED"
    assert not slurm.leftovers(job_id)


@pytest.mark.parametrize("mode", ["ram", "disk"])
def test_a_cancel_during_staging_leaves_nothing(slurm, tmp_path, mode):
    os.mkfifo("slow.tar.gz")  # Its reader waits for ever.
    options = ["--data", "slow.tar.gz", "--data-size", "1M", "--preload", mode]
    job_id = submit("--launcher", "srun", *options, site=f"site: {{scratch: {tmp_path}}}")
    eventually(lambda: "staging" in text_of(f"job-{job_id}.out"))
    slurm("scancel", job_id)
    assert slurm.wait(job_id) == "CANCELLED"
    assert not slurm.leftovers(job_id) + slurm.leftovers(job_id, tmp_path)
    assert seen() == []


def test_a_disk_that_fills_while_staging_ends_the_job_with_the_cause(slurm, small_disk):
    write("data/large", "x" * (17 << 20))
    options = ["--launcher", "srun", "--data-size", "1M", "--preload", "disk", "--wait"]
    job_id = submit(*options, site=f"site: {{scratch: {small_disk}}}", expect=1)
    assert re.search("No space left|Wrote only", text_of(f"job-{job_id}.out"))
    assert seen() == []
    assert not slurm.leftovers(job_id) + slurm.leftovers(job_id, small_disk)


@pytest.mark.parametrize("shape", [["--launcher", "srun"], ["--runs", "4"]])
def test_a_full_disk_under_the_jobs_folder_does_not_fail_the_job(slurm, small_disk, shape):
    job_id = submit(*shape, "--output-dir", small_disk)
    seen(4)
    fill(small_disk)
    write("go", "")
    assert slurm.wait(job_id) == "COMPLETED"
    assert not slurm.leftovers(job_id)


@pytest.mark.every_slurm
@pytest.mark.parametrize("expected", ["PENDING", "NODE_FAIL"])
def test_a_job_whose_node_fails_is_not_completed(slurm, expected):
    job = write("job.yaml", "sbatch: {}" if expected == "PENDING" else "sbatch: {no-requeue: true}")
    job_id = submit(job, "--gpus-per-node", "1")
    node = f"nodename={seen(1)[0]['env']['SLURMD_NODENAME']}"
    slurm("scontrol", "update", node, "state=down", "reason=test")
    try:
        eventually(lambda: slurm.state(job_id) == expected and not slurm.leftovers(job_id))
    finally:
        slurm("scontrol", "update", node, "state=resume", check=False)  # It may be back already.
    for env in ({}, {"SLURM_CONF": os.devnull}):  # Also once Slurm has forgotten it.
        found = json.loads(hpcfit("report", "--json", env=env).stdout)
        assert found["state"] == expected
        assert "node-failed" in [note["code"] for note in found["notes"]]


def test_a_cancelled_job_keeps_what_it_wrote_into_its_data(slurm):
    work = 'trap "" TERM; echo saved >"$HPCFIT_DATA/last.pt"; touch up; sleep 100'
    job_id = submit("--launcher", "none", "--gpus-per-node", "1", command=("bash", "-c", work))
    eventually(Path("up").exists)
    slurm("scancel", job_id)
    assert slurm.wait(job_id) == "CANCELLED" and not slurm.leftovers(job_id)
    assert text_of(f"hpcfit-jobs/{job_id}/written-to-data/last.pt") == "saved\n"


def test_so_does_a_script_that_is_carried_alone(slurm):
    write("data/a", "staged")
    work = 'mkdir "$HPCFIT_DATA/b"; echo saved >"$HPCFIT_DATA/b/last.pt"'
    options = "--data", "data", "--launcher", "none", "-o", "job.sbatch"
    hpcfit("script", lab_node(), *options, "--", "bash", "-c", work)
    shutil.rmtree("hpcfit-jobs")
    job_id = slurm("sbatch", "--parsable", "job.sbatch").strip()
    assert slurm.wait(job_id) == "COMPLETED"
    [kept] = Path("hpcfit-jobs", job_id, "written-to-data").rglob("*.*")
    assert (kept.parent.name, kept.read_text()) == ("b", "saved\n")
