"""Whole scripts, so that every change to one shows in a diff. Run this file to rewrite them."""

import os
import re
import tempfile
from pathlib import Path

import pytest

import hpcfit

pytestmark = pytest.mark.usefixtures("scripts_only")
GOLDEN = Path(__file__).resolve().parent / "golden"
DATA = {"path": "$SCRATCH/scans.tar", "size": "80G"}
JOBS = {
    "plain": {},
    "nodes": {"nodes": 2, "setup": ["module load python", "source .venv/bin/activate"]},
    "srun": {"nodes": 2, "launcher": "srun"},
    "runs": {"runs": 5, "command": "train.py --fold {index}"},
    "staging": {"data": DATA, "command": "train.py --data {data}"},
    "requeue": {"requeue": True},
    "restart": {"requeue": "restart", "resume_args": "--resume"},
    "lightning": {"requeue": "lightning"},
    "nnunet": {
        "runs": 5,
        "data": {"path": "/project/preprocessed/Dataset001_X", "size": "80G"},
        "requeue": True,
        "boost": True,
        "command": "nnUNetv2_train 1 3d_fullres {index}",
    },
    "container": {"container": "pytorch.sif"},
    "runs-staging-requeue": {
        "runs": 5,
        "data": DATA,
        "requeue": True,
        "command": "train.py --fold {index} --data {data}",
    },
}


def rendered(name):
    job = hpcfit.Job(**{"command": "train.py --num-workers {workers}", "time": "12h", **JOBS[name]})
    text = hpcfit.script(hpcfit.plan(hpcfit.Node.load("tamia"), job))
    return re.sub(r"\b[0-9a-f]{12}\b", "0123456789ab", text)  # It changes with hpcfit's code.


@pytest.mark.parametrize("name", JOBS)
def test_the_script_is_the_golden_one(name):
    wanted = (GOLDEN / f"{name}.sbatch").read_text()
    assert rendered(name) == wanted, "if this is meant, run python tests/render/test_golden.py"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for each in JOBS:
            (GOLDEN / f"{each}.sbatch").write_text(rendered(each))
