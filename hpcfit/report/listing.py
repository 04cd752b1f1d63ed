"""Recent jobs: those with a folder, and the others that Slurm knows."""

import math
import os
import pwd
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from hpcfit.core.errors import InputError
from hpcfit.core.units import format_time
from hpcfit.core.words import printable
from hpcfit.records.folder import JobFolder
from hpcfit.report.accounted import gpu_hours
from hpcfit.report.folder import job_folders, read_job
from hpcfit.report.slurm_state import same_job, slurm_id, state_in_words, state_of
from hpcfit.report.summary import report_of, rounded
from hpcfit.slurm import jobs
from hpcfit.slurm.jobs import JobRow, Origin
from hpcfit.slurm.local import slurm_is_here

MOST_JOBS, DAYS = 20, 7
EVERYONE = "all"


class Selection(NamedTuple):
    user: str | None = None
    """A user's name or EVERYONE. By default, all folders count, and the caller's other jobs."""
    since: float | None = None
    until: float | None = None
    worst: bool = False
    """Sort by the GPU-hours that were lost, in place of the time of submission."""

    def has(self, user: str | None, submitted: float) -> bool:
        in_time = (self.since or 0) <= submitted < (self.until or math.inf)
        return in_time and self.user in (None, EVERYONE, user)


class Listed(NamedTuple):
    job: str
    name: str | None
    state: str
    submitted: float
    seconds: int | None
    verdict: str | None = None
    """The verdict, or None for a job that hpcfit has not recorded, or that was no training."""
    user: str | None = None
    gpu_hours: float | None = None
    lost_share: float | None = None


def _name(user_id: int) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(user_id).pw_name
    return str(user_id)


def _owner(folder: JobFolder) -> str | None:
    with suppress(OSError):
        return _name(os.stat(folder.path).st_uid)
    return None


def _slurm_jobs(
    names: set[str], listed: dict[str, JobRow], accounted: dict[str, JobRow]
) -> dict[str, list[JobRow]]:
    """Return Slurm's rows by job. Array elements are grouped, unless they have their own folder."""
    by_id = defaultdict(list)
    older = names - {job.parent for job in accounted.values()} - accounted.keys()
    for job in jobs.combined(listed.values(), (accounted | jobs.accounted(older)).values()):
        by_id[job.id if job.id in names else job.parent].append(job)
    return dict(by_id)


def _folders_of(origins: dict[str, Origin], output_dir: str) -> dict[str, JobFolder]:
    """Find the folders that jobs have made where they were submitted, if they can be read."""
    candidates = (
        JobFolder(os.path.join(origin.folder, output_dir, name))
        for job_id, origin in origins.items()
        for name in (job_id, job_id.partition("_")[0])
    )
    return {folder.name: folder for folder in candidates if folder.submitted_at()}


def _recorded(folder: JobFolder, submitted: float, known: dict[str, list[JobRow]]) -> Listed:
    try:
        job = read_job(folder, lambda job_id: known.get(job_id, []))
    except InputError:  # The job's own report shows the error.
        return Listed(folder.name, None, "UNKNOWN", submitted, None, user=_owner(folder))
    same = same_job(folder, job.plan, known.get(folder.name, []))
    rows, report = known.pop(folder.name) if same else [], report_of(job)
    name = job.plan.name if job.plan else rows[0].name if rows else None
    budget = report.budget
    seconds = round(budget.elapsed) or max((row.seconds for row in rows), default=None)
    lost = None if budget.lost_share is None else round(budget.lost_share, 4)
    hours = round(budget.gpu_hours or gpu_hours(rows), 6)
    return Listed(
        folder.name,
        name,
        job.state,
        submitted,
        seconds,
        report.verdict,
        _owner(folder),
        hours,
        lost,
    )


def _unrecorded(job_id: str, rows: list[JobRow], user: str) -> Listed:
    seconds, submitted = max(row.seconds for row in rows), min(row.submitted or 0 for row in rows)
    state, hours = state_of(rows).word, round(gpu_hours(rows), 6)
    return Listed(job_id, rows[0].name, state, submitted, seconds, None, user, hours)


def recent_jobs(output_dir: str, wanted: Selection) -> list[Listed]:
    """Return the selected jobs with the latest or the worst last. Without dates, keep only 20."""
    dated = wanted.since or wanted.until
    folders = {folder.name: folder for _, folder in job_folders(output_dir)}
    asks, origins = slurm_is_here(), {}
    who = jobs.Users(None if wanted.user == EVERYONE else wanted.user or _name(os.getuid()))
    since = wanted.since or (wanted.until or time.time()) - DAYS * 86400
    if asks and wanted.user:
        origins = jobs.origins(who, since)
        folders = _folders_of(origins, output_dir) | folders
    chosen = sorted((folder.submitted_at() or 0, folder) for folder in folders.values())
    chosen = [(at, folder) for at, folder in chosen if wanted.has(_owner(folder), at)]
    chosen = chosen if dated or wanted.worst else chosen[-MOST_JOBS:]
    names = set(filter(None, (slurm_id(folder) for _, folder in chosen)))
    known = _slurm_jobs(names, *jobs.of_users(who, since)) if asks else {}
    found = [_recorded(folder, submitted, known) for submitted, folder in chosen]
    for job_id, rows in known.items():
        origin = origins.get(rows[0].id)
        other = _unrecorded(job_id, rows, origin.user if origin else who.name or "")
        found += [other] if wanted.has(other.user, other.submitted) else []
    found.sort(key=lambda each: (int(each.submitted), len(each.job), each.job))
    if wanted.worst:
        found.sort(key=lambda each: (each.gpu_hours or 0) * (each.lost_share or 0))
    return found if dated and not wanted.worst else found[-MOST_JOBS:]


def as_table(found: list[Listed], *, users: bool) -> str:
    rows = [("JOB", "USER", "NAME", "SUBMITTED", "TIME", "GPU-HOURS", "LOST", "STATE", "VERDICT")]
    rows += (
        (
            printable(each.job),
            printable(each.user or "-"),
            printable(each.name or "-")[:30],
            time.strftime("%d %b %H:%M", time.localtime(each.submitted)),
            format_time(each.seconds) if each.seconds else "-",
            rounded(each.gpu_hours) if each.gpu_hours else "-",
            "-" if each.lost_share is None else f"{each.lost_share:.0%}",
            state_in_words(each.state),
            each.verdict or "-",
        )
        for each in found
    )
    shown = [row if users else (row[0], *row[2:]) for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in shown)
