"""The trial job's shape, the timing of stages, and the notes on a measurement."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

from hpcfit import Job, Node, plan
from hpcfit.records.plan import TuneConfig
from hpcfit.records.tuning import (
    BatchProfile,
    Measurement,
    StageTime,
    StepTime,
    TrialResult,
    TunedLoader,
)
from hpcfit.runtime.tuning.stages import time_stages
from hpcfit.tune import choice
from hpcfit.tune.trial_job import trial_plan

NODE = Node(cores=48, memory="500G", gpus=4)


def test_a_training_is_measured_on_one_node_with_all_its_ranks():
    job = Job(command="t.py", nodes=8, time="2d", requeue=True, workers=4)
    trial = trial_plan(plan(NODE, job), 60)
    assert (trial.nodes, trial.processes_per_node, trial.cores_per_process) == (1, 4, 12)
    assert trial.env["OPENBLAS_NUM_THREADS"] == "1"
    assert trial.time_seconds < 900
    assert "signal" not in trial.request.directives


def test_packed_runs_are_measured_by_the_first_on_its_share():
    trial = trial_plan(plan(NODE, Job(command="t.py {lr}", runs=[{"lr": n} for n in range(5)])), 60)
    assert (trial.gpus_per_node, trial.processes_per_node, trial.cores_per_process) == (1, 1, 9)
    assert trial.resumed_runs == (0,)


@pytest.mark.torch
@pytest.mark.parametrize(("blocks", "workers"), [(0, 32), (3, 4)])
def test_dev_shm_limits_the_workers_only_if_it_has_a_size(blocks, workers, monkeypatch):
    from hpcfit.runtime.tuning.measure import _limits

    space = SimpleNamespace(f_blocks=blocks, f_bavail=blocks, f_frsize=4096)
    monkeypatch.setattr(os, "statvfs", lambda path: space)
    config, profile = TuneConfig(60, 1 << 40, None), BatchProfile(1, 1, 0, 1024, 0, 0, ())
    assert min(_limits(config, profile, None, ranks=1, prefetch=2).values()) == workers


def test_stages_are_found_behind_wrappers_and_keep_their_types():
    class Crop:
        def __call__(self, sample):
            return {"image": sample["image"][:5]}

    class Compose:
        def __init__(self, *transforms):
            self.transforms = transforms

        def __call__(self, sample):
            for transform in self.transforms:
                sample = transform(sample)
            return sample

    def double(sample):
        return {"image": sample["image"] * 2}

    pipeline = Compose(double, Compose(Crop()), dict.copy)
    stages = time_stages(SimpleNamespace(dataset=SimpleNamespace(transform=pipeline, ids=[1, 2])))
    assert pipeline({"image": np.ones((10, 10))})["image"].sum() == 100
    Crop()({"image": np.ones(7)})  # Not the pipeline's.
    assert [(stage.name, stage.size_in, stage.size_out) for stage in stages] == [
        ("double", 100, 100),
        ("Crop", 100, 50),
        ("copy", 50, 50),
    ]
    assert isinstance(pipeline.transforms[1].transforms[0], Crop)


def outcome(source="command", own=3, chosen=(6, 2), stages=(), for_node=True, **job):
    trial = TrialResult(*chosen, period=1, wait=0, fed=True)
    timed = tuple(StageTime(name, 0, *figures) for name, *figures in stages)
    record = Measurement(
        cores=12,
        on_gpu=True,
        step=StepTime(1, 1, warm=True, learned=True),
        loader=TunedLoader(own, 2, source, batch_size=8, samples=80, shares_steps=False),
        profile=BatchProfile(1, 1, 0, 0, 0, 0, timed),
        waits_on_io=False,
        limit=None,
        reread=False,
        failures=(),
        trials=(trial,),
        chosen=trial,
    )
    fit = plan(NODE, Job(command="t.py", **job))
    result = choice.result(record, fit, choice.job_keys(record, fit, for_node=for_node))
    of_the_plan = ("enough-cores", "preload-useless")
    return result | {"notes": [note for note in result["notes"] if note["code"] not in of_the_plan]}


@pytest.mark.parametrize(
    ("case", "codes"),
    [
        ({}, []),
        ({"source": "loader_kwargs", "chosen": (6, 4)}, []),
        ({"source": "script", "own": 6}, []),
        ({"source": "script", "own": 2}, ["override-workers"]),
        ({"source": "script", "own": 3}, ["override-workers"]),
        ({"source": "script", "own": 0}, ["workers-do-not-arrive"]),
        (
            {"source": "script", "own": 8, "chosen": (0, 2)},
            ["workers-do-not-arrive", "too-few-workers"],
        ),
        ({"chosen": (6, 4)}, ["prefetch-does-not-arrive"]),
    ],
)
def test_a_choice_that_would_not_reach_the_loader(case, codes):
    result = outcome(**case)
    assert [note["code"] for note in result["notes"]] == codes
    assert result["override_workers"] == (codes == ["override-workers"])


def test_workers_that_wait_on_io_do_not_unpack_the_runs():
    result = outcome(chosen=(24, 2), runs=8)
    tuned = Job(runs=8, **{key: result[key] for key in ("workers", "cores_per_process")})
    assert plan(NODE, tuned).processes_per_node == plan(NODE, Job(runs=8)).processes_per_node == 8


def test_the_cores_of_the_machine_at_hand_do_not_go_into_the_job_file():
    result = outcome(chosen=(24, 2), runs=8, for_node=False)
    assert "cores_per_process" not in result
    assert "--cores-per-process 6" in result["notes"][0]["message"]


def test_only_costly_stages_before_the_shrinking_are_pointed_out():
    stages = [
        ("Decode", 0.2, 0, 900),
        ("Jitter", 0.3, 900, 900),
        ("Flip", 0.01, 900, 900),
        ("Resize", 0.2, 900, 100),
        ("Noise", 0.2, 100, 100),
    ]
    (note,) = outcome(stages=stages)["notes"]
    assert note["message"].startswith("Jitter takes 300 ms per batch, and runs before Resize")
