"""Showing a job's log while it runs."""

import sys
import time
from pathlib import Path

from hpcfit.core.notes import say
from hpcfit.launch.executor.jobs import FittedJob
from hpcfit.slurm.reasons import why_waiting

_SAME_START_SECONDS = 900


def situation(job: FittedJob) -> str:
    row = job.waiting()
    return f"job {job.job_id} is {job.state.lower()}" + (f": {why_waiting(row)}" if row else "")


def follow(job: FittedJob) -> str:
    """Copy the logs to stderr until the job ends, and return its last state."""
    offsets: dict[Path, int] = {}
    shown = None
    while True:
        done, state = job.done(), job.state
        for log in dict.fromkeys([*job.logs(), *job.logs("stderr")]):
            offsets[log] = _copy(log, offsets.get(log, 0))
        if done:
            return state
        row = job.waiting()
        # The estimated start moves a little at every scheduling round, so round it.
        news = (state, row and (row.reason, row.restarts, (row.start or 0) // _SAME_START_SECONDS))
        if news != shown and state not in ("RUNNING", "COMPLETING") and (row or state != "PENDING"):
            say(situation(job))
        shown = news
        time.sleep(0.5)


def _copy(log: Path, offset: int) -> int:
    try:
        with log.open("rb") as file:
            file.seek(offset)
            while chunk := file.read(1 << 20):
                sys.stderr.buffer.write(chunk)
            sys.stderr.buffer.flush()
            return file.tell()
    except OSError:
        return offset
