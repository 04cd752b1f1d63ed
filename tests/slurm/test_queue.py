"""Jobs that have to wait, jobs that could never start, and what is said of each."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from private_slurm import PLAIN
from support import PROBE, eventually, hpcfit, lab_node, seen, text_of, write

from hpcfit import Job, Node, plan
from hpcfit import submit as submit_plan


def submit(*options, job="", command=(PROBE,), **keywords):
    files = lab_node(), write("job.yaml", f"name: job\nlauncher: none\n{job}")
    return hpcfit("submit", *files, *options, "--", *command, **keywords)


def state(job_id):
    return json.loads(hpcfit("report", job_id, "--json").stdout)["state"]


def drain(slurm, node):
    slurm("scontrol", "update", f"node={node}", "state=drain", "reason=repair")


@pytest.mark.every_slurm
def test_a_job_that_needs_a_drained_node_waits_for_it(slurm):
    drain(slurm, "gpu2")
    try:
        done = submit("--nodes", "2")
        assert re.search("is pending: nodes that it needs are down, drained", done.stderr)
        write("large.yaml", "cores: 99\nmemory: 100G\n")
        refused = hpcfit("submit", "large.yaml", "--", PROBE, expect=2)
        assert "could never start" in refused.stderr
        assert slurm("squeue", "-h", "-o", "%i") == done.stdout.strip()
    finally:
        slurm("scontrol", "update", "node=gpu2", "state=resume")
    assert slurm.wait(done.stdout.strip()) == "COMPLETED"


@pytest.mark.every_slurm
def test_a_job_above_its_partitions_time_is_taken_back_unless_the_trial_is_off(slurm):
    refused = submit("--time", "3d", expect=2)
    assert re.search(r"(?s)could never start.*time.*partition.*--no-trial", refused.stderr)
    assert (refused.stdout, slurm("squeue", "-h")) == ("", "")
    assert sorted(os.listdir("hpcfit-jobs")) == [".gitignore", "lib"]
    job_id = submit("--time", "3d", "--no-trial").stdout.strip()
    eventually(lambda: "so it cannot start" in " ".join(hpcfit("report").stdout.split()))
    slurm("scancel", job_id)
    assert state(job_id) == "CANCELLED"


def test_a_job_that_fits_one_of_its_partitions_is_left_to_wait(slurm):
    slurm.add_partition("short", "MaxTime=10")
    slurm("sbatch", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=sleep 600")
    job_id = submit("--time", "1h", "--partition", "short,gpu").stdout.strip()
    assert slurm.state(job_id) == "PENDING"


@pytest.fixture
def small_qos(current_slurm):
    def make(*limits):
        current_slurm("sacctmgr", "-i", "add", "qos", "small", *limits)
        current_slurm("sacctmgr", "-i", "modify", "user", "root", "set", "qos+=small")
        current_slurm.after_test("sacctmgr", "-i", "delete", "qos", "small")
        trial = "sbatch", "--test-only", "--qos=small", "--time=1", "--wrap=true"
        eventually(lambda: subprocess.run(trial, capture_output=True).returncode == 0)

    return make


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        (["MaxWall=10"], "more time than its QOS allows one job"),
        (["MaxTRESPerJob=gres/gpu=2"], "more GPUs than its QOS allows one job"),
        (["MaxWall=10", "Flags=DenyOnLimit"], "more time than its QOS allows one job"),
    ],
)
def test_a_job_above_a_qos_limit_is_refused_in_plain_words(current_slurm, small_qos, limits, words):
    small_qos(*limits)
    assert words in submit("--qos", "small", "--time", "1h", expect=2).stderr
    assert current_slurm("squeue", "-h") == ""


def test_a_job_that_waits_for_the_users_others_is_not_refused(current_slurm, small_qos):
    small_qos("MaxTRESPerUser=gres/gpu=4")
    submit("--qos", "small", command=[PROBE, "hold"])
    seen(1)
    done = submit("--qos", "small")
    assert "together with your running jobs, it is above the GPUs" in done.stderr
    write("go", "")
    assert current_slurm.wait(done.stdout.strip()) == "COMPLETED"


@pytest.mark.every_slurm
def test_wait_gives_the_reason_and_the_expected_start(slurm):
    busy = "--nodes=2", "--exclusive", "--time=60", "--output=/dev/null", "--wrap=sleep 600"
    other = slurm("sbatch", "--parsable", *busy)
    eventually(lambda: slurm.state(other) == "RUNNING")
    options = [lab_node(), "--launcher", "none", "--wait", "--", PROBE]
    with open("said", "w") as said:
        waiting = subprocess.Popen(
            [sys.executable, "-m", "hpcfit", "submit", *options], stderr=said
        )
    wanted = (
        r"is pending: .* in use \(Resources\); Slurm expects it to start at .*, in (5\d|60|1 h)"
    )
    try:
        eventually(lambda: re.search(wanted, text_of("said")))
    finally:
        slurm("scancel", other)
        assert waiting.wait(90) == 0


@pytest.mark.every_slurm
def test_the_report_asks_slurm_what_the_folder_cannot_know(slurm):
    job_id = submit(command=[PROBE, "hold"]).stdout.strip()
    seen(1)
    assert state(job_id) == "RUNNING"
    slurm("scontrol", "requeue", job_id)
    eventually(lambda: slurm.state(job_id) == "PENDING")
    assert state(job_id) == "PENDING"
    slurm("scancel", job_id)
    assert state(job_id) == "CANCELLED"


def test_another_clusters_job_of_the_same_id_is_not_taken_for_this_one(slurm):
    job_id = submit("--wait", command=[PROBE, "fail=0"], expect=1).stdout.strip()
    other = slurm("sbatch", "--parsable", "--hold", "--wrap=true")
    os.rename(f"hpcfit-jobs/{job_id}", f"hpcfit-jobs/{other}")
    assert state(other) == "FAILED"


@pytest.mark.parametrize("data", ["", "data: data"])
def test_after_a_kill_wait_gives_the_diagnosis_and_the_log_no_internals(slurm, data):
    write("data/a", "")
    code = f"import os; os.kill(os.getpid(), {signal.SIGKILL:d})"
    done = submit("--wait", job=data, command=["python", "-c", code], expect=1)
    assert "often for lack of memory" in done.stderr.splitlines()[-1]
    log = text_of(f"job-{done.stdout.strip()}.out")
    assert not re.search(r"task\.sh|line \d+|trap|\"\$@\"", log)


def test_in_a_federation_a_revoked_copy_is_not_the_jobs_end(start_slurm):
    home = start_slurm(nodes={"gpu1": PLAIN})
    away = start_slurm(nodes={"gpu2": PLAIN}, beside=home)
    home("sacctmgr", "-i", "add", "federation", "both", "clusters=tests,other")
    eventually(lambda: all("Sibling" in each("scontrol", "show", "fed") for each in (home, away)))
    # The job goes to the cluster that was started last, and can only run on the other.
    drain(away, "gpu2")
    try:
        job = Job(command=[str(PROBE), "hold"], launcher="none")
        job = submit_plan(plan(Node.load(lab_node()), job))
        assert seen(1)[0]["env"]["SLURM_CLUSTER_NAME"] == "tests"
        eventually(lambda: "REVOKED" in away("squeue", "--all", "-h", "-t", "all", "-o", "%T"))
        assert (job.done(force_check=True), job.state) == (False, "RUNNING")
        assert state(job.job_id) == "RUNNING"
        Path("go").touch()
        assert job.result() is None
    finally:
        away("scontrol", "update", "node=gpu2", "state=resume")
