"""Noticing that a dataset was changed after it was cached, as for new labels or another size.

The dataset is looked at before a loader starts its workers, once for each epoch's worth of reads,
and at the first read after the cache has handed out one of its attributes.
"""

import mmap
import os
import time
import weakref
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from functools import partial
from typing import Any

from hpcfit.caching import forking
from hpcfit.caching.fingerprint import fingerprint
from hpcfit.core.notes import warn

# Looking may take this long, or two looks if that is more, and this share of the time beyond that.
_SECONDS, _SHARE = 1.0, 0.05
# A loader forks its workers closer together than this, and before any of them reads.
_BETWEEN_FORKS = 1.0
_watches: "weakref.WeakSet[ChangeWatch]" = weakref.WeakSet()


class ChangeWatch:
    def __init__(
        self,
        key: str,
        state: Callable[[], Any],
        counters: Collection[Hashable],
        is_same: Callable[[], bool],
    ) -> None:
        """`state` returns what to look at, and `is_same` is the slower, final word on it."""
        self._key, self._state, self._counters, self._is_same = key, state, counters, is_same
        self.changed = self._busy = False
        self.due = True
        self.has_drawn = False
        """The cache itself has read the dataset, whose random transforms keep what they drew."""
        self.owner = os.getpid()
        self._started = time.monotonic()
        self._digest = fingerprint(state(), counters).digest
        self._cost = time.monotonic() - self._started
        self._spent = self._last_fork = 0.0
        self.read_since_fork = mmap.mmap(-1, 1)
        """Shared with the workers."""
        _watches.add(self)

    def look(self, *, at_any_cost: bool = False) -> None:
        began, self.due = time.monotonic(), False
        allowed = max(_SECONDS, 2 * self._cost) + _SHARE * (began - self._started)
        if self.changed or self._busy or (self._spent > allowed and not at_any_cost):
            return
        self._busy = True
        try:
            if fingerprint(self._state(), self._counters).digest != self._digest:
                self._confirm()
        finally:
            self._busy = self.has_drawn = False
            self._spent += time.monotonic() - began

    def _confirm(self) -> None:
        """The difference may be harmless, such as a file that a direct read has opened."""
        with suppress(Exception):  # The training has freed the dataset, and has only the cache.
            self.changed = not (self.has_drawn or self._is_same())
        self._digest = fingerprint(self._state(), self._counters).digest
        if self.changed:
            warn(
                f"cache {self._key!r}: the dataset has changed, so its samples are computed on "
                "every read from now on; call hpcfit.cache again after the change, or make the "
                "change in transform="
            )

    def before_fork(self) -> None:
        paused = time.monotonic() - self._last_fork > _BETWEEN_FORKS
        if self.owner == os.getpid() and (paused or self.due or self.read_since_fork[0]):
            self.read_since_fork[0] = False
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
