"""Loaders that a thread reads ahead, and hands over to the training through a queue.

That thread waits for batches much of the time, whether or not the training does. So the wait
that counts is the training's, in `Queue.get`.
"""

import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hpcfit.runtime.hooks.wrapping import hidden
from hpcfit.runtime.loaders.learning import counts
from hpcfit.runtime.loaders.registry import ByIdentity

if TYPE_CHECKING:
    from hpcfit.runtime.loaders.base import BatchStream

_thread = threading.local()
_readers: "ByIdentity[BackgroundReader]" = ByIdentity()


class BackgroundReader:
    """Tracks a stream that is read outside the main thread."""

    def __init__(self, stream: "BatchStream") -> None:
        self._stream = weakref.ref(stream)
        self.lock = threading.Lock()
        """The reading thread holds this lock while it gets a batch."""
        self.hands_over = False
        self.reset()

    def reset(self) -> None:
        self._fetched, self._exhausted, self._asked, self._ended = 0, False, False, False

    @hidden
    def take(self, fetch: Callable[[], Any]) -> Any:
        # Whatever this thread puts in a queue during the fetch is not a batch.
        _thread.reader = None
        stream = self._stream()
        # Until the optimizer steps elsewhere, this thread may be the training's own.
        trains = not self.hands_over and counts.thread in (None, threading.get_ident())
        try:
            if trains and stream:
                batch = stream.timed(fetch)
            else:
                with self.lock:
                    batch = fetch()
        except StopIteration:
            self._exhausted = True
            raise
        self._fetched += 1
        _thread.reader = None if counts.thread == threading.get_ident() else self
        return batch

    def before_get(self) -> None:
        """Start timing a wait. The training may poll, so only the first of several calls counts."""
        if (stream := self._stream()) is None or self._asked or self._ended:
            return
        if not self.hands_over:
            self.hands_over, stream.batches = True, 0
            stream.loader.forget_step()
        self._asked = True
        stream.ask()

    def after_get(self, got_one: bool) -> None:
        if (stream := self._stream()) is None or not self._asked:
            return
        # Whatever comes after the last batch only marks the end.
        self._ended = self._exhausted and stream.batches >= self._fetched
        if got_one or self._ended:
            self._asked = False
            stream.answer(StopIteration() if self._ended else None)


def reader_for(source: Any) -> BackgroundReader | None:
    trainer = counts.thread or threading.main_thread().ident
    return _readers.get(source) if threading.get_ident() == trainer else None


def note_put(target: Any) -> None:
    """Note a queue as the batch queue if a thread puts into it right after reading a batch."""
    if reader := getattr(_thread, "reader", None):
        _readers.put(target, reader)
