"""Jobs that wait for others, sweeps of Python values, and finding a job again."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import submitit
from submitit.core.utils import FailedJobError
from support import commit_all, eventually, hpcfit, lab_node, text_of, write

import hpcfit as api

WAITS = """
import os, sys, time
while not os.path.exists("go"):
    time.sleep(0.1)
sys.exit(int(sys.argv[1]))
"""


def submit(*words, **options):
    return hpcfit("submit", lab_node(), "--gpus-per-node", 0, *words, **options)


@pytest.mark.every_slurm
def test_a_job_follows_success_and_says_that_its_code_has_changed(slurm, tmp_path):
    write("waits.py", WAITS), write("then.py", "print('first')")
    commit = commit_all()
    good, bad = (submit("--", "waits.py", code).stdout.strip() for code in (0, 1))
    never = submit("--after", f"{good},{bad}", "--", "then.py").stdout.strip()
    directives = "--sbatch", "comment=a b", "--sbatch", "no-requeue"
    then = submit("--after", good, *directives, "--", "then.py").stdout.strip()
    shown = slurm("scontrol", "show", "job", then)
    assert "Comment=a b" in shown and "Requeue=0" in shown and "JobState=PENDING" in shown
    write("then.py", "print('edited')"), write("go", "")
    assert (slurm.wait(then), slurm.wait(never)) == ("COMPLETED", "CANCELLED")
    changed = f"from commit {commit[:10]} with changes to then.py"
    assert f"the job starts {changed}" in text_of(f"then-{then}.out")
    assert f"The job started {changed}" in " ".join(hpcfit("report", then, cwd="/").stdout.split())

    assert f"job {bad} ended as FAILED" in submit("--after", bad, "--", "then.py", expect=2).stderr
    assert "knows no job" in submit("--after", 999999, "--", "then.py", expect=2).stderr
    assert "already succeeded" in submit("--after", good, "--wait", "--", "then.py").stderr


def test_the_report_says_that_a_dependency_failed(slurm):
    write("waits.py", WAITS)
    bad = submit("--", "waits.py", 1).stdout.strip()
    never, unwanted = (submit("--after", bad, "--", "waits.py", 0).stdout.strip() for _ in "12")
    slurm("scancel", unwanted)
    write("go", "")
    assert (slurm.wait(never), slurm.wait(unwanted)) == ("CANCELLED", "CANCELLED")
    for folder in ("hpcfit-jobs", "elsewhere"):  # Without a folder, only Slurm knows the job.
        for job_id in (never, unwanted):
            found = json.loads(hpcfit("report", job_id, "--output-dir", folder, "--json").stdout)
            codes = [note["code"] for note in found["notes"]]
            assert ("dependency-failed" in codes) == (job_id == never)


def test_run_refuses_the_login_node_of_an_allocation(slurm):
    command = [sys.executable, "-m", "hpcfit", "run", "--", "python", "-c", "print('ran')"]
    done = subprocess.run(["salloc", "-Q", *command], capture_output=True, text=True)
    assert done.returncode == 2 and "ran\n" not in done.stdout
    line = done.stderr.partition("start it there with: ")[2]
    assert subprocess.check_output(["salloc", "-Q", "sh", "-c", line], text=True) == "ran\n"


def test_map_array_keeps_each_result_and_each_failure_apart(slurm):
    def work(setting, scale):
        if setting["kind"] == "raises":
            raise FloatingPointError("the loss is NaN")
        if setting["kind"] == "dies":
            os.abort()
        if setting["kind"] == "waits":
            subprocess.run("until [ -e go ]; do sleep 0.1; done", shell=True)
        return setting["value"] * scale, os.environ["CUDA_VISIBLE_DEVICES"]

    settings = [{"kind": kind, "value": 1.5} for kind in ("raises", "returns", "dies", "waits")]
    plan = api.plan(api.Node.load(lab_node()), api.Job(time="5m"))
    raises, returns, dies, waits = api.map_array(plan, work, settings, range(4))
    assert returns.result() == (1.5, "1") and not waits.done()
    with pytest.raises(FailedJobError, match="the loss is NaN"):
        raises.result()
    assert "2.log" in str(dies.exception())
    write("go", "")
    assert waits.result() == (4.5, "3")
    assert slurm.wait(waits.job_id) == "FAILED"
    assert [each.state for each in (raises, returns)] == ["FAILED", "COMPLETED"]
    runs = json.loads(hpcfit("report", "--json").stdout)["runs"]
    assert "'dies'" in runs[2]["values"]["arguments"] and "SIGABRT" in runs[2]["error"]
    assert api.map_array(plan, work, []) == []


@pytest.mark.filterwarnings("error:Setting .* is deprecated")
def test_the_elements_of_a_stock_executors_array_are_reported_on_their_own(slurm):
    def work(value):
        return 1 / value, os.environ["OMP_NUM_THREADS"]

    plan = api.plan(api.Node.load(lab_node()), api.Job(gpus_per_node=1, workers=4, time="5m"))
    executor = submitit.AutoExecutor("logs", cluster="slurm")
    other = submitit.SlurmExecutor("logs")
    for each in (executor, other):
        each.update_parameters(**api.submitit_parameters(plan))
    assert other.parameters == executor.parameters
    jobs = executor.map_array(work, [2, 0, 4])
    assert jobs[2].result() == (0.25, "3")
    for job, state in zip(jobs, ("COMPLETED", "FAILED", "COMPLETED"), strict=True):
        eventually(Path("hpcfit-jobs", job.job_id, "status.json").exists)
        slurm.wait(job.job_id)
        # The folder alone must do, since Slurm forgets a job.
        for env in ({}, {"SLURM_CONF": os.devnull}):
            report = json.loads(hpcfit("report", job.job_id, "--json", env=env).stdout)
            assert (report["job"], report["state"]) == (job.job_id, state)
            assert ("ZeroDivisionError" in (report["error"] or "")) == (state == "FAILED")
        assert Path("hpcfit-jobs", job.job_id, "log").resolve() == job.paths.stderr
