"""Starting a helper on each node."""

import fcntl
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

from hpcfit.core.errors import InputError
from hpcfit.env import helper
from hpcfit.env.allocation import Allocation
from hpcfit.node_memory import job_folders
from hpcfit.node_memory.locks import in_use
from hpcfit.records import variables
from hpcfit.render.library import PACKAGE
from hpcfit.runtime.context import host
from hpcfit.slurm.steps import on_each_node, step_environment

# The wait is long because the other nodes' prologs may still be running.
_TIMEOUT_SECONDS = 60
_OR_SAY_SO = f'[ -x "$1" ] && exec "$@"; echo "{helper.ANSWER}$(uname -n) has no $1"'


def helper_environment() -> dict[str, str]:
    """Return the environment for hpcfit's own processes, which are not part of the training."""
    env = step_environment()
    paths = (each for each in env.get("PYTHONPATH", "").split(":") if each)
    paths = (each for each in paths if each != env.get(variables.LIBRARY))
    env["PYTHONPATH"] = ":".join([str(PACKAGE.parent), *map(os.path.abspath, paths)])
    return {name: env[name] for name in env if not name.startswith(variables.PRIVATE_PREFIX)}


def nodes_to_serve(allocation: Allocation) -> int:
    return 1 if allocation.one_of_many else allocation.nodes


def start_helpers(allocation: Allocation, scratch: str, names: Mapping[str, str]) -> None:
    """Start a helper on each node, unless an earlier `hpcfit env` call in this job has done so.

    `names` holds the environment variables that name the job's files.
    """
    folder = job_folders.node_folder(allocation.tag)
    job_folders.sweep(scratch)
    job_folders.make(folder)
    # Take a lock, since each of a node's tasks may run `hpcfit env`.
    with open(f"{folder}/start", "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        try:
            if not in_use(helper.helper_lock(folder)):
                _start(allocation, folder, job_folders.disk_folder(scratch, allocation.tag), names)
        finally:
            if not in_use(f"{folder}/lock"):
                job_folders.remove(folder)


def _start(allocation: Allocation, folder: str, disk: str, names: Mapping[str, str]) -> None:
    nodes = nodes_to_serve(allocation)
    command = [sys.executable, "-m", helper.__name__, folder, disk, host(), str(allocation.shell)]
    if allocation.job_id:
        srun = on_each_node("hpcfit-env", nodes, host() if allocation.one_of_many else None)
        command = [*srun, "/bin/sh", "-c", _OR_SAY_SO, "sh", *command]
    process = subprocess.Popen(
        command,
        env=helper_environment() | dict(names),
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        lines = _await_answers(process, nodes)
    finally:
        if allocation.job_id:
            _leave_step(process)
    answers = [line.removeprefix(helper.ANSWER) for line in lines if line.startswith(helper.ANSWER)]
    if answers.count(helper.READY) < nodes:
        causes = [each for each in answers if each != helper.READY]
        causes += [line for line in reversed(lines) if line and not line.startswith(helper.ANSWER)]
        raise InputError(causes[0] if causes else f"no answer came in {_TIMEOUT_SECONDS} s")


def _await_answers(process: "subprocess.Popen[bytes]", nodes: int) -> list[str]:
    assert process.stdout is not None
    deadline, text = time.monotonic() + _TIMEOUT_SECONDS, b""
    while text.rpartition(b"\n")[0].count(helper.ANSWER.encode()) < nodes:
        ready, _, _ = select.select([process.stdout], [], [], max(0, deadline - time.monotonic()))
        if not (more := ready and os.read(process.stdout.fileno(), 65536)):
            break
        text += more
    return text.decode(errors="replace").splitlines()


def _leave_step(srun: "subprocess.Popen[bytes]") -> None:
    """Kill srun and leave its step running. Otherwise srun would kill the step as the script ends.

    srun's own child would also kill the step on seeing srun die, so both are stopped first.
    """
    with suppress(ProcessLookupError):
        os.killpg(srun.pid, signal.SIGSTOP)
        os.killpg(srun.pid, signal.SIGKILL)
    srun.wait()
