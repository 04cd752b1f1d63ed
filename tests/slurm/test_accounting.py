"""Reports of jobs that hpcfit did not start, the list of jobs, and following one."""

import json
import os
import shutil
import subprocess
import sys
from getpass import getuser

from support import PROBE, eventually, hpcfit, lab_node, seen, text_of, write

# Five seconds of CPU time, however busy the machine is.
BUSY = """
import os, time
held = bytearray(b"x") * (300 << 20)
while time.process_time() < 5: pass
open("busy", "w").close()
while not os.path.exists("go"): time.sleep(0.1)
"""


def report(*arguments):
    return json.loads(hpcfit("report", *arguments, "--json").stdout)


def sbatch(slurm, *options):
    return slurm("sbatch", "--parsable", "--output=/dev/null", *options)


def test_any_job_is_held_against_its_request_while_it_runs_and_after(current_slurm):
    slurm, program = current_slurm, write("busy.py", BUSY)
    request = "--job-name=a|b", "--cpus-per-task=8", "--mem=64G", "--gpus-per-node=2", "--time=60"
    job_id = sbatch(slurm, *request, f"--wrap=srun {sys.executable} {program}")

    def cpu_seconds():
        used = report(job_id)["accounting"]
        return (used["cpu_share"] or 0) * used["cpus"] * used["seconds"]

    eventually(lambda: cpu_seconds() >= 3)
    assert report(job_id)["state"] == "RUNNING"
    eventually(lambda: os.path.exists("busy"))
    write("go", "")
    slurm.wait(job_id)
    eventually(lambda: "RUNNING" not in slurm("sacct", "-j", job_id, "-o", "State"))
    assert 4.5 < cpu_seconds() < 9
    used = report(job_id)["accounting"]
    assert (used["cpus"], used["gpus"], used["memory_bytes"]) == (8, 2, 64 << 30)
    assert 300 << 20 < used["peak_memory_bytes"] < 400 << 20
    text = " ".join(hpcfit("report", job_id).stdout.split())
    assert text.startswith(f"Job {job_id} (a|b): completed")
    for words in ("too few workers", "About 1G on each node", "no gres/gpuutil", "hpcfit submit"):
        assert words in text
    assert "no records" in hpcfit("report", job_id, "--html", "page.html", expect=2).stderr


def test_an_array_a_waiting_job_and_an_unknown_id(current_slurm):
    job_id = sbatch(current_slurm, "--array=0-2", "--mem=1G", "--wrap=exit $SLURM_ARRAY_TASK_ID")
    current_slurm.wait(job_id)
    assert (report(job_id)["state"], report(f"{job_id}_0")["state"]) == ("FAILED", "COMPLETED")
    held = sbatch(current_slurm, "--hold", "--wrap=true")
    assert "You have put it on hold" in hpcfit("report", held).stdout
    assert "Slurm knows no such job" in hpcfit("report", "987654", expect=2).stderr


def test_a_job_that_the_controller_has_forgotten(start_slurm):
    slurm = start_slurm(settings={"MinJobAge": 2, "SlurmctldParameters": "purge_job_interval=1"})
    ended = sbatch(slurm, "--mem=1G", "--wrap=exit 3")
    options = [lab_node(), "--launcher", "none", "--time", "3d", "--no-trial", "--", PROBE]
    cancelled = hpcfit("submit", *options).stdout.strip()
    slurm("scancel", cancelled)
    eventually(lambda: not slurm("squeue", "-h", "-t", "all"), timeout=150)
    assert (report(ended)["state"], report(cancelled)["state"]) == ("FAILED", "CANCELLED")
    assert [job["state"] for job in report("--list")] == ["FAILED", "CANCELLED"]


def test_without_figures_the_report_says_so(slurm):
    job_id = sbatch(slurm, "--mem=1G", "--wrap=sleep 600")
    eventually(lambda: report(job_id)["accounting"]["seconds"])
    text = hpcfit("report", job_id).stdout
    assert "1 node, 1 CPU, 1G" in text
    assert slurm.has_accounting or "not measured" in text


def test_the_list_has_hpcfits_jobs_and_the_users_others(slurm):
    options = [lab_node(), "--launcher", "none", "--name", "mine", "--wait", "--", PROBE]
    own = hpcfit("submit", *options).stdout.strip()
    other = sbatch(slurm, "--hold", "--job-name=other", "--wrap=true")
    rows = {row["job"]: (row["name"], row["state"], row["verdict"]) for row in report("--list")}
    assert rows[own] == ("mine", "COMPLETED", None)
    assert rows[other] == ("other", "PENDING", None)
    lines = hpcfit("report", "--list").stdout.splitlines()
    assert lines[0].split() == "JOB NAME SUBMITTED TIME GPU-HOURS LOST STATE VERDICT".split()
    assert lines[-1].split()[:2] == [other, "other"]
    os.mkdir("staff")
    everyone = json.loads(hpcfit("report", "--list", "--user", "all", "--json", cwd="staff").stdout)
    rows = {row["job"]: row for row in everyone}
    assert rows[own]["gpu_hours"] > 0 and rows[own]["user"] == rows[other]["user"] == getuser()
    assert rows[own]["gpu_hours"] == report(own)["gpu_hours"]  # Its folder was found.
    assert report("--list", "--user", "nobody") == report("--list", "--until", "2020-01-01") == []


def test_watch_follows_a_job_from_the_queue_to_its_end(slurm):
    write("job.yaml", "name: job\nlauncher: none\nsbatch: {hold: true}")
    job_id = hpcfit("submit", lab_node(), "job.yaml", "--", PROBE, "hold").stdout.strip()
    with open("shown", "w") as shown:
        watch = subprocess.Popen(
            [sys.executable, "-m", "hpcfit", "report", "--watch"], stdout=shown
        )
    eventually(lambda: "on hold" in text_of("shown"))
    slurm("scontrol", "release", job_id)
    seen(1)
    eventually(lambda: "(job): running" in text_of("shown"))
    write("go", "")
    assert watch.wait(90) == 0
    assert text_of("shown").count("(job): completed") == 1


def test_the_gpus_figures_are_read_where_a_site_has_them(current_slurm, monkeypatch):
    """Slurm takes them from NVML, so they are added to what the real sacct says."""
    job_id = sbatch(current_slurm, "--gpus-per-node=2", "--mem=1G", "--wrap=sleep 6")
    current_slurm.wait(job_id)
    eventually(lambda: "RUNNING" not in current_slurm("sacct", "-j", job_id, "-o", "State"))
    added = "s#energy=0,#gres/gpuutil=190,gres/gpumem=3221225472,#"
    write("bin/sacct", f'#!/bin/sh\n{shutil.which("sacct")} "$@" | sed "{added}"').chmod(0o755)
    monkeypatch.setenv("PATH", os.path.abspath("bin"), prepend=":")
    found = report(job_id)
    figures = found["accounting"]
    assert (figures["peak_gpu_load"], figures["peak_gpu_memory_bytes"]) == (0.95, 3 << 30)
    # One busy sample proves nothing, and must not hide the advice on the idle CPUs.
    assert found["gpu_load"] is None and "too few workers" in found["advice"][0]
