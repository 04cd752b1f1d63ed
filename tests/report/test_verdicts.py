"""Verdicts, advice and notes, from constructed records."""

import pytest
from report.made_jobs import START, MadeJob, group, loader, run_status, write_record

from hpcfit.core.units import GIB, MIB

POOLS = [group(12, OPENBLAS_NUM_THREADS=None, OMP_NUM_THREADS=12, OPENCV_FOR_THREADS_NUM=1)]


@pytest.mark.parametrize(
    ("steps", "node", "verdict"),
    [
        ({"wait": 0.09}, {}, "fed"),
        ({"wait": 0.11}, {}, "input-cpu"),
        ({"wait": 0.5, "blocked": 0.9}, {}, "input-io"),
        ({"wait": 0.5, "blocked": 0.9}, None, "input-io"),
        ({"wait": 0.5, "blocked": 0.6, "workers": 30}, {"used": 11.5}, "input-cpu"),
        ({"wait": 0.5, "blocked": 0.6}, {"used": 11.5, "cpus": 24, "cores": 12}, "input-cpu"),
        ({"wait": 0.5, "step": 40}, {}, "too-short"),
        ({"wait": 0.0, "step": 0.001, "seconds": 0.5}, {}, "too-short"),
        ({"wait": 0.0, "step": 10, "workers": 32}, {}, "too-short"),
        ({"wait": 0.9}, {"used": 12, "queued": 120, "crowd": POOLS}, "oversubscribed"),
        ({"wait": 0.9, "step": 99}, {"used": 12, "queued": 120, "crowd": POOLS}, "oversubscribed"),
        ({"wait": 0.8}, {"used": 12, "queued": 86, "crowd": [group(1, 98)]}, "oversubscribed"),
        ({"wait": 0.5}, {"used": 12, "queued": 12, "crowd": [group(1, 24)]}, "input-cpu"),
        ({"wait": 0.5}, {"used": 12, "queued": 1, "crowd": [group(3, 4)]}, "input-cpu"),
        ({"wait": 0.6}, {"gpus": [(0.97, 0.8)]}, "fed"),
        ({"wait": 0.6}, {"gpus": [(0.5, 0.8)]}, "input-cpu"),
        ({"wait": 0.6}, {"gpus": [(0.97, 0.8, "shared")]}, "input-cpu"),
        ({"restart_seconds": 100}, {}, "fed"),
        ({"restart_seconds": 600}, {}, "input-cpu"),
        (None, {"gpus": [(0.97, 0.8)]}, "fed"),
        (None, {"gpus": [(0.2, 0.8)], "used": 11.8}, "input-cpu"),
        (None, {"gpus": [(0.2, 0.8)], "on_disk": 6}, "input-io"),
        (None, {"gpus": [(0.2, 0.8)], "on_disk": 6, "seconds": 20}, None),
        (None, {"used": 12, "queued": 120, "crowd": POOLS}, "oversubscribed"),
        (None, {"used": 12}, None),
    ],
)
def test_verdict(steps, node, verdict):
    job = MadeJob()
    if steps is not None:
        job.rank(loader(**steps))
    if node is not None:
        job.node(**node)
    report = job.report()
    assert report["verdict"] == verdict
    assert ("no-dataloader" in report["notes"]) == (steps is None)
    assert report["advice"] or verdict in (None, "too-short")


def test_figures():
    report = MadeJob().rank(loader(0.25, step=0.2)).node(gpus=[(0.7, 0.8)]).report()
    figures = [report[key] for key in ("steps", "data_wait_share", "step_seconds", "gpu_load")]
    assert figures == [3000, 0.25, 0.2, 0.7]


def test_idle_cores_get_workers():
    job = MadeJob(workers=2).rank(loader(0.6, workers=2)).node()
    assert "override_workers" not in job.report()["job_yaml"]
    # Two workers deliver 40% of the need, so five would do, and a margin is added.
    assert (job.advised.workers, job.advised.threads_per_worker) == (7, 1)


@pytest.mark.parametrize(
    ("keys", "overridden"),
    [({"workers": 2}, True), ({"workers": 0}, False), ({"workers": 2, "iterable": True}, False)],
)
def test_hard_coded_workers(keys, overridden):
    job = MadeJob().rank(loader(0.6, **keys)).node()
    advice = job.report()["advice"][0]
    assert job.advised.job.override_workers == overridden
    assert ("{workers}" in advice) != overridden
    assert ("shard" in advice) == ("iterable" in keys)


