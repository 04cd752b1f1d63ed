"""Whole scripts: those in many people's styles, and those that hpcfit writes."""

import re
from pathlib import Path

import pytest
from check.linting import findings

import hpcfit
from hpcfit.model.node import preset_files

pytestmark = pytest.mark.usefixtures("scripts_only")
SCRIPTS = (Path(__file__).parent / "scripts.txt").read_text().split("\n=====\n")
COMMAND = "train.py --num-workers {workers}"


def found(source, node=None):
    return [(finding.line, finding.code) for finding in findings(source, node)]


@pytest.mark.parametrize("source", SCRIPTS, ids=range(len(SCRIPTS)))
def test_written_by_hand(source):
    Path("logs").mkdir()
    assert found(source) == sorted(
        (line + int(label[1] or 0), label[2])
        for line, row in enumerate(source.split("\n"), 1)
        for label in re.finditer(r"# expect(?: \+(\d))?: (\S+)", row)
    )


def rendered(node, **keys):
    return hpcfit.script(hpcfit.plan(node, hpcfit.Job(**{"command": COMMAND, **keys})))


@pytest.mark.parametrize("launcher", ["torchrun", "srun", "none"])
@pytest.mark.parametrize("preset", preset_files())
def test_what_hpcfit_writes_is_silent(preset, launcher):
    node = hpcfit.Node.load(preset)
    shapes = [
        {"nodes": 2},
        {"gpus_per_node": min(node.site.gpu_counts or [1])},
        {"requeue": True, "data": {"path": "/data/scans.tar", "size": "8G"}},
    ]
    if launcher == "none":
        shapes[0] = {"runs": 5, "command": f"{COMMAND} --fold {{index}}"}
    # The presets take the other shapes in turn.
    for keys in ({}, shapes[list(preset_files()).index(preset) % len(shapes)]):
        source = rendered(node, launcher=launcher, **keys)
        assert found(source) == found(source, node) == [], source


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("--num-workers 11", "--num-workers 48", "workers-exceed-cpus"),
        ("OMP_NUM_THREADS=1", "OMP_NUM_THREADS=48", "thread-oversubscription"),
        ("--node-rank={task:SLURM_NODEID}", "--node-rank=0", "constant-node-rank"),
    ],
)
def test_that_silence_is_earned(old, new, code):
    source = rendered(hpcfit.Node.load("tamia"), nodes=2)
    assert [each for _, each in found(source.replace(old, new))] == [code]
