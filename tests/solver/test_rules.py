import pytest
from support import EXAMPLES

import hpcfit
from hpcfit import InputError, Job, Node
from hpcfit.model.plan import EarlierJob
from hpcfit.solver.solve import solve

G = 1024**3
EXAMPLE = Node.load(EXAMPLES / "node.yaml")


def plan(node=None, **job):
    base = EXAMPLE.model_dump(exclude={"job"}, exclude_unset=True)
    return hpcfit.plan(Node(**{**base, **(node or {})}), Job(**job))


def five(fit):
    return (
        fit.processes_per_gpu,
        fit.processes_per_node,
        fit.cores_per_process,
        fit.workers,
        fit.threads_per_worker,
    )


def codes(fit):
    return {note.code for note in fit.notes}


FLAT = {"numa": {}, "gpu_numa": []}
NO_GPUS = {"gpus": 0, **FLAT}


def test_the_example_is_48_4_4_3():
    fit = hpcfit.plan(EXAMPLE)
    assert five(fit) == (1, 4, 12, 4, 3)
    assert fit.env["OMP_NUM_THREADS"] == fit.env["OPENCV_FOR_THREADS_NUM"] == "3"
    assert (fit.env["nnUNet_n_proc_DA"], fit.env["TORCHINDUCTOR_COMPILE_THREADS"]) == ("4", "12")
    assert [place.cpus for place in fit.placement] == [
        tuple(range(start, start + 12)) for start in (0, 12, 24, 36)
    ]


@pytest.mark.parametrize(
    ("node", "job", "expected"),
    [
        ({}, {}, (1, 4, 12, 11, 1)),
        ({}, {"workers": 0}, (1, 4, 12, 0, 12)),
        ({}, {"threads_per_worker": 4}, (1, 4, 12, 3, 4)),
        ({}, {"gpus_per_node": 2}, (1, 2, 12, 11, 1)),
        ({}, {"cores_per_process": 3}, (1, 4, 3, 3, 1)),
        ({"site": {"whole_nodes": True}}, {"gpus_per_node": 1}, (1, 1, 48, 32, 1)),
        ({"cores": 50, "threads_per_core": 2, **FLAT}, {}, (1, 4, 12, 11, 1)),
        ({"memory": "32G"}, {"memory_per_worker": "1G"}, (1, 4, 12, 3, 4)),
        (NO_GPUS, {}, (1, 1, 48, 12, 1)),
        ({}, {"runs": 2}, (1, 2, 12, 11, 1)),
        ({}, {"runs": 5}, (2, 5, 9, 8, 1)),
        ({}, {"runs": 12}, (2, 8, 6, 5, 1)),
        ({}, {"runs": 12, "gpu_memory_per_run": "25G"}, (3, 12, 4, 3, 1)),
        ({}, {"runs": 12, "gpu_memory_per_run": "50G"}, (1, 4, 12, 11, 1)),
        ({}, {"runs": 12, "processes_per_node": 5}, (2, 5, 9, 8, 1)),
        ({}, {"runs": 100, "processes_per_gpu": 4}, (4, 16, 3, 3, 1)),
        ({}, {"runs": 10, "nodes": 2}, (2, 5, 9, 8, 1)),
        ({}, {"loader": "dali"}, (1, 4, 12, 0, 11)),
    ],
)
def test_the_five_quantities(node, job, expected):
    assert five(plan(node, **job)) == expected


@pytest.mark.parametrize(
    ("job", "limit", "at_once"),
    [
        ({"runs": 5}, "runs", 5),
        ({"runs": 99}, "gpu_memory_unknown", 8),
        ({"runs": 99, "gpu_memory_per_run": "20G"}, "gpu_memory", 16),
        ({"runs": 99, "gpu_memory_per_run": "1G"}, "cores", 24),
        ({"runs": 99, "memory_per_process": "70G"}, "memory", 6),
    ],
)
def test_the_limit_that_binds(job, limit, at_once):
    fit = plan(**job)
    assert (fit.packing.binding_limit, fit.processes_per_node) == (limit, at_once)


