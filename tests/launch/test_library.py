"""The runtime beside the jobs."""

import json
import os
import shutil
import sys
import venv
from pathlib import Path

import pytest
from support import PROBE, ROOT, hpcfit, seen, write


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
before = hpcfit.loader_kwargs, dict(sys.modules)
try:
    hpcfit.Node.load("nowhere")
except hpcfit.InputError:
    fit = hpcfit.plan(hpcfit.Node.load("tamia"), hpcfit.Job(command="t.py"))
    print(fit.workers, "#SBATCH" in hpcfit.script(fit))
assert before[0] is hpcfit.loader_kwargs and before[1].items() <= sys.modules.items()
print(*{m.__file__.rpartition("/hpcfit/")[0] for n, m in sys.modules.items() if "hpcfit." in n})
"""


def test_a_training_has_all_of_its_jobs_hpcfit_whatever_else_is_installed():
    shutil.copytree(ROOT / "hpcfit", "newer/hpcfit")
    with open("newer/hpcfit/core/divide.py", "a") as file:
        file.write("\ndef default_workers(cores, gpu): return 7\n")
    write("job.yaml", f"env: {{PYTHONPATH: {os.path.abspath('newer')}}}")
    done = hpcfit("run", "job.yaml", "--", write("t.py", PLANNER))
    # The training's own call of `script` found the same copy, and so made no second one.
    [package] = Path("hpcfit-jobs/lib").absolute().glob("*/hpcfit")
    assert done.stdout == f"11 True\n{package.parent}\n"
    assert (package / "__init__.py").read_bytes() == (ROOT / "hpcfit/__init__.py").read_bytes()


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
