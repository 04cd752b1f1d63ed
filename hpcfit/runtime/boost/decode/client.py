"""A process's client for the node's decode store, and its messages to the user."""

import time
from functools import cache

from hpcfit.core.units import format_size
from hpcfit.node_memory.budget import CacheFull
from hpcfit.node_memory.store import guard
from hpcfit.node_memory.store.entries import DecodedStore
from hpcfit.node_memory.store.records import Decoded
from hpcfit.runtime.hooks.log import say_once

_RETRY_SECONDS = _POLL_SECONDS = 1.0


class StoreClient:
    """The client that all threads of a process share.

    It has no lock, since a fork could inherit one in the locked state. Races only cost time.
    """

    def __init__(self, folder: str, budget_bytes: int) -> None:
        self.store = DecodedStore(folder, budget_bytes)
        self._created = False
        self._next_try = self._next_poll = 0.0

    def poll(self) -> None:
        """Keep the store's guard running and report released memory. Call it before every read."""
        self._create()
        if (now := time.monotonic()) < self._next_poll:
            return
        self._next_poll = now + _POLL_SECONDS
        found = self.store.statistics()
        if found.stored_bytes:  # The store's guard may have ended with the run that started it.
            guard.start_unless_running(self.store.folder)
        if found.given_back_bytes:
            size = format_size(found.given_back_bytes)
            line = f"boost decode: memory ran short, so the store gave back {size}"
            say_once(line, topic="gave back")

    def is_full(self) -> bool:
        """Say whether the store has refused an entry so recently that trying again is a waste."""
        return time.monotonic() < self._next_try

    def put(self, key: bytes, decoded: Decoded, decode_ns: int) -> bool:
        try:
            return self.store.put(key, decoded, decode_ns)
        except CacheFull as reason:
            self._next_try = time.monotonic() + max(_RETRY_SECONDS, 100 * decode_ns / 1e9)
            self.store.mark_as_full()
            line = (
                f"boost decode: the store is full, so other files are decoded each time: {reason}"
            )
            say_once(line, topic="full")
            return False

    def _create(self) -> None:
        if not self._created:
            try:
                self.store.create()
            finally:
                # Never retry, or the store could reappear while the job removes it.
                self._created = True


store_client = cache(StoreClient)
