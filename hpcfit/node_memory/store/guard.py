"""A small process that shrinks the store when the job needs the memory.

A thread would not do: workers end with their epoch, and a training that allocates holds the GIL.
The guard runs until the store has no memory left to free, and holds a lock to show that it runs.
"""

import os
import sys
import time
from contextlib import suppress
from typing import Any

from hpcfit.core.cgroups import usable_memory
from hpcfit.core.units import GIB
from hpcfit.node_memory.budget import headrooms
from hpcfit.node_memory.locks import try_to_lock
from hpcfit.node_memory.store import shards
from hpcfit.records import variables

LOCK = "guard"
# The guard checks again before a training that allocates this fast could use up the free memory.
_BYTES_PER_SECOND = 32 * GIB
_LEAST_SECONDS, _MOST_SECONDS = 0.01, 0.25
# A shell detaches the guard, so that the training gets no new child process, and makes it ignore
# the job's signals.
_DETACH = 'trap "" INT USR1 USR2; exec 3<&0; "$@" <&3 3<&- &'
_MAIN = f"import sys; sys.path[:0] = sys.argv[1:2]; from {__name__} import run; run(sys.argv[2])"
_LIBRARY = os.path.abspath(__file__).rsplit("/", __name__.count(".") + 1)[0]


def start_unless_running(folder: str) -> None:
    if (lock := try_to_lock(f"{folder}/{LOCK}")) is None:
        return
    try:
        import subprocess

        python = [sys.executable, "-S", "-c", _MAIN, _LIBRARY, os.path.abspath(folder)]
        # Otherwise a reader of the job's output would wait for the guard to exit.
        silent = subprocess.DEVNULL
        command = ["/bin/sh", "-c", _DETACH, "sh", *python]
        streams: dict[str, Any] = {"stdin": lock, "stdout": silent, "stderr": silent}
        # In the training's session, or with this variable, it would count as the training's
        # background work, and keep alive the very folder whose end it waits for.
        env = {name: value for name, value in os.environ.items() if name != variables.NODE_DIR}
        subprocess.run(command, cwd="/", env=env, check=True, start_new_session=True, **streams)
    finally:
        os.close(lock)


def give_back_if_short(folder: str, memory: int) -> float:
    """Shrink the store if memory is short, and return the seconds until the next check."""
    found = headrooms(folder, memory)
    if short := [-each.for_the_store for each in found if each.free < each.reserve]:
        stored = sum(header.stored_bytes for header in shards.read_headers(folder))
        shards.cut(folder, max(short) / max(1, stored))
    seconds = min(each.free for each in found) / _BYTES_PER_SECOND
    return min(max(seconds, _LEAST_SECONDS), _MOST_SECONDS)


def run(folder: str) -> None:
    with suppress(FileNotFoundError):  # The job has ended.
        while True:
            memory, until = usable_memory(), time.monotonic() + 1
            while time.monotonic() < until:
                time.sleep(give_back_if_short(folder, memory))
            headers = shards.read_headers(folder)
            if any(h.given_back for h in headers) and not any(h.stored_bytes for h in headers):
                return
