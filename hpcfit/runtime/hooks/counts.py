"""What the hooks of all processes on a node have done, for the monitor to put in its record.

Workers end without notice, so each process counts straight into its own part of one mapped file.
A lock marks that part as taken, and a later process goes on counting where an ended one stopped.
Threads share a part without a lock: a race between them loses a count and nothing else.
"""

import fcntl
import itertools
import mmap
import os
import struct
from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from hpcfit.core.errors import raise_if_from_signal_handler

# These events are counted. COMPARED is the library's side of a comparison, and TIMED the kernel's.
SERVED, PASSED_ON, OFF, COMPARED, TIMED = "served", "passed on", "off", "compared", "timed"

_FILE = "hook-counts"
_ENTRY = struct.Struct("240sqq")
_KEY_BYTES, _PART_BYTES = _ENTRY.size - 16, 1 << 16


class Key(NamedTuple):
    hook: str
    event: str
    reason: str = ""


class Tally(NamedTuple):
    calls: int = 0
    nanoseconds: int = 0
    """CPU time. For calls that were served or passed on, it is what the hook saved or cost."""


class Counts:
    """This process's part of the counts file. If it cannot get one, nothing is counted."""

    def __init__(self, node_folder: str) -> None:
        self.folder, self._path = node_folder, f"{node_folder}/{_FILE}"
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        if node_folder:
            # Create the file only here, or it could reappear while the job removes it.
            with suppress(OSError):
                os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600))

    def _forget(self) -> None:
        self._part: mmap.mmap | None = None
        self._numbers: dict[tuple[str, ...], memoryview] = {}
        self._usable = bool(self.folder)

    def add(self, key: tuple[str, str, str], calls: int = 1, nanoseconds: int = 0) -> None:
        if (numbers := self._numbers.get(key)) is None:
            numbers = self._numbers[key] = self._find_numbers(key)
        numbers[0] += calls
        numbers[1] += nanoseconds

    def _find_numbers(self, key: tuple[str, ...]) -> memoryview:
        name = "\t".join(key).encode(errors="replace")[:_KEY_BYTES].ljust(_KEY_BYTES, b"\0")
        if self._part is None and self._usable:
            self._usable = False
            with suppress(OSError):
                self._part = _take_a_part(self._path)
        for at in range(0, _PART_BYTES, _ENTRY.size):
            if self._part and self._part[at : at + _KEY_BYTES] in (name, bytes(_KEY_BYTES)):
                self._part[at : at + _KEY_BYTES] = name
                return memoryview(self._part)[at + _KEY_BYTES : at + _ENTRY.size].cast("q")
        return memoryview(bytearray(16)).cast("q")


def _take_a_part(path: str) -> mmap.mmap:
    fd = os.open(path, os.O_RDWR)  # The file stays open, since closing it would release the lock.
    for start in itertools.count(0, _PART_BYTES):
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, start)
            break
    # Reserve the space, or a full /dev/shm would cause a bus error.
    os.posix_fallocate(fd, start, _PART_BYTES)
    return mmap.mmap(fd, _PART_BYTES, offset=start)


counts_in = cache(Counts)


def read_counts(node_folder: str) -> dict[Key, Tally]:
    """Add up the parts of all processes. They stay readable after the node's folder has gone."""
    totals: dict[bytes, list[int]] = defaultdict(lambda: [0, 0])
    try:
        fd = _reading_descriptor(f"{node_folder}/{_FILE}")
        for start in range(0, os.fstat(fd).st_size, _PART_BYTES):
            part = os.pread(fd, _PART_BYTES, start).ljust(_PART_BYTES, b"\0")
            for name, calls, nanoseconds in _ENTRY.iter_unpack(part):
                if not name[0]:
                    break
                totals[name][0] += calls
                totals[name][1] += nanoseconds
    except OSError as error:
        raise_if_from_signal_handler(error)  # A handler's TimeoutError is an OSError too.
    return {
        Key(*name.rstrip(b"\0").decode(errors="ignore").split("\t", 2)): Tally(*numbers)
        for name, numbers in totals.items()
        if numbers[0]
    }


@cache
def _reading_descriptor(path: str) -> int:
    """Return a descriptor that stays open, since closing any would release this process's lock."""
    return os.open(path, os.O_RDONLY)