def test_five_runs_are_placed_next_to_their_gpus():
    fit = plan(runs=5)
    assert [place.gpu for place in fit.placement] == [0, 1, 2, 3, 0]
    local = [sum(cpu // 24 == place.gpu // 2 for cpu in place.cpus) for place in fit.placement]
    assert local == [8, 8, 9, 9, 8]
    assert any("0 and 4 share GPU 0" in note.message for note in fit.notes)


def test_without_gpus_the_trainer_gets_the_other_cores():
    fit = plan(NO_GPUS, env={"BLIS_NUM_THREADS": 7})
    assert fit.trainer_threads == 36
    assert (fit.env["MKL_NUM_THREADS"], fit.env["OPENBLAS_NUM_THREADS"]) == ("36", "1")
    assert fit.env["BLIS_NUM_THREADS"] == "7"
    assert fit.loader["pin_memory"] is False


def test_a_plan_without_gpus_says_how_to_get_the_cores_as_threads():
    assert "cpu-training" in codes(plan(NO_GPUS, command="prep.py"))
    assert "cpu-training" not in codes(plan(NO_GPUS, command="train.py -j {workers}"))
    fit = plan(NO_GPUS, command="prep.py", gpus_per_node=0)
    assert fit.env["OPENBLAS_NUM_THREADS"] == "48" and "cpu-training" not in codes(fit)


@pytest.mark.parametrize(
    ("job", "code"),
    [
        ({"workers": 48, "threads_per_worker": 48}, "oversubscribed"),
        ({"workers": 12, "memory": "20G"}, "memory-exceeded"),
        ({"gpus_per_node": 4, "processes_per_node": 2}, "idle-gpus"),
        ({"runs": 3, "command": "a.py"}, "identical-runs"),
        ({"runs": 8, "processes_per_gpu": 2, "gpu_memory_per_run": "50G"}, "gpu-memory-exceeded"),
        ({"env": {"OMP_PROC_BIND": "true"}}, "omp-binding"),
        ({"setup": "export OMP_NUM_THREADS=4"}, "setup-overridden"),
        ({"account": "$ACCOUNT"}, "variable-in-directive"),
        ({"command": "a.py\npython b.py"}, "shell-in-command"),
        ({"command": "a.py\npython b.py"}, "shell-in-command"),
        ({"command": "a.py --root ~/data"}, "literal-tilde"),
        ({"command": "a.py {num_workers}"}, "unknown-placeholder"),
        ({"data": {"path": "a.tar.xz", "size": "1G"}}, "archive-not-unpacked"),
    ],
)
def test_warnings(job, code):
    assert code in codes(plan(**job))
    assert not [note for note in plan(command="a.py").notes if note.level == "warning"]


@pytest.mark.parametrize(
    ("node", "job", "words"),
    [
        ({}, {"cores_per_process": 13}, "4 processes × 13 cores = 52; the node has 48"),
        ({}, {"processes_per_gpu": 2}, "NCCL"),
        ({}, {"processes_per_node": 5}, "5 ranks on 4 GPUs"),
        ({}, {"gpus_per_node": 8}, "it has 4"),
        ({}, {"memory": "600G"}, "a node has 500G"),
        ({}, {"runs": 2, "gpu_memory_per_run": "81G"}, "a GPU has 80G"),
        ({}, {"command": "a.py {data}"}, "--data"),
        ({}, {"requeue": "lightning", "launcher": "torchrun"}, "srun"),
        ({}, {"requeue": True, "time": "5m", "requeue_warning": "10m"}, "before the limit"),
        ({}, {"training": {"batch_size": 6, "global_batch": 100}}, "write 96 or 120"),
        ({"site": {"gpu_counts": [1, 4]}}, {"gpus_per_node": 2}, "ask for 1 or 4"),
        ({"site": {"max_time": "24h"}}, {"time": "25h"}, "above the site's 1-00:00:00"),
    ],
)
def test_what_cannot_run_shows_its_arithmetic(node, job, words):
    with pytest.raises(InputError) as caught:
        plan(node, **job)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("size", "site", "job", "mode", "reason"),
    [
        ("200G", {}, {}, "ram", "fits"),
        ("300G", {"scratch": "/local"}, {}, "disk", "/dev/shm holds 250G"),
        ("200G", {"scratch": "/local"}, {"gpus_per_node": 1}, "disk", "the job has 112G"),
        ("300G", {"scratch": "/local", "scratch_size": "100G"}, {}, "off", "scratch holds 100G"),
        ("300G", {}, {}, "off", "site.scratch"),
        ("200G", {}, {"cache_size": "100G"}, "off", "100G cache"),
        (None, {"scratch": "/local"}, {}, "disk", "unknown"),
    ],
)
def test_auto_preload(size, site, job, mode, reason):
    fit = plan({"site": site}, data={"path": "/far/away", "size": size}, **job)
    assert fit.preload.mode == mode
    assert reason in fit.preload.reason
    assert fit.memory.needs_bytes["data"] == (200 * G if mode == "ram" else 0)


@pytest.mark.parametrize(("size", "gpus"), [("1G", 1), ("150G", 2)])
@pytest.mark.parametrize("preload", ["auto", "ram"])
def test_a_resumed_run_keeps_its_workers_and_its_data_in_ram(size, gpus, preload):
    job = Job(runs=5, data={"path": "a.tar", "size": size, "preload": preload})
    fit = solve(EXAMPLE, job, EarlierJob((3,)))
    assert (fit.gpus_per_node, fit.workers, fit.preload.mode) == (gpus, 8, "ram")


def test_ram_that_cannot_fit_is_an_error():
    with pytest.raises(InputError, match=r"300G data = 306G, and /dev/shm holds 250G"):
        plan(data={"path": "/far/away", "size": "300G", "preload": "ram"})


def test_time_and_batch_arithmetic():
    training = {"samples": "254,976", "batch_size": 6, "epochs": 20, "step_time": "39.51s"}
    fit = plan(gpus_per_node=1, time="24h", training={**training, "global_batch": 48})
    assert (fit.training.steps_per_epoch, fit.training.accumulation_steps) == (42496, 8)
    assert round(fit.training.epoch_seconds / 86400, 1) == 19.4
    assert int(fit.training.total_seconds / 86400) == 388
    assert "exceeds-time-limit" in codes(fit)
    assert plan(nodes=2, training=training).training.steps_per_epoch == 5312


def test_a_plain_plan_has_no_general_advice():
    assert not {"mixed-precision", "avx512"} & set(
        codes(plan({"gpu_model": "h100", "avx512": True}))
    )


def test_hang_keys_need_the_monitor_and_make_the_job_requeueable():
    assert "hangs-unwatched" in codes(plan(monitor=False, on_hang="stop"))
    assert plan(on_hang="requeue").request.directives["requeue"] is True
    assert "requeue" not in plan(on_hang="stop").request.directives
