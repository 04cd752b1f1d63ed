"""Why each attempt of a requeued job ended, and what that cost."""

import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from hpcfit.core.files import tail
from hpcfit.core.units import format_time
from hpcfit.records.folder import PREEMPTED_SUFFIX
from hpcfit.report.folder import AttemptKey, JobRecords
from hpcfit.report.ranks import RankTime
from hpcfit.report.timing.budget import hung_periods, ranks_by_attempt
from hpcfit.report.timing.hangs import Hang

_ENDED = {
    "time-limit": "stopped for the time limit",
    "preempted": "was preempted",
    "hung": "hung",
    "node-failed": "lost a node",
    "requeued": "was requeued",
}
_SLURM_MESSAGE = re.compile(r"CANCELLED AT ([\dT:-]{19})\S* DUE TO (PREEMPTION|NODE FAILURE)")
_MOST_SHOWN = 12


class Attempt(NamedTuple):
    attempt: int
    element: int | None
    seconds: float
    cause: str | None
    """Why the job had to start again. It is None for the latest attempt."""
    start_seconds: float
    hung_seconds: float
    unsaved_seconds: float
    """The training after the last checkpoint, which the next attempt has to repeat."""
    has_checkpoint: bool


def _slurms_causes(log: str) -> Iterator[tuple[float, str]]:
    for when, why in _SLURM_MESSAGE.findall(tail(log, 100_000, 1 << 20)):
        try:
            moment = time.mktime(time.strptime(when, "%Y-%m-%dT%H:%M:%S"))
        except (ValueError, OverflowError):
            continue
        yield moment, "preempted" if why == "PREEMPTION" else "node-failed"


def _cause(job: JobRecords, key: AttemptKey, hangs: list[Hang], next_start: float) -> str:
    attempt, element = key
    stop = job.folder.stop(element, str(attempt))
    if any(each.action == "requeue" for each in hangs if each.is_in(key, None)):
        return "hung"
    if os.path.exists(stop + PREEMPTED_SUFFIX):
        return "preempted"
    for moment, cause in _slurms_causes(job.folder.log(element)):
        if job.attempts[key][0] - 1 <= moment <= next_start:
            return cause
    if os.path.exists(stop):
        return "time-limit"
    # A node that fails cannot write its last record.
    nodes = (node for place, node in job.nodes.items() if (place.attempt, place.element) == key)
    return "requeued" if all(node.ended for node in nodes) else "node-failed"


def _unsaved(ranks: list[RankTime], hung_since: float) -> float:
    saved = max(each.last_checkpoint or each.began for each in ranks)
    return max(0, min(hung_since, max(each.until for each in ranks)) - saved)


def find_attempts(job: JobRecords, hangs: list[Hang]) -> list[Attempt]:
    """Return the attempts in order, or nothing if the job was never requeued."""
    if not job.was_requeued:
        return []
    found, by_attempt = [], ranks_by_attempt(job)
    for key, (start, end) in job.attempts.items():
        later = [
            at for (n, element), (at, _) in job.attempts.items() if n > key[0] and element == key[1]
        ]
        cause = _cause(job, key, hangs, min(later)) if later else None
        ranks, hung = by_attempt[key], hung_periods(hangs, key, None)
        # A training that asks for its requeue has saved, even if hpcfit did not see how.
        asked = os.path.exists(f"{job.folder.stop(key[1], str(key[0]))}.saved")
        saved = asked and bool(job.plan and not job.plan.requeuing.restarts)
        unsaved = 0.0
        if cause and ranks and not saved and not (job.plan and job.plan.runs):
            unsaved = _unsaved(ranks, hung[-1][0] if cause == "hung" and hung else end)
        began = min((each.began for each in ranks), default=hung[0][0] if hung else end)
        seconds = (max(0, began - start), sum(until - since for since, until in hung), unsaved)
        starting, hanging, unsaved = (round(each, 1) for each in seconds)
        saved |= any(each.last_checkpoint for each in ranks)
        found.append(Attempt(*key, round(end - start, 1), cause, starting, hanging, unsaved, saved))
    return found


def evidence(attempts: list[Attempt]) -> Iterator[tuple[str, str]]:
    if len(attempts) > _MOST_SHOWN:
        yield "Attempts", f"{len(attempts) - _MOST_SHOWN} earlier ones are in --json"
    for each in attempts[-_MOST_SHOWN:]:
        text = "" if each.element is None else f"of element {each.element} "
        text += f"{_ENDED[each.cause]} after" if each.cause else "is the latest, with"
        text += f" {format_time(each.seconds)}. It lost {format_time(each.start_seconds)} starting"
        if each.hung_seconds:
            text += f", {format_time(each.hung_seconds)} hanging"
        if each.unsaved_seconds >= 1:
            why = "after its last checkpoint" if each.has_checkpoint else "with no checkpoint seen"
            text += f", and {format_time(each.unsaved_seconds)} of training {why}"
        yield f"Attempt {each.attempt + 1}", f"{text}."
