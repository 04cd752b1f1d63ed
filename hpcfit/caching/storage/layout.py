"""Where things are in a cache file, and reading one.

docs/development/cache-format.md describes the format.
The file only grows. A chunk of samples counts once its flag is set, which is written last, and
its table follows its records: so a chunk whose table is inside the file is whole.
"""

import json
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from zlib import crc32

from hpcfit.caching.codec.decoding import Cursor, UnknownForm, decoder, named_classes
from hpcfit.core.errors import raise_if_from_signal_handler

VERSION = 2
_IDENTITY = struct.Struct("<8sIIQ32s")
NUMBER = struct.Struct("<Q")
# The identity is followed by the bytes written, the samples stored, a flag for the end of the fill,
# and the chunks' flags.
END_AT, STORED_AT, FINISHED_AT, FLAGS_AT = (_IDENTITY.size + 8 * field for field in range(4))
# A table's offsets are followed by their base, the numbers of samples and of skeletons, the samples
# per record minus one, and the width of an offset.
TABLE = struct.Struct("<QIHHB")
CHECKSUM = struct.Struct("<I")
SAMPLE_OFFSET = struct.Struct("<H")
# This is added to a record's sample count if each sample starts with its skeleton's number.
# Otherwise all its samples use the first skeleton.
NUMBERED = 128
# When a fill in RAM ends, the nanoseconds of the file's mtime are set to this value. Any later
# write changes them.
SEAL = 123_456_789
# Records up to this size are checked on every read. That is cheap, and remembering the check would
# take memory.
_ALWAYS_CHECKED = 4096

MISSING: Any = object()


class DamagedRecord(Exception):
    """The stored bytes are not those that were written."""


