"""Independent runs on the real Slurm."""

import json
import re
from pathlib import Path

import pytest
from report.made_jobs import run_status
from support import PROBE, alive, eventually, hpcfit, lab_node, seen, text_of, write


def submit(*options, arguments=(), **keywords):
    return hpcfit("submit", lab_node(), *options, "--", PROBE, "{index}", *arguments, **keywords)


def variable(name):
    return [record["env"].get(name) for record in seen()]


@pytest.mark.every_slurm
def test_five_runs_on_four_gpus_one_failing_then_resumed(slurm):
    arguments = ["hold", "fail=2"]
    job_id = submit("--runs", "5", arguments=arguments).stdout.strip()
    seen(5)
    assert variable("CUDA_VISIBLE_DEVICES") == ["0", "1", "2", "3", "0"]
    assert (set(variable("SLURM_CPUS_PER_TASK")), set(variable("SLURM_NTASKS"))) == ({"9"}, {None})
    assert len(set(variable("MASTER_PORT"))) == 5
    assert "still in the queue" in submit("--runs", "5", "--resume", job_id, expect=2).stderr
    write("go", "")
    assert slurm.wait(job_id) == "FAILED"
    table = text_of(f"probe-{job_id}.out").split("4 succeeded, 1 failed\n")[1].splitlines()
    assert re.fullmatch(r" *2 +failed +- +2 .* exit status 7 2 is broken", table[3])
    assert text_of(f"hpcfit-jobs/{job_id}/runs/2.log") == "2 is broken\n"

    write("fixed", "")
    submit("--runs", "5", "--resume", job_id, "--wait", arguments=arguments)
    assert [record["me"] for record in seen()] == [0, 1, 2, 2, 3, 4]
    assert set(variable("HPCFIT_WORKERS")) == {"8"}
    assert seen()[3]["env"]["SLURM_GPUS_ON_NODE"] == "1"


def test_twelve_runs_through_five_slots(slurm):
    options = "--runs", "12", "--processes-per-node", "5"
    job_id = submit(*options, arguments=["hold"]).stdout.strip()
    seen(5)
    write("go2", "")
    assert [record["me"] for record in seen(6)] == [0, 1, 2, 3, 4, 5]
    assert variable("CUDA_VISIBLE_DEVICES")[5] == "2"
    write("go", "")
    assert slurm.wait(job_id) == "COMPLETED"
    runs = [json.loads(path.read_text()) for path in Path("hpcfit-jobs").glob("*/runs/*.json")]
    spans = [(run["started"], run["started"] + run["seconds"] - 0.002) for run in runs]
    assert max(sum(start <= now < end for start, end in spans) for now, _ in spans) == 5
    assert [record["me"] for record in seen()] == list(range(12))


def test_an_array_spreads_runs_over_nodes_and_stages_once_on_each(slurm):
    write("data/a", "staged")
    options = ["--runs", "10", "--nodes", "2", "--data", "data", "--wait"]
    done = submit(*options, arguments=["fail=7"], expect=1)
    assert variable("SLURM_ARRAY_TASK_ID") == ["0", "1"] * 5
    assert done.stderr.count("staged in") == len(set(variable("HPCFIT_DATA"))) == 2
    write("fixed", "")
    submit(*options, "--resume", done.stdout.strip())
    assert [record["me"] for record in seen()] == [*range(8), 7, 8, 9]


def test_another_jobs_statuses_under_the_same_id_count_for_nothing(slurm):
    write("job.yaml", "runs: 1\nsbatch: {hold: true}")
    job_id = submit("job.yaml").stdout.strip()
    stale = {"format_version": 1, **run_status(0, "succeeded", 0)}
    write(f"hpcfit-jobs/{job_id}/runs/0.json", json.dumps(stale))
    slurm("scontrol", "release", job_id)
    assert (slurm.wait(job_id), len(seen())) == ("COMPLETED", 1)


def test_cancelling_leaves_no_run_behind(slurm):
    job_id = submit("--runs", "12", arguments=["hold"]).stdout.strip()
    seen(8)
    slurm("scancel", job_id)
    assert slurm.wait(job_id) == "CANCELLED"
    eventually(lambda: not any(alive(record["pid"]) for record in seen()), timeout=20)
    assert len(seen()) == 8


@pytest.mark.torch
def test_lightning_does_not_take_a_run_for_a_rank(slurm):
    code = (
        "import lightning; trainer = lightning.Trainer(devices=1, logger=False);"
        "print(type(trainer._accelerator_connector.cluster_environment).__name__)"
    )
    done = hpcfit("submit", lab_node(), "--runs", "1", "--wait", "--", "python", "-c", code)
    assert "LightningEnvironment" in text_of(f"hpcfit-jobs/{done.stdout.strip()}/runs/0.log")


def test_a_job_that_has_not_started_is_not_resumed(slurm):
    job_id = submit("--runs", "2", "--sbatch", "hold=yes").stdout.strip()
    assert "still in the queue" in submit("--runs", "2", "--resume", job_id, expect=2).stderr
