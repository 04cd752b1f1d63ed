"""Appending to a cache file, from several processes of one node.

Nothing is written through a mapping, so a full filesystem is an error and never a SIGBUS.
"""

import errno
import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from hpcfit.caching.codec.encoding import EncodedSample
from hpcfit.caching.storage.chunks import blocks, samples_per_record
from hpcfit.caching.storage.layout import (
    END_AT,
    FINISHED_AT,
    FLAGS_AT,
    NUMBER,
    SEAL,
    STORED_AT,
    TABLE,
    FileLayout,
)
from hpcfit.node_memory.budget import CacheBudget, CacheFull

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_at(fd: int, data: bytes | bytearray, at: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, at)
        rest, at = rest[written:], at + written


def write_header(fd: int, layout: FileLayout) -> None:
    # Write real zeros: on a full tmpfs, reading a hole through a mapping also raises SIGBUS.
    header = layout.identity() + NUMBER.pack(layout.records_at)
    write_at(fd, header.ljust(layout.records_at, b"\0"), 0)


def mark_damaged(fd: int) -> None:
    """Make the file look cut short, so that the next `hpcfit.cache` fills it again."""
    with suppress(OSError), open(f"/proc/self/fd/{fd}", "r+b", buffering=0) as file:
        write_at(file.fileno(), b"\xff" * NUMBER.size, END_AT)


@contextmanager
def _needing_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        raise CacheFull(f"writing failed ({error.strerror})") from None


class CacheWriter:
    """Appends chunks to a cache file. `fill_lock` is the fill's lock file, which forks inherit."""

    def __init__(self, fd: int, layout: FileLayout, fill_lock: int, budget: CacheBudget) -> None:
        self.fd, self.layout, self.fill_lock, self._budget = fd, layout, fill_lock, budget

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        # Unlike flock, lockf belongs to one process, even on an inherited descriptor.
        fcntl.lockf(self.fill_lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self.fill_lock, fcntl.LOCK_UN)

    def missing_chunks(self) -> list[int]:
        flags = os.pread(self.fd, self.layout.chunks, FLAGS_AT)
        return [chunk for chunk, flag in enumerate(flags) if not flag]

    def write_chunk(self, chunk: int, samples: Iterable[EncodedSample]) -> None:
        """Store the samples, or as many as fit and then raise CacheFull."""
        per_record, samples = samples_per_record(samples, self.layout.chunk_size)
        first_slot, stored = chunk * self.layout.chunk_size, 0
        records: list[int] = []
        skeletons: list[int] = []
        try:
            for block in blocks(samples, per_record, first_slot, self.layout.salt):
                entries = len(records + skeletons + block.records + block.skeletons)
                at = self._append(block.data, spare=TABLE.size + NUMBER.size * entries)
                records += [at + start for start in block.records]
                skeletons += [at + start for start in block.skeletons]
                stored = block.samples
        except CacheFull:
            if stored:
                self._commit(chunk, _table(records, skeletons, stored, per_record))
            raise
        self._commit(chunk, _table(records, skeletons, stored, per_record))

    def finish(self, stored: int) -> None:
        # A network filesystem may report only now that earlier writes found no space.
        os.fsync(self.fd)
        write_at(self.fd, NUMBER.pack(stored), STORED_AT)
        write_at(self.fd, b"\1", FINISHED_AT)
        os.fsync(self.fd)

    def seal(self) -> None:
        with suppress(OSError):
            os.utime(self.fd, ns=(int(time.time()) * 10**9 + SEAL,) * 2)

    def withdraw_chunks(self) -> None:
        """Clear all chunk flags, so that processes with the file open stop reading its samples."""
        write_at(self.fd, bytes(self.layout.chunks), FLAGS_AT)

    def _commit(self, chunk: int, table: bytes) -> None:
        end = self._append(table) + len(table)
        with _needing_space():  # On a copy-on-write filesystem, overwriting needs space too.
            write_at(self.fd, NUMBER.pack(end), self.layout.pointer_at(chunk))
            write_at(self.fd, b"\1", FLAGS_AT + chunk)

    def _append(self, data: bytes | bytearray, spare: int = 0) -> int:
        with self.exclusive(), self._budget.spending(self.fd, len(data) + spare):
            at = os.fstat(self.fd).st_size
            if at < self.layout.records_at or at < NUMBER.unpack(os.pread(self.fd, 8, END_AT))[0]:
                # Appending would turn what was lost into zeros that look like samples.
                raise OSError(errno.EIO, "the cache file was cut short during the fill")
            with _needing_space():
                try:
                    write_at(self.fd, data, at)
                    write_at(self.fd, NUMBER.pack(at + len(data)), END_AT)
                except OSError:
                    os.ftruncate(self.fd, at)
                    raise
        return at


def _table(records: list[int], skeletons: list[int], samples: int, per_record: int) -> bytes:
    base = skeletons[0]
    width = ((records[-1] - base).bit_length() + 7) // 8
    offsets = b"".join((at - base).to_bytes(width, "little") for at in records + skeletons)
    return offsets + TABLE.pack(base, samples, len(skeletons), per_record - 1, width)
