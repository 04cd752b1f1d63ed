"""One entry in a shard: its key, a description for the reader, and the decoded bytes."""

import marshal
import os
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from hpcfit.node_memory.store.shards import read_header

# The header has the key, the decoding time in ns, and the sizes of the content and description.
_HEAD = struct.Struct("<32sQQI")
_READ_AHEAD = 256


class Decoded(NamedTuple):
    """The decoded content that a file reader wants to store."""

    description: Any
    """Metadata for the reader, made of strings, numbers, and tuples of them."""
    size: int
    chunks: Iterable[bytes | memoryview]
    """The content, `size` bytes in all. It is iterated only if the store has room."""


class RecordGone(OSError):
    """The store was shrunk, and the record removed, while the record was being read."""


class StoredRecord(NamedTuple):
    fd: int
    start: int
    size: int
    description: Any
    decode_ns: int

    def read_into(self, buffer: memoryview, at: int = 0) -> None:
        """Fill a buffer of bytes with the content from `at` on."""
        if at + len(buffer) > self.size:
            raise ValueError(f"the record has {self.size} bytes, not {at + len(buffer)}")
        while buffer:  # One call reads at most 2 GB.
            if not (count := os.preadv(self.fd, [buffer], self.start + at)):
                raise RecordGone
            buffer, at = buffer[count:], at + count

    def read(self, at: int, size: int) -> bytes:
        if at + size > self.size:
            raise ValueError(f"the record has {self.size} bytes, not {at + size}")
        if len(data := os.pread(self.fd, size, self.start + at)) < size:
            raise RecordGone
        return data

    def check(self) -> None:
        """Raise RecordGone if the record was removed, since the bytes read may be wrong."""
        if self.start + self.size > read_header(self.fd).end:
            raise RecordGone


def head(key: bytes, decoded: Decoded, decode_ns: int) -> bytes:
    description = marshal.dumps(decoded.description, 4)
    return _HEAD.pack(key, decode_ns, decoded.size, len(description)) + description


def read_record(fd: int, at: int, key: bytes) -> StoredRecord | None:
    data = os.pread(fd, _READ_AHEAD, at)
    if len(data) < _HEAD.size or not data.startswith(key):
        return None
    _, decode_ns, size, described = _HEAD.unpack_from(data)
    if (length := _HEAD.size + described) > len(data):
        data = os.pread(fd, length, at)
    if at + length + size > read_header(fd).end:
        return None
    description = marshal.loads(data[_HEAD.size : length])
    return StoredRecord(fd, at + length, size, description, decode_ns)
