"""The counters through which a rank shows its node's monitor that it makes progress.

They are in a small mapped file in the node's RAM. A step only adds to a number there, and the
monitor can read that number however the rank is stuck. Every rank loads this module as it starts,
so the reading is in `hangs.counters`.
"""

import fcntl
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hpcfit.records import variables
from hpcfit.runtime import context

EVENTS, STEPS, _ALIVE_UNTIL, _PID, _RANK, _RUN = range(6)
NUMBERS_BYTES, FILE_BYTES = 6 * 8, 1024
PREFIX = "progress."


class _Own:
    """This process's counters. They are in private memory until `announce` shares them."""

    def __init__(self) -> None:
        self.maps: list[mmap.mmap] = []
        """A fork keeps its parent's mapping, since closing it might close a reused descriptor."""
        self.forget()
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self.shared = False
        self.use(memoryview(bytearray(FILE_BYTES)))

    def use(self, memory: memoryview) -> None:
        self.numbers, self.text = memory[:NUMBERS_BYTES].cast("q"), memory[NUMBERS_BYTES:]


own = _Own()


def announce(rank: int) -> None:
    """Tell the monitor that this process is a rank. Without a node folder, nobody is told."""
    run = context.run_index()
    own.numbers[_PID], own.numbers[_RANK] = os.getpid(), rank
    own.numbers[_RUN] = -1 if run is None else run
    if own.shared:
        return
    with suppress(KeyError, OSError, ValueError):
        path = f"{os.environ[variables.NODE_DIR]}/{PREFIX}{os.urandom(6).hex()}"
        with open(path, "xb+", buffering=0) as file:
            # The mapping keeps the lock for as long as this process lives. Writing the content
            # first takes its page, so a full /dev/shm cannot cause a bus error later.
            fcntl.flock(file, fcntl.LOCK_SH)
            file.write(bytes(own.numbers) + bytes(own.text))
            own.maps.append(mmap.mmap(file.fileno(), FILE_BYTES))
            own.use(memoryview(own.maps[-1]))
            own.shared = True


def expect_to_run_within(seconds: float) -> None:
    own.numbers[_ALIVE_UNTIL] = int(time.time() + 1.5 * seconds + 2)


@contextmanager
def waiting_for(path: str) -> Iterator[None]:
    """Name the lock file that this process waits for, in case the wait turns out to be a hang."""
    size = len(own.text)
    own.text[:] = os.fsencode(path)[-size:].ljust(size, b"\0")
    try:
        yield
    finally:
        own.text[:] = bytes(size)
