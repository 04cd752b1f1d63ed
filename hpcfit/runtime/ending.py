"""Finds out from Slurm how a job is ending, and writes that to the job's folder.

A generated script runs this from its EXIT trap. Under `hpcfit env`, the node helper calls it.
"""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from hpcfit.records.stalls import CRASHING_SECONDS, STALL, describe
from hpcfit.records.status import RUN_STATUS, STATUS, JobStatus
from hpcfit.runtime import context

# All tries together fit well within Slurm's usual 30 s between SIGTERM and SIGKILL.
_TIMEOUT_SECONDS, _TRIES = 4, 3


class JobFacts(NamedTuple):
    """What the controller knows of the job that this process is in."""

    state: str
    reason: str
    exit_code: int
    """The batch script's, once that has ended."""
    requeued: bool
    preempted: bool

    @property
    def goes_on(self) -> bool:
        """Whether the job keeps running, so that a SIGTERM was only a warning."""
        return self.state in ("RUNNING", "SIGNALING") and not self.requeued


def _scontrol(*arguments: str, seconds: int = _TIMEOUT_SECONDS) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        env = os.environ | {"SLURM_TIME_FORMAT": "standard"}
        command = ["scontrol", *arguments]
        reply = subprocess.check_output(
            command, env=env, timeout=seconds, stderr=subprocess.DEVNULL
        )
        return reply.decode(errors="replace")
    return None


def job_facts(job_id: str) -> JobFacts | None:
    """Ask the controller. Slurm's own SIGTERM may hit the command, so it gets several tries."""
    answers = (_scontrol("show", "job", job_id) for _ in range(_TRIES))
    # For the id of an array's last element, scontrol also prints all the other elements.
    for record in next(filter(None, answers), "").split("\n\n"):
        _, _, rest = record.partition("\n")  # Skip the first line: it ends in the job's name.
        fields = dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", rest)))
        code = re.fullmatch(r"(\d+):(\d+)", fields.get("ExitCode", ""))
        restarts = fields.get("Restarts", "")
        if record.startswith(f"JobId={job_id} ") and code and restarts.isdecimal():
            return JobFacts(
                state=fields.get("JobState", ""),
                reason=fields.get("Reason", ""),
                exit_code=128 + int(code[2]) if int(code[2]) else int(code[1]),
                requeued=int(restarts) > context.attempt(),
                preempted=fields.get("PreemptTime", "")[:1].isdecimal(),
            )
    return None


def final_status(facts: JobFacts, exit_code: int, *, cut_short: bool = False) -> JobStatus | None:
    """Return how the job has ended, or None if it has been requeued.

    `cut_short` means that the script was still running when Slurm ended the job.
    """
    if facts.requeued or facts.state == "PENDING":
        return None
    # srun may end with status 0 when a node fails.
    if facts.reason == "NodeDown" or facts.state == "NODE_FAIL":
        return JobStatus(exit_code or 1, ended_by_slurm="NODE_FAIL")
    if facts.reason == "TimeLimit":
        return JobStatus(exit_code, ended_by_slurm="TIMEOUT")
    # A job may finish its work within the grace time of a preemption.
    if facts.preempted and (exit_code or not facts.goes_on):
        return JobStatus(exit_code, ended_by_slurm="PREEMPTED")
    # An ending job is COMPLETING whatever the cause. A job that failed by itself has a reason, so
    # one without a reason was cancelled.
    if not facts.goes_on and facts.reason == "None" and (cut_short or exit_code):
        return JobStatus(exit_code or 128 + signal.SIGTERM, ended_by_slurm="CANCELLED")
    return JobStatus(exit_code)


def record(status: JobStatus | None, element: str | None = None) -> None:
    """Write the final status of the job or of its array element. None marks it as requeued."""
    if status is None:
        open(context.job_folder().requeued(element), "w").close()
    else:
        STATUS.write(context.job_folder().status(element), status)


def unlogged_hangs(status: JobStatus | None) -> str:
    """Return the stacks of the hangs that a bad ending has cut short before their timeout."""
    if status is None or status.state in ("COMPLETED", "ENDED"):
        return ""
    folder, text = context.job_folder(), ""
    here = context.attempt(), context.number("SLURM_ARRAY_TASK_ID")
    for stall in filter(None, map(STALL.read, folder.stall_files())):
        run = None if stall.run is None else RUN_STATUS.read(folder.run_status(stall.run))
        is_open = not stall.action and not (run and run.state == "succeeded")
        is_open &= not stall.recovered or time.time() - stall.until < CRASHING_SECONDS
        if (stall.attempt, stall.element) == here and is_open and stall.is_long:
            text += describe(stall)
    return text


def main() -> None:
    """The arguments are the script's exit code and the job's id, such as 12 or 12_3."""
    exit_code, name = int(sys.argv[1]), sys.argv[2]
    facts, plan = job_facts(os.environ["SLURM_JOB_ID"]), context.job_plan()
    # Something did not survive the signal of preemption. Slurm would have requeued the job later.
    if exit_code and facts and facts.preempted and facts.goes_on and plan and plan.requeuing.is_on:
        facts = facts._replace(requeued=_scontrol("requeue", name, seconds=60) is not None)
    status = final_status(facts, exit_code, cut_short=True) if facts else JobStatus(exit_code)
    record(status, element := name.partition("_")[2] or None)
    if stacks := unlogged_hangs(status):
        with suppress(OSError), open(context.job_folder().log(element), "ab") as log:
            log.write(stacks.encode(errors="replace"))
