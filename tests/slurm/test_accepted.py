"""A job that Slurm has accepted is not lost to hpcfit, and every ending leaves a status."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import PROBE, alive, eventually, hpcfit, lab_node, seen, text_of, write

ONE = ["--gpus-per-node", "1", "--launcher", "none"]


def state(job_id):
    return json.loads(hpcfit("report", job_id, "--json").stdout)["state"]


def submit(job="", *options, command=(PROBE,), **keywords):
    files = lab_node("site: {scratch: $NO_SCRATCH}"), write("job.yaml", f"name: job\n{job}")
    return hpcfit("submit", *files, *(options or ONE), "--", *command, **keywords)


@pytest.mark.parametrize("shape", [ONE, ["--runs", "1", "--data", "node.yaml"]])
def test_ten_thousand_arguments_arrive(slurm, shape):
    paths = [f"/scratch/project/scans/subject_{number:06}.nii.gz" for number in range(10_000)]
    job_id = submit("", *shape, "--wait", command=[PROBE, *paths]).stdout.strip()
    assert seen()[0]["argv"] == paths
    assert state(job_id) == "COMPLETED"


@pytest.mark.parametrize(
    "job",
    [
        {"command": ["t.py", "x" * 140_000]},
        {"command": "t.py " + "x " * 400_000},
        {"command": "t.py", "env": {"LONG": "x" * 140_000}},
    ],
)
def test_what_the_kernel_would_not_pass_is_refused_before_it_is_queued(slurm, job):
    refused = hpcfit("submit", lab_node(), write("job.json", json.dumps(job)), expect=2)
    assert "Linux passes a program" in refused.stderr
    assert slurm("squeue", "-h") == ""


def wrap_sbatch(monkeypatch, after):
    real = shutil.which("sbatch")
    body = f'#!/bin/bash\n{real} "$@" || exit\n[[ $1 == --test-only ]] || {{ {after}; }}'
    write("bin/sbatch", body).chmod(0o755)
    monkeypatch.setenv("PATH", os.path.abspath("bin"), prepend=":")


@pytest.mark.parametrize("directive", ["parsable", "quiet", "verbose"])
def test_no_directive_hides_the_id(slurm, directive):
    job_id = submit(f"sbatch: {{{directive}: true, hold: true}}").stdout.strip()
    assert slurm("squeue", "-h", "-o", "%i") == job_id


def test_a_sites_wrapper_that_talks_and_fails_does_not_hide_it_either(slurm, monkeypatch):
    wrap_sbatch(monkeypatch, "echo 'Your job 1 of 20 this week'; exit 3")
    job_id = submit("sbatch: {hold: true}").stdout.strip()
    assert slurm("squeue", "-h", "-o", "%i") == job_id
    assert Path("hpcfit-jobs", job_id, "job.sbatch").exists()


def test_an_sbatch_that_never_answers_is_not_called_a_refusal(slurm, monkeypatch):
    from hpcfit import InputError, Job, Node, plan
    from hpcfit import submit as submit_plan

    write("bin/sbatch", "#!/bin/bash\n[[ $1 == --test-only ]] || exec sleep 100").chmod(0o755)
    monkeypatch.setenv("PATH", os.path.abspath("bin"), prepend=":")
    monkeypatch.setattr("hpcfit.slurm.commands.TIMEOUT_SECONDS", 2)
    with pytest.raises(InputError, match=r"(?s)may be queued.*squeue --me"):
        submit_plan(plan(Node.load(lab_node()), Job(command=[str(PROBE)])))


@pytest.mark.parametrize(
    ("job", "ending"),
    [
        ("data: {path: node.yaml, preload: disk}", "FAILED"),
        ("command: t.py $NOT_SET", "FAILED"),
        ("setup: [trap 'touch tidied' EXIT]\ncommand: t.py $NOT_SET", "FAILED"),
        ("setup: [set -e, trap 'touch tidied' EXIT]", "COMPLETED"),
        ("setup: exit 3", "FAILED"),
        ("setup: kill $$", "FAILED"),
    ],
)
def test_every_ending_leaves_a_status(slurm, job, ending):
    job_id = submit(job, command=() if "command" in job else (PROBE,)).stdout.strip()
    assert slurm.wait(job_id) == ending
    assert state(job_id) == ending
    assert Path("tidied").exists() == ("tidied" in job)


def test_a_cancelled_and_a_requeued_job_say_so_without_their_logs(slurm):
    job_id = submit(
        "sbatch: {output: /dev/null, requeue: true}", command=[PROBE, "hold"]
    ).stdout.strip()
    seen(1)
    slurm("scontrol", "requeue", job_id)
    eventually(lambda: state(job_id) == "PENDING")
    slurm.release(job_id)
    seen(2)
    assert state(job_id) == "RUNNING"
    slurm("scancel", job_id)
    assert (slurm.wait(job_id), state(job_id)) == ("CANCELLED", "CANCELLED")


def test_a_killed_slot_runner_leaves_no_run_behind(slurm):
    wrapper = ["bash", "-c", f"trap '' TERM; {sys.executable} {PROBE} hold; true"]
    job_id = submit("", "--runs", "2", command=wrapper).stdout.strip()
    pids = [record["pid"] for record in seen(2)]
    psutil.Process(pids[0]).parent().parent().send_signal(signal.SIGKILL)
    assert slurm.wait(job_id) == "FAILED"
    eventually(lambda: not any(map(alive, pids)), timeout=30)


def test_a_purge_while_the_job_waits_only_switches_the_runtime_off(slurm):
    job_id = submit("sbatch: {hold: true}", command=["python", "-I", PROBE]).stdout.strip()
    next(Path("hpcfit-jobs/lib").rglob("pinning.py")).unlink()
    slurm("scontrol", "release", job_id)
    assert (slurm.wait(job_id), len(seen())) == ("COMPLETED", 1)
    assert text_of(f"job-{job_id}.out").count("hpcfit: ") == 1


def test_variables_of_a_task_expand_in_that_task(slurm):
    job = f"command: {PROBE} $RANK ${{SLURM_NODEID:-9}} $FROM_SETUP\nsetup: FROM_SETUP=x\nnodes: 2"
    submit(job, "--launcher", "srun", "--gpus-per-node", "1", "--wait", command=())
    assert [record["argv"] for record in seen()] == [["0", "0", "x"], ["1", "1", "x"]]


EXTENDING = """
{% block task %}
    export FROM_SITE=$SLURM_PROCID
{{ super() | replace("exec ", "exec nice -n 0 ") }}
{% endblock %}
{% block launch %}
{{ super() }}echo "the step gave $status"
{% endblock %}
{% block teardown %}
((status == 7)) && status=0
{% endblock %}
"""


def test_a_sites_own_template_runs(slurm):
    write("site/job.sh.j2", '{% extends "base.sh.j2" %}' + EXTENDING)
    options = ["--launcher", "srun", "--gpus-per-node", "1", "--templates", "site", "--wait"]
    done = submit("", *options, command=[PROBE, "a b", "fail=0"])
    assert (seen()[0]["argv"][0], seen()[0]["env"]["FROM_SITE"]) == ("a b", "0")
    assert "rank 0: host" in done.stderr and "the step gave 7" in done.stderr
    assert state(done.stdout.strip()) == "COMPLETED"


def test_a_script_carried_alone_still_gives_an_installed_hpcfit_its_workers(slurm):
    code = "import hpcfit; print('workers', hpcfit.loader_kwargs()['num_workers'])"
    hpcfit("script", lab_node(), *ONE, "--workers", 5, "-o", "job.sh", "--", write("t.py", code))
    shutil.rmtree("hpcfit-jobs")
    job_id = subprocess.check_output(["sbatch", "--parsable", "job.sh"], text=True).strip()
    assert slurm.wait(job_id) == "COMPLETED"
    assert "workers 5" in text_of(f"t-{job_id}.out")