class FileLayout(NamedTuple):
    """A cache file's identity and size. A slot is one draw of a sample: draw × length + index."""

    digest: bytes
    slots: int
    version: int = VERSION

    @property
    def chunk_size(self) -> int:
        # This gives enough chunks to keep a large node's cores evenly busy, yet few tables.
        return max(1, min(self.slots // 1024, 1024))

    @property
    def chunks(self) -> int:
        return -(-self.slots // self.chunk_size)

    @property
    def records_at(self) -> int:
        return self.pointer_at(self.chunks)

    def pointer_at(self, chunk: int) -> int:
        return FLAGS_AT + self.chunks + NUMBER.size * chunk

    @property
    def salt(self) -> int:
        """The seed of each checksum. It is mixed with the slot, so a misplaced record fails."""
        return int.from_bytes(self.digest[:4], "little")

    def identity(self) -> bytes:
        return _IDENTITY.pack(b"hpcfit\0c", self.version, self.chunk_size, self.slots, self.digest)


def skeleton_salt(salt: int, first_slot: int, number: int) -> int:
    """Return the seed of a skeleton's checksum, which no other skeleton or record shares."""
    return salt ^ 0xFFFFFFFF ^ (first_slot + number)


class FillState(NamedTuple):
    size: int
    stored: int
    finished: bool
    whole: bool


def read_state(fd: int, layout: FileLayout) -> FillState | None:
    """Read the header. None means that the file is another cache's, or was cut short."""
    header = os.pread(fd, FLAGS_AT, 0)
    if len(header) < FLAGS_AT or not header.startswith(layout.identity()):
        return None
    end, stored, finished = struct.unpack_from("<3Q", header, END_AT)
    if os.fstat(fd).st_size < max(end, layout.records_at):
        return None
    return FillState(end, stored, bool(finished), bool(finished) and stored == layout.slots)


# A table is the position, base and width of its offsets, then the numbers of samples, samples per
# record, records and skeletons. Each read builds one, and a plain tuple is the fastest to build.
_Table = tuple[int, int, int, int, int, int, int]


class CacheReader:
    """Reads the samples of an open file, which may still be growing."""

    def __init__(
        self, fd: int, layout: FileLayout, checked: memoryview | None = None, in_ram: bool = False
    ) -> None:
        """`checked` has one number per slot, to remember which large records passed their check."""
        self._version, self._salt, self._checked = layout.version, layout.salt, checked
        self._in_ram = in_ram
        self._fd, self._chunks, self._chunk_size = fd, layout.chunks, layout.chunk_size
        self._pointers_at, self._records_at = layout.pointer_at(0), layout.records_at
        self._data = memoryview(b"")
        # Most datasets have one skeleton. Remember the chunks that start with it, to read it once.
        self._usual_skeleton, self._first_skeletons = b"", [b""] * layout.chunks

    def read(self, slot: int) -> Any:
        """Return the sample or MISSING, or raise DamagedRecord."""
        chunk, position = divmod(slot, self._chunk_size)
        # Get the size on every read: past the end of a file, a mapping gives zeros and then SIGBUS.
        status = os.fstat(self._fd)
        try:
            if not (table := self._table(chunk, status.st_size)):
                return MISSING
            at, base, width, samples, per_record, _, _ = table
            if position >= samples:
                return MISSING
            entry, member = divmod(position, per_record)
            sample = self._entry(base, at + entry * width, width)
            numbered = self._version == 1 or self._enter(sample, slot - member, member, status)
            number = sample.count() if numbered else 0
            if number or not (skeleton := self._first_skeletons[chunk]):
                skeleton = self._skeleton(table, chunk, number)
        except (IndexError, struct.error):
            raise DamagedRecord from None
        try:
            return decoder(skeleton)(sample)
        except (UnknownForm, ImportError, MemoryError):
            raise
        except Exception as error:
            raise_if_from_signal_handler(error)
            if self._version > 1:
                raise
            # Format 1 has no checksums, so a decoding error is the only sign of damage.
            raise DamagedRecord from error

    def stored(self) -> int:
        return sum(samples for _, (_, _, _, samples, *_) in self._tables())

    def classes(self) -> set[type]:
        """Return the loaded classes that the samples are made of."""
        skeletons, classes = set(), set[type]()
        for chunk, table in self._tables():
            for number in range(table[-1]):
                # Damage is reported when a sample is read.
                with suppress(IndexError, struct.error, DamagedRecord):
                    skeletons.add(self._skeleton(table, chunk, number))
        for text in skeletons:
            with suppress(ValueError):
                classes.update(named_classes(json.loads(text)))
        return classes

    def _enter(self, record: Cursor, slot: int, member: int, status: os.stat_result) -> bool:
        """Check the record that starts with `slot`, and move to one of its samples.

        Return whether the sample begins with its skeleton's number.
        """
        data, size = self._data, record.count()
        start = record.at + CHECKSUM.size
        # A checksum costs several times a read, so a large record is not checked every time.
        if size <= _ALWAYS_CHECKED or self._checked is None:
            self._check(slot, start, size)
        elif not (self._in_ram and status.st_mtime_ns % 10**9 == SEAL):
            stamp = hash((status.st_ino, status.st_mtime_ns, start, size)) & 0xFFFFFFFF | 1
            if self._checked[slot] != stamp:
                self._check(slot, start, size)
                self._checked[slot] = stamp
        if member >= data[start] % NUMBERED:
            raise DamagedRecord
        (offset,) = SAMPLE_OFFSET.unpack_from(data, start + 1 + SAMPLE_OFFSET.size * member)
        record.at = start + offset
        return data[start] > NUMBERED

    def _skeleton(self, table: _Table, chunk: int, number: int) -> bytes:
        at, base, width, _, _, records, _ = table
        stored = self._entry(base, at + (records + number) * width, width)
        text = bytes(stored.blob())
        if self._version > 1:
            salt = skeleton_salt(self._salt, chunk * self._chunk_size, number)
            if (crc32(text, salt),) != CHECKSUM.unpack_from(self._data, stored.at):
                raise DamagedRecord
        usual = self._usual_skeleton = self._usual_skeleton or text
        if not number and text == usual:
            self._first_skeletons[chunk] = usual
        return text

    def _check(self, slot: int, start: int, size: int) -> None:
        (expected,) = CHECKSUM.unpack_from(self._data, start - CHECKSUM.size)
        if crc32(self._data[start : start + size], self._salt ^ slot) != expected:
            raise DamagedRecord

    def _entry(self, base: int, at: int, width: int) -> Cursor:
        return Cursor(self._data, base + int.from_bytes(self._data[at : at + width], "little"))

    def _tables(self) -> Iterator[tuple[int, _Table]]:
        size = os.fstat(self._fd).st_size
        for chunk in range(self._chunks):
            if table := self._table(chunk, size):
                yield chunk, table

    def _table(self, chunk: int, size: int) -> _Table | None:
        """Return the chunk's table, or None if it has no valid one in a file of this size."""
        if size < self._records_at:
            return None
        if size > len(self._data):
            self._data = memoryview(mmap.mmap(self._fd, size, access=mmap.ACCESS_READ))
        if not self._data[FLAGS_AT + chunk]:
            return None
        (end,) = NUMBER.unpack_from(self._data, self._pointers_at + NUMBER.size * chunk)
        if not self._records_at < end <= size:
            return None
        base, samples, forms, following, width = TABLE.unpack_from(self._data, end - TABLE.size)
        records = (samples + following) // (following + 1)
        at = end - TABLE.size - (records + forms) * width
        if not (0 < width <= 8 and 0 < forms <= samples <= self._chunk_size and base < at):
            return None
        return at, base, width, samples, following + 1, records, forms
