"""Fetching and storing by key. Every method raises OSError once the job's folder is gone."""

import errno
import fcntl
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from typing import NamedTuple, TypeVar

from hpcfit.node_memory.budget import CacheFull, store_grant
from hpcfit.node_memory.cache_dir import job_cache_dir
from hpcfit.node_memory.store import guard, index, records, shards
from hpcfit.node_memory.store.records import Decoded, StoredRecord

_Result = TypeVar("_Result")
_INDEX = "index"
_FULL = "full"
"""This file marks a store that has refused an entry for lack of room."""


class StoreStatistics(NamedTuple):
    entries: int
    """The number of entries. It is only an estimate once the store has been shrunk."""
    stored_bytes: int
    full: bool
    given_back_bytes: int


class DecodedStore:
    def __init__(self, node_folder: str, budget_bytes: int) -> None:
        self.folder = shards.store_folder(node_folder)
        self._cache_dir, self._budget_bytes = job_cache_dir(node_folder), budget_bytes

    def create(self) -> None:
        """Create all the files now, since one created later could race with the clean-up."""
        if os.path.exists(f"{self.folder}/{_INDEX}"):
            return
        for folder in (self._cache_dir.path, self.folder):  # The first is the budget's lock.
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
        paths = [shards.shard_path(self.folder, number) for number in range(shards.SHARDS)]
        for path in (*paths, f"{self.folder}/{guard.LOCK}", f"{self.folder}/{_INDEX}"):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))

    def fetch(
        self, key: bytes, rebuild: Callable[[StoredRecord], _Result]
    ) -> tuple[_Result, int] | None:
        """Return what `rebuild` makes of the key's record, and how long its decoding took."""
        with self._index() as index_fd, closing(self._records(index_fd, key)) as found:
            for record in found:
                result = rebuild(record)
                record.check()
                return result, record.decode_ns
        return None

    def put(self, key: bytes, decoded: Decoded, decode_ns: int) -> bool:
        """Return whether the key is stored or about to be. Raises CacheFull if there is no room."""
        if self._cache_dir.is_filling():  # That cache already stores what is being read.
            return False
        with self._index() as index_fd:
            try:
                # Lock the key, since packed runs with one seed read the same file at the same
                # moment.
                fcntl.lockf(index_fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _number(key))
            except (BlockingIOError, PermissionError):
                return True
            if list(self._records(index_fd, key)):
                return True
            try:
                with shards.free_shard(self.folder) as (number, fd):
                    at = self._append(fd, records.head(key, decoded, decode_ns), decoded)
                index.add(index_fd, key, at * shards.SHARDS + number)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.ENOMEM, errno.EDQUOT, errno.EFBIG):
                    raise
                raise CacheFull(f"writing failed ({error.strerror})") from None
        return True

    def mark_as_full(self) -> None:
        with suppress(OSError):
            os.close(os.open(f"{self.folder}/{_FULL}", os.O_WRONLY | os.O_CREAT, 0o600))

    def statistics(self) -> StoreStatistics:
        total = shards.ShardHeader(*map(sum, zip(*shards.read_headers(self.folder), strict=True)))
        return StoreStatistics(
            entries=total.entries,
            stored_bytes=total.end - shards.SHARDS * shards.ShardHeader().end,
            full=os.path.exists(f"{self.folder}/{_FULL}"),
            given_back_bytes=total.given_back,
        )

    @contextmanager
    def _index(self) -> Iterator[int]:
        fd = os.open(f"{self.folder}/{_INDEX}", os.O_RDWR)
        try:
            yield fd
        finally:
            os.close(fd)

    def _records(self, index_fd: int, key: bytes) -> Generator[StoredRecord, None, None]:
        for location in index.locations(index_fd, key):
            at, number = divmod(location, shards.SHARDS)
            fd = os.open(shards.shard_path(self.folder, number), os.O_RDONLY)
            try:
                if record := records.read_record(fd, at, key):
                    yield record
            finally:
                os.close(fd)

    def _append(self, fd: int, head: bytes, decoded: Decoded) -> int:
        header = shards.read_header(fd)
        if header.given_back:
            raise CacheFull("it has given memory back")
        at, end = header.end, header.end + len(head) + decoded.size
        cost = end - at + index.BYTES_PER_ENTRY
        if header.allowance < cost:
            with store_grant(self._cache_dir, self._budget_bytes, cost - header.allowance) as more:
                header = header._replace(allowance=header.allowance + more)
                shards.write_header(fd, header)
            guard.start_unless_running(self.folder)
        try:
            position = at
            for chunk in chain([head], decoded.chunks):
                rest = memoryview(chunk)
                while rest:
                    written = os.pwrite(fd, rest, position)
                    rest, position = rest[written:], position + written
            if position != end:
                raise ValueError(f"got {position - at} bytes for a record of {end - at}")
        except BaseException:
            os.ftruncate(fd, at)
            raise
        allowance = header.allowance - cost
        shards.write_header(
            fd, header._replace(end=end, entries=header.entries + 1, allowance=allowance)
        )
        return at


def _number(key: bytes) -> int:
    return int.from_bytes(key[:7], "little")
