"""The steps that every hook takes: look the read up, fetch it, or else keep what was decoded.

None of them raises an error of its own. The hook calls the library's function between them.
"""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from hpcfit.core.errors import raise_if_from_signal_handler
from hpcfit.node_memory.store.records import Decoded, StoredRecord
from hpcfit.records import variables
from hpcfit.runtime import context
from hpcfit.runtime.boost.decode.client import store_client
from hpcfit.runtime.boost.decode.sources import Source, identify
from hpcfit.runtime.hooks.counts import PASSED_ON, SERVED
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.switch import boost_switch

_Result = TypeVar("_Result")
Inputs = tuple[Source | None, Any] | None
"""The source to read, and all else that affects the result, as values with a complete repr."""

# The assumed cost of a fetch, without its key. It is set well above the real cost, since a small
# gain is not worth the memory.
FETCH_NS, FETCH_NS_PER_BYTE = 150_000, 0.6
# After so many reads in a row that gained nothing, look-ups get a hundredth of the time.
MAX_WASTED_READS, MAX_WASTED_NS = 32, 20_000_000
_REST = 100
_NO_ROOM = "no room in the store"
_NOT_KEPT = "formats or arguments that are not kept"
# These errors do not turn the hook off. The library reports a missing, closed or damaged file
# itself, and a missing store needs no report.
_UNREMARKABLE = (OSError, ValueError, EOFError, MemoryError)


class _Thread(threading.local):
    inside_another = False
    """True while a call runs whose own result is to be kept, so that its reads need not be."""


_thread = _Thread()


def library_build(version: str, *files: str) -> tuple[Any, ...]:
    """Identify a library, since two builds of one release can decode differently."""
    return version, [(file, (s := os.stat(file)).st_size, s.st_mtime_ns) for file in files]


class HookedReader:
    def __init__(self, hook: InstalledHook, *build: Any) -> None:
        self.client = store_client(hook.node_folder, context.number(variables.CACHE_BYTES) or 0)
        self._hook, self._counts = hook, hook.counts()
        self._salt = ascii((hook.name, build)).encode()
        self._paused_until = 0.0
        self._fruitless_reads = self._fruitless_ns = 0

    def is_resting(self) -> bool:
        """Return whether a look-up would do nothing now, so that a hook need not prepare one."""
        return _thread.inside_another or time.monotonic() < self._paused_until

    def look_up(self, inputs: Callable[..., Inputs], /, *args: Any, **kwargs: Any) -> "Lookup":
        """Start the lookup of one read.

        `inputs` is called with the other arguments, and returns None to leave the read to the
        library.
        """
        if _thread.inside_another or not boost_switch.is_on:
            return Lookup(self)
        if time.monotonic() < self._paused_until:
            self._counts.add(
                (self._hook.name, PASSED_ON, "not looked up, as recent reads gained nothing")
            )
            return Lookup(self)
        try:
            started = time.thread_time_ns()
            source, arguments = inputs(*args, **kwargs) or (None, None)
            if source is not None and (identity := identify(source)):
                described = b"%s %s %s" % (self._salt, ascii(arguments).encode(), identity)
                key, key_ns = hashlib.sha256(described).digest(), time.thread_time_ns() - started
                self.client.poll()
                return _KeyedLookup(self, key, source, identity, key_ns)
        except Exception as error:
            self.failed(error)
        self._counts.add((self._hook.name, PASSED_ON, _NOT_KEPT))
        return Lookup(self)

    def failed(self, error: Exception) -> None:
        raise_if_from_signal_handler(error)
        if not isinstance(error, _UNREMARKABLE):
            self._paused_until = float("inf")
            self._hook.failed(error)

    def ended(self, *, miss: str = "", useful: bool, saved_ns: int) -> None:
        """Count a read, and pause lookups if they keep gaining nothing.

        `miss` is the reason why the read was not served from the store.
        """
        if useful:
            self._fruitless_reads = self._fruitless_ns = 0
        else:
            self._fruitless_reads += 1
            self._fruitless_ns -= saved_ns
            if self._fruitless_reads > MAX_WASTED_READS and self._fruitless_ns > MAX_WASTED_NS:
                rest = _REST * self._fruitless_ns / self._fruitless_reads / 1e9
                self._paused_until = max(self._paused_until, time.monotonic() + rest)
        self._counts.add((self._hook.name, PASSED_ON if miss else SERVED, miss), 1, saved_ns)


class Lookup:
    """The lookup of one read. This base class does nothing, and leaves the read to the library."""

    def __init__(self, reader: HookedReader) -> None:
        self._reader = reader

    def fetch(self, rebuild: Callable[[StoredRecord], _Result]) -> _Result | None:
        """Return what `rebuild` makes of the stored record, or None."""
        return None

    def keep(self, describe: Callable[..., Decoded | None], *args: Any) -> bool:
        """Store `describe(*args)`, right after the library has decoded without an error.

        Return whether it is in the store.
        """
        return False

    def alone(self) -> AbstractContextManager[None]:
        """Keep other hooks from storing what the block reads on the way to this result."""
        return nullcontext()


class _KeyedLookup(Lookup):
    def __init__(
        self, reader: HookedReader, key: bytes, source: Source, identity: bytes, key_ns: int
    ) -> None:
        super().__init__(reader)
        self._key, self._source, self._identity = key, source, identity
        self._key_ns = self._spent_ns = key_ns
        self._decoding_since = 0

    def fetch(self, rebuild: Callable[[StoredRecord], _Result]) -> _Result | None:
        started, found = time.thread_time_ns(), None
        try:
            found = self._reader.client.store.fetch(self._key, rebuild)
        except Exception as error:
            self._reader.failed(error)
        self._decoding_since = time.thread_time_ns()
        self._spent_ns += self._decoding_since - started
        if found is None:
            return None
        self._reader.ended(useful=True, saved_ns=found[1] - self._spent_ns)
        return found[0]

    def keep(self, describe: Callable[..., Decoded | None], *args: Any) -> bool:
        started, stored = time.thread_time_ns(), False
        decode_ns = started - self._decoding_since
        miss = _NOT_KEPT
        try:
            if self._reader.client.is_full():  # Describing can take as long as decoding.
                miss = _NO_ROOM
            elif decoded := describe(*args):
                miss = "quicker to decode than to fetch"
                if decode_ns > 2 * self._key_ns + FETCH_NS + FETCH_NS_PER_BYTE * decoded.size:
                    checked = decoded._replace(chunks=self._if_unchanged(decoded))
                    miss = _NO_ROOM
                    stored = self._reader.client.put(self._key, checked, decode_ns)
        except Exception as error:
            self._reader.failed(error)
        spent_ns = self._spent_ns + time.thread_time_ns() - started
        self._reader.ended(
            miss="first reads" if stored else miss, useful=stored, saved_ns=-spent_ns
        )
        return stored

    @contextmanager
    def alone(self) -> Iterator[None]:
        _thread.inside_another = True
        try:
            yield
        finally:
            _thread.inside_another = False

    def _if_unchanged(self, decoded: Decoded) -> Iterator[bytes | memoryview]:
        yield from decoded.chunks
        if not isinstance(self._source, bytes) and identify(self._source) != self._identity:
            raise OSError("the file changed while it was decoded")
