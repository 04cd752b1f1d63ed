"""Recent jobs: those with a folder, and the user's others that Slurm knows."""

import time
from collections import defaultdict
from typing import NamedTuple

from hpcfit.core.errors import InputError
from hpcfit.core.units import format_time
from hpcfit.records.folder import JobFolder
from hpcfit.report.folder import job_folders, read_job
from hpcfit.report.slurm_state import same_job, slurm_id, state_of
from hpcfit.report.summary import printable
from hpcfit.report.verdict import diagnoses, overall
from hpcfit.slurm import jobs
from hpcfit.slurm.jobs import JobRow
from hpcfit.slurm.local import slurm_is_here

MOST_JOBS, DAYS = 20, 7


class Listed(NamedTuple):
    job: str
    name: str | None
    state: str
    submitted: float
    seconds: int | None
    verdict: str | None
    """The verdict, or None for a job that hpcfit has not recorded."""


def _slurm_jobs(folders: list[JobFolder]) -> dict[str, list[JobRow]]:
    """Return Slurm's rows by job. Array elements are grouped, unless they have their own folder."""
    by_id, names = defaultdict(list), set(filter(None, map(slurm_id, folders)))
    if slurm_is_here():
        accounted = jobs.recent(DAYS)
        older = names - {job.parent for job in accounted.values()} - accounted.keys()
        accounted |= jobs.accounted(older)
        for job in jobs.combined((jobs.queue() or {}).values(), accounted.values()):
            by_id[job.id if job.id in names else job.parent].append(job)
    return dict(by_id)


def _unrecorded(job_id: str, rows: list[JobRow]) -> Listed:
    seconds, submitted = max(row.seconds for row in rows), min(row.submitted or 0 for row in rows)
    return Listed(job_id, rows[0].name, state_of(rows).word, submitted, seconds, None)


def recent_jobs(output_dir: str) -> list[Listed]:
    """Return the most recent jobs, oldest first."""
    folders = job_folders(output_dir)[-MOST_JOBS:]
    known = _slurm_jobs([folder for _, folder in folders])
    found = []
    for submitted, folder in folders:
        try:
            job = read_job(folder, lambda job_id: known.get(job_id, []))
        except InputError:  # The job's own report shows the error.
            found.append(Listed(folder.name, None, "UNKNOWN", submitted, None, None))
            continue
        same = same_job(folder, job.plan, known.get(folder.name, []))
        rows = known.pop(folder.name) if same else []
        name = job.plan.name if job.plan else rows[0].name if rows else None
        seconds = max((row.seconds for row in rows), default=None)
        verdict = overall(job, diagnoses(job)).verdict if job.plan else None
        found.append(Listed(folder.name, name, job.state, submitted, seconds, verdict))
    found += (_unrecorded(job_id, rows) for job_id, rows in known.items())
    return sorted(found, key=lambda each: (int(each.submitted), len(each.job), each.job))[
        -MOST_JOBS:
    ]


def as_table(found: list[Listed]) -> str:
    rows = [("JOB", "NAME", "SUBMITTED", "TIME", "STATE", "VERDICT")]
    rows += (
        (
            printable(each.job),
            printable(each.name or "-")[:30],
            time.strftime("%d %b %H:%M", time.localtime(each.submitted)),
            format_time(each.seconds) if each.seconds else "-",
            each.state.lower().replace("_", " "),
            each.verdict or "-",
        )
        for each in found
    )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
