"""Finding jobs, damaged and large folders, and the page."""

import json
import os
import re
import tracemalloc
from html.parser import HTMLParser
from pathlib import Path

import pytest
from report.made_jobs import (
    MadeJob,
    group,
    loader,
    report_json,
    report_text,
    week_long_job,
    write_record,
)
from support import hpcfit, write

from hpcfit.core.errors import InputError
from hpcfit.records.folder import JobFolder
from hpcfit.records.status import SWEEP, Sweep
from hpcfit.records.timeline import MOST_POINTS, GrowingTimeline
from hpcfit.report import folder as folder_module


def test_the_latest_job_is_the_default():
    for age, name in enumerate(["local-20260101-120000-5", "9", "10"]):
        os.utime(MadeJob(name).folder / "plan.json", (1000 - age, 1000 - age))
    write("hpcfit-jobs/lib/abc/__main__.py", "")
    assert report_json()["job"] == "local-20260101-120000-5"
    Path("hpcfit-jobs").rename("elsewhere")
    for name in ("9", "9_3", "elsewhere/9/"):
        assert report_json(name, "--output-dir", "elsewhere")["job"] == "9"


@pytest.mark.parametrize("args", [(), ("8",), ("lib",), ("",)])
def test_no_such_job(args):
    write("hpcfit-jobs/lib/abc/__main__.py", "")
    assert "Fix: " in hpcfit("report", *args, expect=2).stderr


def test_an_unwritable_page():
    MadeJob()
    assert "cannot write" in hpcfit("report", "--html", "no/page.html", expect=2).stderr


def test_a_pending_job():
    write("hpcfit-jobs/5/job.sbatch", "")
    report = report_json("--html", "page.html")
    assert (report["state"], report["verdict"], report["notes"]) == ("PENDING", None, {})
    assert "has not started" in Path("page.html").read_text()


def test_a_resumed_sweep_whose_earlier_job_was_deleted():
    folder = JobFolder(str(MadeJob("8", runs={"seed": [0, 1]}).folder))
    SWEEP.write(folder.sweep, Sweep((1,), None, earlier_jobs=(os.path.abspath("hpcfit-jobs/7"),)))
    assert report_json("8")["state"] == "COMPLETED"


def test_a_silent_job_is_not_called_running():
    job = MadeJob(exit_code=None).rank(loader())
    assert job.report()["state"] == "RUNNING"
    os.utime(job.folder / "plan.json", (1, 1))
    assert job.report()["state"] == "UNKNOWN"


def test_a_job_that_ended_on_a_full_disk_is_not_called_running():
    job = MadeJob().rank(loader())
    (job.folder / "status.json").write_text("")
    assert (job.report()["state"], job.report()["verdict"]) == ("UNKNOWN", "fed")


def test_an_array_ends_with_its_last_element():
    job = MadeJob(exit_code=None, runs=8, nodes=2)
    write_record(job.folder / "status-0.json", {"exit_code": 0})
    assert job.report()["state"] == "RUNNING"
    write_record(job.folder / "status-1.json", {"exit_code": 1})
    assert job.report()["state"] == "FAILED"


def _spoil(value):
    """Every version of a JSON value with one part replaced or removed."""
    yield from (None, 0, -1, 1e308, 1e-320, float("nan"), "x", [], {})
    if isinstance(value, dict):
        for key in value:
            yield {name: part for name, part in value.items() if name != key}
            yield from ({**value, key: spoilt} for spoilt in _spoil(value[key]))
    elif isinstance(value, list) and value:
        yield from ([*value[:-1], spoilt] for spoilt in _spoil(value[-1]))


@pytest.mark.parametrize("pattern", ["records/rank*", "records/node*", "plan.json"])
def test_no_damage_makes_a_traceback(pattern):
    job = MadeJob().rank(loader(0.5, 0.3, points=1))
    job.node(6, 30, gpus=[(0.5, 0.5)], crowd=[group(3, OMP_NUM_THREADS=3)], points=1)
    (path,) = job.folder.glob(pattern)
    record = json.loads(path.read_text())
    texts = [json.dumps(record)[:100], "", "\0" * 99, "[" * 100_000]
    texts += [json.dumps({**each, "format_version": 1}) for each in _spoil(record) if each == {}]
    for text in texts:
        path.write_text(text)
        assert "damaged-records" in report_json()["notes"]
    for spoilt in _spoil(record):
        if isinstance(spoilt, dict):
            path.write_text(json.dumps({**spoilt, "format_version": 1}))
            assert report_text().startswith("Job 7")


def test_a_later_format_is_refused():
    job = MadeJob()
    (job.folder / "records/rank-0.json").write_text('{"format_version": 2}')
    assert "upgrade hpcfit" in hpcfit("report", expect=2).stderr


def test_too_many_records_are_refused(monkeypatch):
    job = week_long_job(8)
    monkeypatch.setattr(folder_module, "MOST_RECORDS", 9)
    with pytest.raises(InputError, match="10 records"):
        folder_module.read_job(folder_module.JobFolder(str(job.folder)))


def test_a_weeks_timeline_is_small_and_keeps_its_sums_and_peaks():
    timeline = GrowingTimeline()
    for second in range(0, 7 * 86400 + 1, 10):
        timeline.add({"time": second, "sum": 2 * second, "peak_x": 9 if second == 5000 else 1})
        assert len(timeline.points) <= MOST_POINTS
    columns = timeline.finished().to_json()
    assert len(columns["time"]) >= MOST_POINTS / 2
    assert (columns["sum"][0], columns["sum"][-1]) == (0, 14 * 86400)
    assert columns["peak_x"].count(9) == 1


def test_a_week_of_256_ranks():
    peaks = {}
    for ranks in (4, 64, 256):  # The first pays for the imports.
        job = week_long_job(ranks, str(ranks))
        tracemalloc.start()
        report = report_json(job.folder, "--html", "page.html")
        peaks[ranks] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert report["verdict"] == "input-cpu"
    assert report["notes"]["straggler"].startswith("Rank 253 on n63")
    assert peaks[256] < 4 * peaks[64]
    assert Path("page.html").stat().st_size < 100_000


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text():
    name = "<img src=x onerror=f()>\"'&{{1}}"
    job = MadeJob(name="<b>&{{1}}", command=["train.py", "</title><script>f()</script>"])
    job.rank(loader(0.5, dataset=name + "\x1b[2J\ud800"), host=name)
    job.node(12, 120, host=name, gpus=[(0.4, 0.5)], crowd=[{**group(9), "program": name}])
    text = report_text("--html", "page.html")
    assert name in text and "\x1b" not in text
    source = Path("page.html").read_text()
    page = Page(source)
    assert name in page.text and "<script>f()</script>" in page.text and "<b>&{{1}}" in page.text
    assert not {"img", "script", "link"}.intersection(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert not re.search(r"url\(|@import", source)
    assert page.tags.count("svg") == 7
    assert source.count('<i class="own">') == 12
