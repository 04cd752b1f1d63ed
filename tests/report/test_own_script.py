"""The report of a script that has `hpcfit env` names only what such a script can do."""

import re

import pytest
from env.scripts import shell
from report.made_jobs import MadeJob, loader, report_json, report_text, write_record
from support import eventually, write

from hpcfit.records.plan import PLAN, OwnScript

NOT_ITS_OWN = re.compile(r"\{\w+\}|`memory`|`setup`|--launcher|--python|hpcfit run|With --requeue")
IGNORED_KEYS = re.compile(r"\b(memory|sbatch|cores_per_process|processes_per_gpu):")
TRAINING = """
import sys, time, torch
for _ in torch.utils.data.DataLoader(range(8)):
    time.sleep(0.01)
assert sys.argv[1] == "sound", "no such option"
"""


def own_job(**keys):
    job = MadeJob(**keys)
    plan = PLAN.read(job.folder / "plan.json")
    PLAN.write(
        job.folder / "plan.json", plan._replace(own_script=OwnScript((), 1, 2), node_gpus=None)
    )
    return job


def sentences(job):
    found = job.report()
    text = " ".join([*found["advice"], *found["notes"].values()])
    assert not NOT_ITS_OWN.search(text) and not IGNORED_KEYS.search(found["job_yaml"])
    return text


@pytest.mark.parametrize(
    ("steps", "node", "remedies"),
    [
        ({}, {"gpus": [(0.3, 0.2)]}, ["--mem=33G", "--cpus-per-task to 4 ", "room for another"]),
        (
            {"wait": 0.8, "blocked": 0.95, "workers": 0, "workers_source": "script"},
            {},
            ["from $HPCFIT_WORKERS", "with --data", "from $HPCFIT_DATA"],
        ),
        ({"wait": 0.5, "workers": 12}, {"used": 6, "others": 6}, ["has its cores to itself"]),
        ({}, {"oom_kills": 1}, ["Raise `--mem`"]),
    ],
)
def test_advice_is_in_the_scripts_terms(steps, node, remedies):
    text = sentences(own_job().rank(loader(**steps)).node(**node))
    assert [each for each in remedies if each not in text] == [], text


@pytest.mark.parametrize(
    "error",
    [
        "ModuleNotFoundError: No module named x",
        "OSError: Address already in use",
        "FileNotFoundError: x",
        "RuntimeError: uncorrectable ECC error",
    ],
)
def test_so_is_the_fix_for_a_failure(error):
    job = own_job(exit_code=1)
    write(job.folder / "log", error)
    assert sentences(job) and job.report()["error"] == error


def test_and_for_preemption():
    job = own_job()
    write_record(job.folder / "status.json", {"exit_code": 143, "ended_by_slurm": "PREEMPTED"})
    assert "hpcfit submit --requeue" in sentences(job)


def test_it_says_how_the_lines_reach_the_script():
    job = own_job().rank(loader(0.8, workers=1)).node()
    assert 'In job.yaml, for eval "$(hpcfit env job.yaml)"' in report_text(job.folder)


@pytest.mark.torch
@pytest.mark.parametrize("last", ["crash", "sound"])
def test_a_crash_is_reported_although_the_script_goes_on(last):
    write("train.py", TRAINING)
    first = "sound" if last == "crash" else "crash"
    shell(f'eval "$(hpcfit env)"\npython train.py {first}\npython train.py {last}\necho done\n')
    eventually(lambda: report_json()["state"] == "ENDED")
    found = report_json()
    if last == "crash":
        assert found["error"].startswith("AssertionError: no such option (rank 0 on ")
        assert not found["advice"] and "python-crashed" not in found["notes"]
    else:
        assert found["error"] is None
        assert "after AssertionError: no such option (" in found["notes"]["python-crashed"]