def test_a_node_that_cannot_feed_its_gpu():
    report = MadeJob().rank(loader(0.75)).node(used=11.6).survey().report()
    assert report["job_yaml"] == "boost: true\n"
    assert "cannot feed this GPU" in report["advice"][1] and "44 cores" in report["advice"][1]
    assert "hpcfit tune" in report["advice"][2] and "DALI" in report["advice"][2]


def test_slow_storage_gets_more_workers_than_cores_and_a_preload():
    job = MadeJob().rank(loader(0.7, blocked=0.9)).node()
    assert "preload: auto" in job.report()["job_yaml"]
    assert job.advised.workers > 3 * job.advised.cores_per_process


def test_data_in_ram_is_not_preloaded_again():
    job = MadeJob(data={"path": "/data", "size": "1G"}).rank(loader(0.7, blocked=0.9)).node()
    assert "preload" not in job.report()["job_yaml"]


def test_only_the_loose_pools_are_limited():
    job = MadeJob().rank(loader(0.9)).node(12, 120, crowd=POOLS)
    assert job.report()["job_yaml"] == "env:\n  OPENBLAS_NUM_THREADS: 1\n"


def test_threads_that_the_script_sets_are_named():
    job = MadeJob().rank(loader(0.9)).node(12, 120, crowd=[group(12, OPENBLAS_NUM_THREADS=1)])
    assert "python train.py ignore" in job.report()["advice"][0]


def test_98_workers_become_one_a_core():
    job = MadeJob().rank(loader(0.8, workers=98)).node(12, 86, crowd=[group(1, 98)])
    job.report()
    assert (job.advised.workers, job.advised.job.override_workers) == (11, True)


def test_98_workers_are_cut_without_the_nodes_evidence_too():
    job = MadeJob().rank(loader(0.8, queued=0.9, workers=98))
    assert "workers: 11" in job.report()["job_yaml"]


def test_a_fed_job_gives_back_and_keeps_its_workers():
    job = MadeJob().rank(loader()).node(used=2, dev_shm=30 * GIB, gpus=[(0.4, 0.3)])
    report = job.report()
    assert (job.advised.cores_per_process, job.advised.workers) == (4, 11)
    assert 50 * GIB < job.advised.memory.available_bytes < 80 * GIB  # Staged data counts.
    assert "another run" in report["advice"][-1]


def test_nothing_is_given_back_on_a_whole_node():
    job = MadeJob(site={"whole_nodes": True}).rank(loader()).node(gpus=[(0.95, 0.8)])
    assert job.report()["advice"] == []


@pytest.mark.parametrize("gpus", [2, 4])
def test_a_neighbour_is_not_blamed_on_the_job(gpus):
    job = MadeJob(workers=40, gpus_per_node=gpus).rank(
        loader(0.5, blocked=0.05, queued=0.9, workers=40)
    )
    report = job.node(used=3, queued=37, others=9, crowd=[group(1, 40)]).report()
    assert report["verdict"] == "input-cpu"
    assert "neighbour" in report["notes"]
    assert report["job_yaml"] == "sbatch: {exclusive: true}\n" * (
        gpus == 4
    )  # Or it would get more.
    assert not any("cannot feed" in advice or "cheaper" in advice for advice in report["advice"])


def test_a_neighbour_does_not_hide_slow_storage():
    job = MadeJob().rank(loader(0.5, blocked=0.4, queued=0.55)).node(1, 8, others=11)
    assert job.report()["verdict"] == "input-io"


@pytest.mark.parametrize("slow", [{"wait": 0.5}, {"step": 0.2}, {"wait": 0.05, "step": 0.11}])
def test_straggler(slow):
    job = MadeJob(gpus_per_node=4)
    for rank in range(4):
        job.rank(loader(**slow) if rank == 2 else loader(0.01), rank=rank)
    # Ranks that wait for another in NCCL keep their GPUs at full load.
    report = job.node(cpus=48, gpus=[(1, 0.8), (1, 0.8), (0.5, 0.8), (1, 0.8)]).report()
    assert report["notes"].get("straggler", "").startswith("Rank 2 on n1") == (len(slow) == 1)
    assert report["verdict"] == ("input-cpu" if slow == {"wait": 0.5} else "fed")
    assert ("sets rank 2 apart" in report["advice"][0]) == (slow == {"wait": 0.5})
    assert "cannot feed" not in str(report["advice"])


