"""A boosted Slurm job of a released hpcfit. Never regenerate it: later releases must read it."""

import json
import shutil
from pathlib import Path

from support import hpcfit, text_of

from hpcfit import Job


def test_a_job_folder_is_reported_on_and_gives_the_next_job():
    shutil.copytree(Path(__file__).parent / "job", "hpcfit-jobs/9001")
    done = hpcfit("report", "9001", "--json", "--html", "report.html", "-o", "next.yaml")
    report = json.loads(done.stdout)
    assert (report["state"], report["verdict"], report["steps"]) == ("COMPLETED", "fed", 97)
    assert (report["boost"]["decode"]["hits"], report["boost"]["decode"]["misses"]) == (80, 20)
    assert [each["workers"] for each in report["boost"]["workers"]] == [2, 3, 2]
    codes = [note["code"] for note in report["notes"]]
    assert "job-warning" in codes and "damaged-records" not in codes
    assert "9001" in text_of("report.html")
    job = Job.load("next.yaml")
    assert (job.command, job.boost) == ("train.py", ("decode", "allocator", "workers"))
