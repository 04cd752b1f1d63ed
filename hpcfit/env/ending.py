"""Finds out from Slurm how the user's script ended, since hpcfit sets no traps in that script."""

import os
import signal
import time
from contextlib import suppress

from hpcfit.records.folder import JobFolder
from hpcfit.records.status import STATUS, JobStatus
from hpcfit.runtime.context import number
from hpcfit.slurm.steps import JobFacts, job_facts

# All tries together fit well within Slurm's usual 30 s between SIGTERM and SIGKILL.
_TIMEOUT_SECONDS, _TRIES = 4, 3


def _is_requeued(facts: JobFacts) -> bool:
    return facts.restarts > (number("SLURM_RESTART_COUNT") or 0)


def job_goes_on(job_id: str) -> bool:
    """Return whether the job keeps running: SIGTERM may only warn of a time limit or preemption."""
    answers = (job_facts(job_id, _TIMEOUT_SECONDS) for _ in range(_TRIES))
    facts = next(filter(None, answers), None)
    return bool(facts and facts.state in ("RUNNING", "SIGNALING") and not _is_requeued(facts))


def _status(facts: JobFacts | None, cut_short: bool) -> JobStatus:
    if facts is None:
        return JobStatus(0, exit_code_unknown=True)
    code = 128 + facts.signal if facts.signal else facts.exit_code
    if facts.reason in ("TimeLimit", "NodeDown"):
        return JobStatus(
            code, ended_by_slurm="TIMEOUT" if facts.reason == "TimeLimit" else "NODE_FAIL"
        )
    if facts.preempted:
        return JobStatus(code, ended_by_slurm="PREEMPTED")
    # An ending job is COMPLETING whatever the cause. A job that failed by itself has a reason, so
    # one without a reason was cancelled.
    if facts.reason == "None" and (cut_short or code):
        return JobStatus(code or 128 + signal.SIGTERM, ended_by_slurm="CANCELLED")
    return JobStatus(code)


def record_ending(folder: JobFolder, job_id: str | None, cut_short: bool, *, failed: bool) -> None:
    """Write the job's final status to its folder, or mark the job as requeued.

    `failed` means that the job has lost work, even if its script exited successfully.
    """
    facts = job_facts(job_id, _TIMEOUT_SECONDS) if job_id else None
    if job_id and facts and _status(facts, cut_short).state == "COMPLETED":
        time.sleep(0.5)  # If scancel has just killed the shell, Slurm may not have its status yet.
        facts = job_facts(job_id, _TIMEOUT_SECONDS)
    with suppress(OSError):
        if facts and _is_requeued(facts):
            open(folder.requeued(), "w").close()
            return
        status = _status(facts, cut_short)
        if failed and not status.exit_code:
            status = status._replace(exit_code=1, exit_code_unknown=None)
        STATUS.write(folder.status(), status)
        os.rmdir(folder.run_dir(0))  # This removes the folder only if it is empty.