@pytest.mark.parametrize(
    "validation",
    [
        {"sequential": True, "seconds": 900},
        {"no_grad_steps": 9000, "seconds": 900},
        {"seconds": 200},
    ],
)
def test_validation_is_told_from_training(validation):
    report = MadeJob().rank(loader(0.9, **validation), loader(0.02)).node().report()
    assert (report["verdict"], report["data_wait_share"]) == ("fed", 0.02)
    assert "other-loader" in report["notes"]


def test_of_zipped_loaders_the_slow_one_is_judged():
    quick, slow = loader(0.5, own_wait_seconds=1), loader(0.5, 0.9, own_wait_seconds=299)
    assert MadeJob().rank(quick, slow).node().report()["verdict"] == "input-io"


def test_the_latest_attempt_that_can_be_judged_counts():
    job = MadeJob().rank(loader(0.9)).rank(loader(0.5), attempt=1)
    assert job.rank(loader(seconds=0.5), attempt=2).report()["data_wait_share"] == 0.5


def test_packed_runs_get_the_usual_verdict():
    job = MadeJob(runs=5).node(gpus=[(0.5, 0.3)])
    for run, wait in enumerate([0.01, 0.02, 0.9, 0.03, 0.5]):
        job.rank(loader(wait, workers=5), run=run)
    report = job.report()
    assert (report["verdict"], report["data_wait_share"]) == ("fed", 0.02)
    assert "3 fed, 2 input-cpu" in report["notes"]["runs-differ"]
    assert "straggler" not in report["notes"]
    assert job.advised.processes_per_gpu == 3


def growth(first, last):
    return {"worker_growth": {"from_bytes": first * MIB, "to_bytes": last * MIB, "seconds": 500}}


@pytest.mark.parametrize(
    ("steps", "node", "codes"),
    [
        ({}, {"gpus": [(0.95, 0.8)]}, set()),
        ({}, {"gpus": [(0.89, 0.69)]}, {"gpu-load", "gpu-memory-low"}),
        ({"wait": 0.4}, {"gpus": [(0.95, 0.91)]}, {"wait-hidden", "gpu-memory-high"}),
        ({}, {"gpus": [(0.5, 0.99, "shared")]}, {"gpu-shared"}),
        ({}, growth(300, 2000), {"worker-memory"}),
        ({}, growth(4000, 4300), set()),
        ({}, {"oom_kills": 1}, {"oom-kill"}),
        ({}, {"ended": False, "saved": START + 60, "seconds": 60}, {"monitor-missing"}),
        ({}, {"ended": False, "saved": START + 575}, set()),
        ({"restart_seconds": 100}, {}, {"epoch-start"}),
        ({"waiting_seconds": 900}, {}, {"stalled"}),
    ],
)
def test_notes(steps, node, codes):
    assert set(MadeJob().rank(loader(**steps)).node(**node).report()["notes"]) == codes


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.0.", "oom-kill"),
        ("slurmstepd: error: Detected 2 oom_kill events in StepId=7.batch.", "oom-kill"),
        ("srun: error: n1: task 0: Out Of Memory", "oom-kill"),
        ("RuntimeError: DataLoader worker (pid 5) is killed by signal: Bus error.", "bus-error"),
        ("RuntimeError: DataLoader worker (pid 5) is killed by signal: Killed.", "killed"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate", "gpu-out-of-memory"),
        ("epoch 3: the room was out of memory foam; bus errors: 0", None),
    ],
)
def test_failures_in_the_log(line, code):
    job = MadeJob(exit_code=1).rank(loader()).node()
    (job.folder / "log").write_bytes(b"\xff\n" + line.encode() + b"\nmore\n")
    report = job.report()
    assert list(report["notes"]) == ([code] if code else [])
    assert report["advice"] == ([report["notes"][code]] if code else [])
    assert code or report["error_detail"] == f"The end of {job.folder}/log may say more."


def test_a_failed_runs_log_is_read():
    job = MadeJob(runs=2, exit_code=1).rank(loader(), run=0).node()
    (job.folder / "runs").mkdir()
    write_record(job.folder / "runs/1.json", run_status(1, "failed", 1))
    (job.folder / "runs/1.log").write_text("worker (pid 5) is killed by signal: Bus error.")
    assert "run 1" in job.report()["notes"]["bus-error"]
