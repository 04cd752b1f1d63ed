"""Runs Slurm commands, always with a timeout."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from typing import NamedTuple

from hpcfit.core.errors import InputError

# With a busy controller, a command can take several times Slurm's own MessageTimeout.
TIMEOUT_SECONDS = 120.0
# SQUEUE_PARTITION and its like would hide jobs, and a hidden job counts as ended.
_QUERY_DEFAULTS = ("SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_")
_JOB_ROW = re.compile(r"\d[^|\s]*\|")


class Reply(NamedTuple):
    status: int
    stdout: str
    stderr: str


class NoAnswerError(InputError):
    """The command could not be started, or took too long."""


def is_installed(program: str = "sbatch") -> bool:
    return shutil.which(program) is not None


def run(*command: str, stdin: bytes = b"", unset: Collection[str] = ()) -> Reply:
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in unset and not name.startswith(_QUERY_DEFAULTS)
    }
    try:
        done = subprocess.run(
            command, input=stdin, env=env, capture_output=True, timeout=TIMEOUT_SECONDS, check=False
        )
    except OSError as error:
        fix = "run this on a login node of the cluster"
        raise NoAnswerError(f"cannot start {command[0]}: {error.strerror}", fix) from None
    except subprocess.TimeoutExpired:
        cause = f"{command[0]} gave no answer in {TIMEOUT_SECONDS:g} s"
        raise NoAnswerError(cause, "try again once `sinfo` answers") from None
    stdout, stderr = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
    return Reply(done.returncode, stdout, stderr)


def table(columns: int, *command: str) -> list[list[str]] | None:
    """Run a query about jobs and return its rows, with Unix times, or None if it fails."""
    try:
        reply = run("env", "SLURM_TIME_FORMAT=%s", *command)
    except NoAnswerError:
        return None
    if reply.status:
        return None
    rows = (
        line.split("|", columns - 1) for line in filter(_JOB_ROW.match, reply.stdout.split("\n"))
    )
    return [row + [""] * (columns - len(row)) for row in rows]
