"""The files that hold the records.

Linux lets one process at a time write to a file, so a writer takes the first shard that nobody
has locked. Readers take no lock: what lies before a shard's `end` never changes, and a shard that
has been cut short never grows again.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hpcfit.node_memory.locks import try_to_lock, unlock
from hpcfit.node_memory.store.index import BYTES_PER_ENTRY

SHARDS = 64
_HEADER = struct.Struct("<4q")


class ShardHeader(NamedTuple):
    """A shard's header.

    It is written in one piece after the record, so a killed writer leaves the old header.
    """

    end: int = _HEADER.size
    entries: int = 0
    allowance: int = 0
    """Bytes of the budget that the shard has been granted and has not used yet."""
    given_back: int = 0

    @property
    def stored_bytes(self) -> int:
        return self.end - _HEADER.size

    @property
    def taken_bytes(self) -> int:
        """What the shard counts for in the budget."""
        return self.stored_bytes + self.entries * BYTES_PER_ENTRY + self.allowance


def store_folder(node_folder: str) -> str:
    # The name changes with the format, in case two copies of hpcfit meet in one job.
    return f"{node_folder}/decoded-v2"


def shard_path(folder: str, number: int) -> str:
    return f"{folder}/shard-{number}"


def read_header(fd: int) -> ShardHeader:
    data = os.pread(fd, _HEADER.size, 0)
    return ShardHeader(*_HEADER.unpack(data)) if len(data) == _HEADER.size else ShardHeader()


def write_header(fd: int, header: ShardHeader) -> None:
    os.pwrite(fd, _HEADER.pack(*header), 0)


def read_headers(folder: str) -> list[ShardHeader]:
    headers = []
    for number in range(SHARDS):
        fd = os.open(shard_path(folder, number), os.O_RDONLY)
        try:
            headers.append(read_header(fd))
        finally:
            os.close(fd)
    return headers


@contextmanager
def free_shard(folder: str) -> Iterator[tuple[int, int]]:
    """Lock a shard, and yield its number and its descriptor."""
    for number in range(SHARDS):
        if (fd := try_to_lock(shard_path(folder, number))) is not None:
            try:
                yield number, fd
            finally:
                unlock(fd)
            return
    raise BlockingIOError("every shard is being written to")


def cut(folder: str, share: float) -> None:
    """Free the newest `share` of each shard's bytes. Shards that are locked are skipped."""
    for number in range(SHARDS):
        if (fd := try_to_lock(shard_path(folder, number))) is None:
            continue
        try:
            header = read_header(fd)
            if freed := min(header.stored_bytes, int(header.stored_bytes * share) + 1):
                header = header._replace(
                    end=header.end - freed,
                    # This is an estimate, since counting millions of records would take too long.
                    entries=header.entries * (header.stored_bytes - freed) // header.stored_bytes,
                    given_back=header.given_back + freed,
                )
                # Write the header before truncating, since readers check it after they have read.
                write_header(fd, header)
                os.ftruncate(fd, header.end)
        finally:
            unlock(fd)
