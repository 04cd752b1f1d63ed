"""Asking how jobs are doing, with or without accounting, and cancelling them."""

import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from hpcfit.core.errors import InputError
from hpcfit.core.units import parse_time
from hpcfit.slurm.commands import Reply, run, table

# Worst first: an array is in the first of these that one of its elements is in.
ENDED = (
    "FAILED",
    "OUT_OF_MEMORY",
    "NODE_FAIL",
    "BOOT_FAIL",
    "TIMEOUT",
    "DEADLINE",
    "PREEMPTED",
    "CANCELLED",
    "COMPLETED",
)
# In a federation, this is the state of the local copy of a job that runs on another cluster.
_REVOKED = "REVOKED"
# These are squeue's and sacct's names for each field of JobRow. The job's name comes last, since it
# may contain the separator.
_FIELDS = (
    ("JobArrayID", "JobID"),
    ("State", "State"),
    ("NodeList", "NodeList"),
    ("JobID", "JobIDRaw"),
    ("Reason", "Reason"),
    ("SubmitTime", "Submit"),
    ("StartTime", "Start"),
    ("TimeUsed", "Elapsed"),
    ("TimeLimit", "Timelimit"),
    ("tres-alloc", "AllocTRES"),
    ("Partition", "Partition"),
    ("QOS", "QOS"),
    ("RestartCnt", "ReqTRES"),
    ("Name", "JobName"),
)


class JobRow(NamedTuple):
    """A job, or an element of an array."""

    id: str
    state: str
    nodes: str = ""
    raw_id: str = ""
    reason: str = ""
    submitted: int | None = None
    start: int | None = None
    """The start time. For a pending job, this is Slurm's estimate."""
    seconds: int = 0
    time_limit: int | None = None
    tres: str = ""
    """The resources that the job was allocated, or else those that it requests."""
    partition: str = ""
    qos: str = ""
    restarts: int = 0
    name: str = ""

    @property
    def parent(self) -> str:
        return re.split(r"[_+]", self.id)[0]


class Users(NamedTuple):
    name: str | None
    """One user, or None for all whose jobs Slurm shows to the caller."""

    @property
    def for_squeue(self) -> list[str]:
        return [f"--user={self.name}"] if self.name else []

    def for_sacct(self, since: float) -> list[str]:
        start = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(since))
        return [f"--starttime={start}", f"--user={self.name}" if self.name else "--allusers"]


class Origin(NamedTuple):
    user: str
    folder: str


def state_of_all(states: Iterable[str]) -> str:
    """Return the state of a job array, given the states of its elements."""
    found = set(states)
    if going := found.difference(ENDED):
        return "RUNNING" if "RUNNING" in going else min(going)
    return min(found, key=ENDED.index)


def _seconds(text: str) -> int | None:
    with suppress(InputError):
        return parse_time(text) or None
    return None


def _job(row: Sequence[str]) -> JobRow:
    job, state, nodes, raw_id, reason, *rest = row
    submitted, start, used, limit, tres, partition, qos, restarts_or_request, name = rest
    restarts = restarts_or_request.isdecimal()
    return JobRow(
        id=job,
        state=state.partition(" ")[0],
        nodes=nodes,
        raw_id=raw_id,
        reason=reason,
        submitted=int(submitted) if submitted.isdecimal() else None,
        start=int(start) if start.isdecimal() else None,
        seconds=_seconds(used) or 0,
        time_limit=_seconds(limit),
        tres=tres or ("" if restarts else restarts_or_request),
        partition=partition,
        qos=qos,
        restarts=int(restarts_or_request) if restarts else 0,
        name=name,
    )


def _by_id(rows: list[list[str]]) -> dict[str, JobRow]:
    """Index the jobs by id. Among a job's copies in a federation, keep the one that has started."""
    jobs = sorted(map(_job, rows), key=lambda job: (job.state != _REVOKED, job.state != "PENDING"))
    return {job.id: job for job in jobs}


def _revoked(jobs: dict[str, JobRow]) -> list[str]:
    return [key for key, job in jobs.items() if job.state == _REVOKED]


def _squeue(*selection: str) -> dict[str, JobRow] | None:
    fields = ":|,".join(name for name, _ in _FIELDS) + ":"
    command = ("squeue", *selection, "--all", "--array", "-h", "-t", "all", "-O", fields)
    if (rows := table(len(_FIELDS), *command)) is None:
        return None
    jobs = _by_id(rows)
    if _revoked(jobs):
        jobs |= _by_id(table(len(_FIELDS), *command, "--sibling") or [])
    # The cluster that runs the job has forgotten it, or does not answer.
    if elsewhere := _revoked(jobs):
        known = accounted(elsewhere)
        jobs |= {key: known.get(key) or jobs[key]._replace(state="RUNNING") for key in elsewhere}
    return jobs


def _sacct(*selection: str) -> dict[str, JobRow]:
    fields = ",".join(name for _, name in _FIELDS)
    rows = table(len(_FIELDS), "sacct", "-nPX", "--federation", "-o", fields, *selection)
    return {key: job for key, job in _by_id(rows or []).items() if job.state != _REVOKED}


def queue() -> dict[str, JobRow] | None:
    """Return the user's jobs by id, or None if Slurm gave no answer."""
    # Do not query by id: `squeue -j` fails on a forgotten job just as it does when the controller
    # is down.
    return _squeue("--me")


def listed(job_id: str) -> list[JobRow]:
    """Return any user's job, or its array elements, while the controller still remembers it."""
    return list((_squeue("-j", job_id) or {}).values())


def accounted(job_ids: Iterable[str]) -> dict[str, JobRow]:
    """Return the accounting rows of these jobs. A cluster without accounting has none."""
    parents = ",".join(sorted({job.partition("_")[0] for job in job_ids}))
    return _sacct("-j", parents) if parents else {}


def of_users(users: Users, since: float) -> tuple[dict[str, JobRow], dict[str, JobRow]]:
    """Return these users' jobs in the queue, and those in accounting since that time."""
    return _squeue(*users.for_squeue) or {}, _sacct(*users.for_sacct(since))


def origins(users: Users, since: float) -> dict[str, Origin]:
    """Return who submitted each of those jobs, and where."""
    fields = "JobArrayID:|,UserName:|,WorkDir:"
    rows = table(3, "sacct", "-nPX", "-o", "JobID,User,WorkDir", *users.for_sacct(since)) or []
    rows += table(3, "squeue", *users.for_squeue, "-a", "-r", "-h", "-t", "all", "-O", fields) or []
    return {job_id: Origin(user, folder) for job_id, user, folder in rows}


def combined(listed: Iterable[JobRow], accounted: Iterable[JobRow]) -> list[JobRow]:
    """Merge the controller's rows with the accounting rows, preferring the controller's.

    Accounting lags behind, and puts all pending elements of an array in one row.
    """
    now = {job.id: job for job in listed}
    parents = {job.parent for job in now.values()}
    earlier = {job.id: job for job in accounted if not ("[" in job.id and job.parent in parents)}
    return list((earlier | now).values())


def look_up(job_id: str) -> list[JobRow]:
    """Return the rows from the controller and from accounting for an id like 12 or 12_3."""
    found = combined(listed(job_id), accounted([job_id]).values())
    return [job for job in found if job_id in (job.id, job.parent, job.raw_id)]


def is_queued(job_id: str) -> bool:
    """Whether the job, or an element of it, has yet to end."""
    return any(job.parent == job_id and job.state not in ENDED for job in (queue() or {}).values())


def cancel(job_id: str) -> Reply:
    return run("scancel", job_id)
