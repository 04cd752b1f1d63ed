"""Where a process's record goes."""

import os
import time
from contextlib import suppress

from hpcfit.records.measurements import Location
from hpcfit.runtime import context

_EPOCH = time.time() - time.perf_counter()


def unix_time(moment: float) -> float:
    """Convert a `perf_counter` reading to a Unix time that clock changes cannot set back."""
    return _EPOCH + moment


def location() -> Location:
    return Location(context.host(), context.attempt(), context.number("SLURM_ARRAY_TASK_ID"))


def record_path(writer: str) -> str:
    folder, (host, attempt, _) = context.job_folder(), location()
    with suppress(FileExistsError):
        os.mkdir(folder.records)
    return folder.record(writer, host, attempt, os.getpid())
