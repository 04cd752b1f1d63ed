"""Stored records, and the rule that their names stand in one place."""

import re
from typing import NamedTuple

import pytest
from report.made_jobs import MadeJob, loader, report_json, run_status, write_record
from support import ROOT, write

from hpcfit import InputError
from hpcfit.records import variables
from hpcfit.records.formats import Format

SOURCES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [*ROOT.glob("hpcfit/**/*.py"), *ROOT.glob("templates/*.sh.j2")]
}


class Earlier(NamedTuple):
    name: str


class Later(NamedTuple):
    name: str
    sizes: tuple[int, ...] = ()


def test_a_format_reads_its_older_versions_and_names_a_later_one():
    first, second = Format(Earlier, version=1), Format(Later, version=2)
    first.write("old.json", Earlier("a"))
    second.write("new.json", Later("b", (1, 2)))
    assert (second.read("old.json"), second.read("new.json")) == (("a", ()), ("b", (1, 2)))
    assert Format(Earlier, version=2).read("new.json") == ("b",)
    with pytest.raises(InputError, match="upgrade hpcfit"):
        first.read("new.json")


@pytest.mark.parametrize(
    "text", ["{}", "", "[]", "null", '{"format_version": "1"}', '{"format_version": 1}']
)
@pytest.mark.parametrize("name", ["records/rank-1.json", "runs/0.json", "status.json", "plan.json"])
def test_a_damaged_record_is_skipped_with_a_note(name, text):
    job = MadeJob(runs=2).rank(loader(), run=1)
    write(job.folder / "runs/0.json", "")
    write_record(job.folder / "runs/0.json", run_status(0, "succeeded", 0))
    write(job.folder / name, text)
    report = report_json()
    assert report["verdict"] == "fed"
    assert report["notes"]["damaged-records"] == f"Left out 1 damaged file, such as {name}."


@pytest.mark.parametrize(
    ("exit_code", "state"), [(0, "COMPLETED"), (1, "FAILED"), (None, "RUNNING")]
)
def test_what_a_training_prints_is_not_taken_for_the_jobs_state(exit_code, state):
    job = MadeJob(exit_code=exit_code)
    write(job.folder / "log", "*** JOB 7 ON n1 CANCELLED AT 12:00 DUE TO TIME LIMIT ***\n")
    assert report_json()["state"] == state


def test_every_private_variable_is_in_the_list_and_spelt_there_alone():
    listed = {value for value in vars(variables).values() if isinstance(value, str)}
    used = {name for text in SOURCES.values() for name in re.findall(r"\b_HPCFIT_\w*", text)}
    assert len(used) > 10 and used <= listed
    spelt = [name for name, text in SOURCES.items() if re.search(r'"_HPCFIT_\w*"', text)]
    assert spelt == ["hpcfit/records/variables.py"]


def test_torchs_private_names_are_in_its_adapters_alone():
    private = r"_BaseDataLoaderIter|data\._utils|_get_default_store|_new_shared"
    private += r"|\._(task_info|sampler_iter|workers|world)\b"
    found = {name for name, text in SOURCES.items() if re.search(private, text)}
    assert sorted(name for name in found if "/integrations/torch/" not in name) == [
        "hpcfit/core/process_group.py",
        "hpcfit/runtime/integrations/__init__.py",
    ]
