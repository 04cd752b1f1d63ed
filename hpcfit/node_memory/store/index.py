"""A hash table in a sparse file, which grows without locks and without moving anything.

A key has one bucket in each level, and goes into the first that has room. A level is four times
as large as the one before it, and takes memory only once something overflows into it.

The index only gives hints. Two writers may race for a slot, and then one entry is lost; a reader
may see half a slot, and then finds another key in the record.
"""

import os
import struct
from collections.abc import Iterator

# A slot has the key's first 8 bytes and the record's location, which is never 0.
_SLOT = struct.Struct("<8sQ")
_BUCKET_BYTES = 32 * _SLOT.size
_FIRST_BUCKETS = 16
_LEVELS = 12
_EMPTY = bytes(_SLOT.size)

BYTES_PER_ENTRY = 96
"""The approximate worst case, reached when every page of a new level has been touched."""


def _buckets(fd: int, key: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the position and content of a key's buckets, up to the first that has room."""
    number = int.from_bytes(key[8:16], "little")
    before, count = 0, _FIRST_BUCKETS
    for _ in range(_LEVELS):
        at = (before + number % count) * _BUCKET_BYTES
        bucket = os.pread(fd, _BUCKET_BYTES, at).ljust(_BUCKET_BYTES, b"\0")
        yield at, bucket
        if bucket.endswith(_EMPTY):
            return
        before, count = before + count, count * 4


def locations(fd: int, key: bytes) -> Iterator[int]:
    """Yield where the key's record may be."""
    start = key[:8]
    for _, bucket in _buckets(fd, key):
        if start in bucket:
            yield from (where for each, where in _SLOT.iter_unpack(bucket) if each == start)


def add(fd: int, key: bytes, location: int) -> None:
    *_, (at, bucket) = _buckets(fd, key)
    if bucket.endswith(_EMPTY):
        taken = -(-len(bucket.rstrip(b"\0")) // _SLOT.size)
        os.pwrite(fd, _SLOT.pack(key[:8], location), at + taken * _SLOT.size)
