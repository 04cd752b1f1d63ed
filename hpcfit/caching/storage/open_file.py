"""One process's open handle on a cache's file."""

import mmap
import os
import time
from contextlib import suppress
from typing import Any

from hpcfit.caching.storage.cache_file import CacheFile
from hpcfit.caching.storage.layout import MISSING, CacheReader, DamagedRecord, FillState, read_state
from hpcfit.core.notes import warn
from hpcfit.node_memory.locks import unlock

_LOOK_SECONDS = 1.0


class Store:
    """Opens a cache's file once it exists, reads from it, and keeps it from being removed."""

    def __init__(self, file: CacheFile) -> None:
        self.file = file
        self._fd: int | None = None
        self._opener = 0
        self._reader: CacheReader | None = None
        self._next_look = 0.0
        self._finished = self._whole = self._reported = False
        # Forked workers share this array. Its pages take no memory until they are used.
        self._checked = memoryview(mmap.mmap(-1, 4 * max(1, file.layout.slots))).cast("I")

    def read(self, slot: int) -> Any:
        """Return the sample, or MISSING."""
        sample = self._read(slot)
        if sample is MISSING and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            with suppress(OSError):
                self.look()
            sample = self._read(slot)
        return sample

    def look(self) -> FillState | None:
        """Reopen the cache's file if it has appeared or been replaced, and return its state."""
        state = self._state()
        if not (state and state.finished) and (fd := self.file.open()) is not None:
            if self._fd is not None and os.path.sameopenfile(fd, self._fd):
                os.close(fd)
            else:
                self.close()
                self._fd, self._opener = fd, os.getpid()
            state = self._state()
        # Until a fill on disk has ended, some of its writes may yet turn out to have failed.
        readable = state and (state.finished or not self.file.folder)
        if readable and self._fd is not None and not self._reader:
            layout, in_ram = self.file.layout, not self.file.folder
            self._reader = CacheReader(self._fd, layout, self._checked, in_ram)
        if state:
            self._finished, self._whole = state.finished, state.whole
        return state

    def classes(self) -> set[type]:
        return self._reader.classes() if self._reader else set()

    def close(self) -> None:
        if self._fd is not None:
            fd, self._fd, self._reader = self._fd, None, None
            # A forked process shares its parent's lock, and must leave it alone.
            (unlock if self._opener == os.getpid() else os.close)(fd)

    def _state(self) -> FillState | None:
        try:
            return None if self._fd is None else read_state(self._fd, self.file.layout)
        except OSError:
            return None

    def _read(self, slot: int) -> Any:
        if not self._reader:
            return MISSING
        try:
            sample = self._reader.read(slot)
        except OSError:  # The file is on a network filesystem, and another host has deleted it.
            return MISSING
        except DamagedRecord:
            self._report_damage()
            return MISSING
        if sample is MISSING and self._whole:
            self._report_damage()
        return sample

    def _report_damage(self) -> None:
        if self._reported:
            return
        self._reported = True
        if self._finished and self._fd is not None:
            from hpcfit.caching.storage.writing import mark_damaged

            mark_damaged(self._fd)
        warn(
            f"cache {self.file.key!r}: {self.file.path} is damaged; the samples that it lost are "
            "computed when read, until the next hpcfit.cache fills it again"
        )
