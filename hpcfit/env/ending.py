"""Records how the user's script ended. hpcfit sets no traps in it, so only Slurm can tell."""

import os
import time
from contextlib import suppress

from hpcfit.records.status import JobStatus
from hpcfit.runtime import context
from hpcfit.runtime.ending import final_status, job_facts, record, unlogged_hangs
from hpcfit.runtime.monitor.hangs.actions import append_to_first


def _status(job_id: str | None, cut_short: bool) -> JobStatus | None:
    if job_id and (facts := job_facts(job_id)):
        return final_status(facts, facts.exit_code, cut_short=cut_short)
    return JobStatus(0, exit_code_unknown=True)


def record_ending(job_id: str | None, cut_short: bool, *, failed: bool) -> None:
    """Write the job's final status to its folder, or mark the job as requeued.

    `failed` means that the job has lost work, even if its script exited successfully.
    """
    status = _status(job_id, cut_short)
    if status and status.state == "COMPLETED":
        time.sleep(0.5)  # If scancel has just killed the shell, Slurm may not have its status yet.
        status = _status(job_id, cut_short)
    if failed and status and not status.exit_code:
        status = status._replace(exit_code=1, exit_code_unknown=None)
    with suppress(OSError):
        record(status)
        append_to_first([context.job_folder().log()], unlogged_hangs(status))
        if status:
            os.rmdir(context.job_folder().run_dir(0))  # This removes only an empty folder.
