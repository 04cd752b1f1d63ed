"""A job's state according to Slurm, which knows what a pending or killed job cannot record."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from hpcfit.core.files import read_text
from hpcfit.records.folder import JobFolder
from hpcfit.records.plan import JobPlan
from hpcfit.slurm import jobs
from hpcfit.slurm.jobs import JobRow
from hpcfit.slurm.local import slurm_is_here
from hpcfit.slurm.reasons import why_waiting

LookUp = Callable[[str], list[JobRow]]
DEPENDENCY_FAILED = "It never started, because a job that it depends on did not end as required."


class State(NamedTuple):
    word: str
    waiting: str = ""
    """Why the job is pending, if it is."""
    dependency_failed: bool = False


def look_up(job_id: str) -> list[JobRow]:
    return jobs.look_up(job_id) if slurm_is_here() else []


def state_of(rows: list[JobRow]) -> State:
    word = jobs.state_of_all(row.state for row in rows)
    waiting = next((row for row in rows if row.state == word == "PENDING"), None)
    failed = all(
        (row.state, row.reason) == ("CANCELLED", "DependencyNeverSatisfied") for row in rows
    )
    return State(word, why_waiting(waiting) if waiting else "", failed)


def state_in_words(state: str) -> str:
    return state.lower().replace("_", " ")


def slurm_id(folder: JobFolder) -> str | None:
    """Return the Slurm id that names the folder, or None.

    With the user's own script, each array element has its own folder, such as 12_3.
    """
    return folder.name if re.fullmatch(r"[0-9]+(_[0-9]+)?", folder.name) else None


def same_job(folder: JobFolder, plan: JobPlan | None, rows: list[JobRow]) -> bool:
    """Return whether the rows are this folder's job. Ids repeat across clusters and over time."""
    if plan:
        return any(row.name == plan.name for row in rows)
    script = read_text(folder.batch_script).replace('\\"', '"')
    return any(row.name and row.name in script for row in rows)


def corrected(folder: JobFolder, plan: JobPlan | None, own: str, ask: LookUp) -> State:
    """Return the job's state, correcting the state `own` from its folder with Slurm's."""
    if own == "COMPLETED" or not slurm_id(folder):
        return State(own)
    rows = ask(folder.name)
    if not same_job(folder, plan, rows):
        return State("CANCELLED" if own == "PENDING" and _is_forgotten(folder) else own)
    state = state_of(rows)
    # Older releases call it a failure when a job ends during its grace time.
    if (state.word, own) == ("FAILED", "PREEMPTED"):
        return State(own)
    if state.word == "COMPLETING" and own in jobs.ENDED and own != "PREEMPTED":
        return State(own)
    return state


def _is_forgotten(folder: JobFolder) -> bool:
    """Return whether the job has left the queue. If it was pending, it must have been cancelled."""
    listed = jobs.queue() if slurm_is_here() else None
    if listed is None or os.stat(folder.path).st_uid != os.getuid():
        return False
    return not any(folder.name in (row.id, row.parent) for row in listed.values())
