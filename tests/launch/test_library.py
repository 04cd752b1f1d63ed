"""The runtime beside the jobs."""

import json
import os
import shutil
import sys
import venv
from pathlib import Path

import pytest
from support import PROBE, ROOT, hpcfit, seen, write


def test_only_the_parts_that_jobs_use_are_copied():
    hpcfit("script", "tamia", "--", "train.py")
    [package] = Path("hpcfit-jobs/lib").glob("*/hpcfit")
    parts = {path.name for path in package.iterdir()} - {"__pycache__"}
    assert parts == {
        "__init__.py",
        "core",
        "records",
        "kernels",
        "node_memory",
        "caching",
        "runtime",
    }


@pytest.mark.parametrize("purged", ["*", "pinning.*", "task.sh"])
def test_a_library_that_a_purge_thinned_is_repaired(purged):
    arguments = "run", "--runs", 2, "--", PROBE, "{index}"
    hpcfit(*arguments)
    for path in Path("hpcfit-jobs/lib").rglob(purged):
        if path.is_file():
            path.unlink()
    assert "2 succeeded" in hpcfit(*arguments).stderr
    assert len(seen()) == 4


PLANNER = """
import hpcfit, sys
hpcfit.loader_kwargs()
try:
    hpcfit.Node.load("nowhere")
except hpcfit.InputError:
    print(hpcfit.plan(hpcfit.Node.load("tamia")).workers, sys.modules["hpcfit.api"].__file__)
"""


def test_a_training_can_still_use_all_of_hpcfit():
    assert hpcfit("run", "--", write("t.py", PLANNER)).stdout == f"11 {ROOT}/hpcfit/api.py\n"


def test_also_when_another_hpcfit_is_installed_in_its_environment():
    shutil.copytree(ROOT / "hpcfit", "newer/hpcfit")
    with open("newer/hpcfit/core/divide.py", "a") as file:
        file.write("\ndef default_workers(cores, gpu): return 7\n")
    write("job.yaml", f"env: {{PYTHONPATH: {os.path.abspath('newer')}}}")
    done = hpcfit("run", "job.yaml", "--", write("t.py", PLANNER))
    assert done.stdout == f"7 {os.path.abspath('newer')}/hpcfit/api.py\n"


def test_a_missing_part_is_an_ordinary_import_error():
    venv.create("bare")
    code = "import hpcfit.nothing"
    done = hpcfit("run", "--", "bare/bin/python", "-c", code, expect=1)
    assert "No module named 'hpcfit.nothing'" in done.stderr


@pytest.mark.torch
def test_a_job_inside_another_records_once():
    code = "from torch.utils.data import DataLoader\nfor _ in DataLoader(range(40)): pass"
    inner = [
        sys.executable,
        "-m",
        "hpcfit",
        "run",
        "--output-dir",
        "inner",
        "--",
        write("t.py", code),
    ]
    hpcfit("run", "--", *inner)
    assert json.loads(hpcfit("report", "--output-dir", "inner", "--json").stdout)["steps"] == 37
    assert [path.parts[0] for path in Path().glob("*/*/records/rank*")] == ["inner"]
