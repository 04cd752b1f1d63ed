"""Detects that a dataset has changed since it was cached, for example in its labels or size.

The dataset is checked before a loader starts its workers, at the start of an epoch without workers,
and at the first read after one of its attributes was accessed through the cache.
"""

import mmap
import os
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from hpcfit.caching.fill import forking
from hpcfit.core.errors import raise_if_from_signal_handler
from hpcfit.core.notes import warn

# Checks may take `_SECONDS` in all, or the time of two checks if that is more, plus `_SHARE` of the
# elapsed time.
_SECONDS, _SHARE = 1.0, 0.05
# A loader forks its workers less than this many seconds apart, and before any of them reads.
_BETWEEN_FORKS = 1.0
_watches: "weakref.WeakSet[ChangeWatch]" = weakref.WeakSet()


class Checks(NamedTuple):
    key: str
    fingerprint: Callable[[Any], bytes]
    is_same: Callable[[Any, bool], bool]
    """The slower, decisive comparison. It takes the dataset and the watch's `handed_out` flag."""


class ChangeWatch:
    def __init__(self, dataset: Any, length: int, checks: Checks) -> None:
        self._dataset, self.checks = dataset, checks
        self.changed = self._busy = False
        self.due = True
        self.handed_out = False
        """Whether the training has accessed the dataset through the cache since the last check."""
        self.has_drawn = False
        """Whether the cache has read the dataset itself, so its random transforms changed."""
        self.owner = os.getpid()
        self._started = time.monotonic()
        self._digest = checks.fingerprint(dataset)
        self._cost = time.monotonic() - self._started
        self._spent = self._last_fork = 0.0
        self._read, self._reads_since_length = bytearray(length), 0
        self._read_since_fork = mmap.mmap(-1, 1)  # Forked workers share this flag.
        _watches.add(self)

    def note_read(self, index: int) -> None:
        """Record a read. A second read of a sample means a new epoch, and makes a check due."""
        if not self._read_since_fork[0]:
            self._read_since_fork[0] = True
        if self.owner == os.getpid():
            if self._read[index]:
                self._read, self.due = bytearray(len(self._read)), True
            self._read[index] = True
            self._reads_since_length += 1

    def note_length(self) -> None:
        """Record a call of `len`, and make a check due if it seems to start an epoch.

        A sampler asks for the length as an epoch begins, but a wrapper may ask for every sample.
        """
        self.due |= self._reads_since_length > 1
        self._reads_since_length = 0

    def note_hand_out(self, value: Any) -> None:
        # A check would copy the dataset's memory into a worker, so in a worker only access to a
        # method triggers one.
        in_reach = callable(value) or self.owner == os.getpid()
        if in_reach and type(value) not in (int, float, bool, str):
            self.due = self.handed_out = True

    def look(self, *, at_any_cost: bool = False) -> None:
        began = time.monotonic()
        allowed = max(_SECONDS, 2 * self._cost) + _SHARE * (began - self._started)
        if self.changed or self._busy or (self._spent > allowed and not at_any_cost):
            return
        self._busy, self.due = True, False
        try:
            if self.checks.fingerprint(self._dataset) != self._digest:
                self._confirm()
            self.has_drawn = self.handed_out = False
        except BaseException:
            self.due = True  # A signal handler has cut the check short, so it is still owed.
            raise
        finally:
            self._busy = False
            self._spent += time.monotonic() - began

    def _confirm(self) -> None:
        """Decide whether a new fingerprint means a real change, and warn if it does.

        The difference may be harmless, such as a file that a direct read has opened.
        """
        try:
            if self.handed_out or not self.has_drawn:
                self.changed = not self.checks.is_same(self._dataset, self.handed_out)
        except Exception as error:
            # This fails if the training has freed the dataset's data and uses only the cache.
            raise_if_from_signal_handler(error)
        self._digest = self.checks.fingerprint(self._dataset)
        if self.changed:
            warn(
                f"cache {self.checks.key!r}: the dataset has changed, so its samples are computed "
                "on every read from now on; call hpcfit.cache again after the change, or make the "
                "change in transform="
            )

    def before_fork(self) -> None:
        paused = time.monotonic() - self._last_fork > _BETWEEN_FORKS
        if self.owner == os.getpid() and (paused or self.due or self._read_since_fork[0]):
            self._read_since_fork[0] = False
            self.look()

    def after_fork(self) -> None:
        self._last_fork = time.monotonic()


def _tell_each(event: Callable[[ChangeWatch], None]) -> None:
    for watch in () if forking.under_way else list(_watches):
        event(watch)


os.register_at_fork(
    before=partial(_tell_each, ChangeWatch.before_fork),
    after_in_parent=partial(_tell_each, ChangeWatch.after_fork),
)
