"""Grids of runs, and Hydra's sweeps."""

import pytest

import hpcfit
from hpcfit import InputError, Job, Node
from hpcfit.model.words import spelling

NODE = Node(cores=48, memory="500G", gpus=4)


def test_a_grid_gives_every_combination():
    job = Job(runs={"lr": [0.1, "1e-3"], "model": "vit", "seed": range(2)})
    assert [tuple(run.values()) for run in job.runs] == [
        ("0.1", "vit", "0"),
        ("0.1", "vit", "1"),
        ("1e-3", "vit", "0"),
        ("1e-3", "vit", "1"),
    ]


@pytest.mark.parametrize(
    ("grid", "said"),
    [
        ({}, "empty"),
        ({"lr": []}, "empty"),
        ({"lr": "0.1, 0.01"}, "in brackets"),
        ({"lr": None}, "in brackets"),
        ({"lr": [1, 1]}, "twice"),
        ({"index": [1]}, "cannot name"),
        ({name: range(100) for name in "abcdefgh"}, "at most 1,000,000"),
    ],
)
def test_a_bad_grid_is_refused(grid, said):
    with pytest.raises(ValueError, match=said):
        Job(runs=grid)


def planned(*words, **keys):
    return hpcfit.plan(NODE, Job(command=["train.py", *words], **keys))


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("a=1,2", ["1", "2"]),
        ("a=[1,2],[3,4]", ["[1,2]", "[3,4]"]),
        ("a='x,y', z", ["'x,y'", "z"]),
        (r"a=x\,y,z", [r"x\,y", "z"]),
        ("a={x:1,y:2},null", ["{x:1,y:2}", "null"]),
        ("a=${oc.env:X,1},2", ["${oc.env:X,1}", "2"]),
        ("a=choice(p, q)", ["p", "q"]),
        ("a=range(3)", ["0", "1", "2"]),
        ("a=range(9,0,-4)", ["9", "5", "1"]),
    ],
)
def test_hydras_sweeps_become_runs(override, values):
    assert [run["a"] for run in planned("-m", override, "b=[1,2]").job.runs] == values


def test_each_run_gets_one_value_a_number_and_a_folder():
    plan = planned("+opt.lr=1,2", "data=a,b", "n=${data}", "w={workers}", "--multirun", "-cn", "x")
    assert list(plan.job.runs[1].items()) == [("opt_lr", "1"), ("data_", "b"), ("n", "${data}")]
    assert list(map(spelling, plan.invocation.command.words))[1:] == [
        *("+opt.lr={opt_lr}", "data={data_}", "n={n}", "w=11", "hydra.job.num={index}"),
        *("hydra.sweep.dir='{run_dir}'", "--multirun", "-cn", "x"),
    ]
    assert not [note for note in plan.notes if note.level == "warning"]
    named = planned("-m", "a=1,2", "hydra.sweep.dir='my runs'").invocation.command.words
    assert "hydra.sweep.dir='my runs/run-{index}'" in map(spelling, named)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("a=glob(*)", "cannot expand"),
        ("a=interval(0,1)", "cannot expand"),
        ("a=range(0,1,0.1)", "cannot expand"),
        ("a=range(0,9,0)", "cannot expand"),
        ("a=shuffle(1,2)", "cannot expand"),
        ("a=1,", "empty value"),
        ("a={data}/x,y", "a placeholder"),
        ("a=1,2 hydra/launcher=joblib", "cannot take the place"),
        ("hparams_search=optuna", "finds no sweep"),
        ("--config-name sweep", "finds no sweep"),
    ],
)
def test_a_sweep_that_cannot_be_expanded_is_refused_or_left_to_hydra(words, said):
    with pytest.raises(InputError, match=f"(?s){said}.*--launcher none"):
        planned("-m", *words.split())
    assert planned("-m", *words.split(), launcher="none", data="/x").job.runs is None


def test_runs_and_a_sweep_contradict_each_other():
    with pytest.raises(InputError, match="`runs`"):
        planned("-m", "a=1,2", runs=3)


@pytest.mark.parametrize("words", ["-m resnet a=1,2", "-m", "a=1,2", "-m --sizes=1,2"])
def test_another_programs_m_is_left_alone(words):
    assert planned(*words.split()).job.runs is None
