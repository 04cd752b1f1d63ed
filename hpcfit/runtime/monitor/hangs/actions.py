"""Writing a hang to the job's log, and stopping or requeueing the training."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress

import psutil

from hpcfit.core import proc
from hpcfit.records.folder import TASK_SCRIPT
from hpcfit.runtime.monitor.processes import Member


def append_to_first(paths: Iterable[str], text: str) -> None:
    """Append the text to the first of these files, pipes or terminals that can be opened."""
    for path in paths:
        with suppress(OSError):
            # Opening must not wait for a reader of a pipe, but writing may.
            fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY)
            os.set_blocking(fd, True)
            with open(fd, "wb") as file:
                file.write(text.encode(errors="replace"))
            return


def _cleans_up(pid: int) -> bool:
    """Recognise hpcfit's own shells and guards, which have to outlive the training."""
    words = [*proc.command_line(pid), "", "", ""]
    is_shell = words[1].endswith(f"/{TASK_SCRIPT}") or words[2].startswith("hpcfit_")
    return is_shell or "from hpcfit.node_memory" in words[3]


def kill(members: list[Member]) -> None:
    """Kill a hung training, parents first.

    A handler of SIGTERM might hang as well, or end with status 0 after saving a broken state.
    """
    for process in [each.process for each in members if not _cleans_up(each.process.pid)]:
        with suppress(psutil.Error):
            process.kill()


def requeue_job() -> str | None:
    """Ask Slurm to requeue this job, or this element of an array. Return the reason if it fails."""
    env = os.environ
    element = env.get("SLURM_ARRAY_TASK_ID")
    job = f"{env['SLURM_ARRAY_JOB_ID']}_{element}" if element else env.get("SLURM_JOB_ID", "")
    try:
        done = subprocess.run(["scontrol", "requeue", job], capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return done.stderr.decode(errors="replace").strip() or "it failed" if done.returncode else None
