"""Packs a chunk's samples into checksummed records and skeletons, in blocks of about 1 MiB."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple
from zlib import crc32

from hpcfit.caching.codec.encoding import EncodedSample, Skeleton, put_count
from hpcfit.caching.storage.layout import CHECKSUM, NUMBERED, SAMPLE_OFFSET, skeleton_salt
from hpcfit.core.units import MIB

# Small samples share a record and its checksum. Records stay small, since a read checks the whole
# record.
_SHARED_BYTES, _SHARED_SAMPLES = 2048, 16
# With at most this many bytes of samples, a record and its index fit in 16-bit offsets.
_ADDRESSED_BYTES = 65_000
_BLOCK = MIB


class Block(NamedTuple):
    data: bytearray
    records: list[int]
    """Where the records start in `data`."""
    skeletons: list[int]
    """Where the skeletons that are new in this block start in `data`."""
    samples: int
    """The number of samples in this block and the earlier ones together."""


def samples_per_record(
    samples: Iterable[EncodedSample], chunk_size: int
) -> tuple[int, Iterator[EncodedSample]]:
    """Return how many samples share a record, and an iterator over all the samples.

    Some of the samples are computed here, to measure their size.
    """
    rest, computed, size = iter(samples), [], 0
    for sample in rest:
        computed.append(sample)
        size += len(sample[1])
        if 2 * size > _SHARED_BYTES * chunk_size:
            # The iterator frees the list once it is exhausted.
            return 1, chain(iter(computed), rest)
    largest = max(1, *(len(payload) for _, payload in computed))
    fitting = min(_SHARED_BYTES * len(computed) // max(1, size), _ADDRESSED_BYTES // largest)
    return max(1, min(fitting, _SHARED_SAMPLES, len(computed))), iter(computed)


def blocks(
    samples: Iterator[EncodedSample], per_record: int, first_slot: int, salt: int
) -> Iterator[Block]:
    numbers: dict[Skeleton, int] = {}
    data, records, skeletons = bytearray(), list[int](), list[int]()
    packed = 0
    while sharing := list(islice(samples, per_record)):
        members = []
        for skeleton, payload in sharing:
            if (number := numbers.get(skeleton)) is None:
                skeletons.append(len(data))
                _put_skeleton(skeleton, skeleton_salt(salt, first_slot, len(numbers)), data)
                number = numbers[skeleton] = len(numbers)
            members.append((number, payload))
        records.append(len(data))
        _put_record(members, salt ^ (first_slot + packed), data)
        packed += len(sharing)
        if len(data) >= _BLOCK:
            yield Block(data, records, skeletons, packed)
            data, records, skeletons = bytearray(), [], []
    if data:
        yield Block(data, records, skeletons, packed)


def _count(number: int) -> bytearray:
    out = bytearray()
    put_count(number, out)
    return out


def _put_skeleton(skeleton: Skeleton, salt: int, out: bytearray) -> None:
    text = json.dumps(skeleton, separators=(",", ":")).encode()
    out += _count(len(text)) + text + CHECKSUM.pack(crc32(text, salt))


def _put_record(members: list[tuple[int, bytearray]], salt: int, out: bytearray) -> None:
    """Append a record to `out`. `members` holds each sample's skeleton number and bytes."""
    numbered = any(number for number, _ in members)
    index = bytearray([len(members) + NUMBERED * numbered])
    parts, size = [index], 1 + SAMPLE_OFFSET.size * len(members)
    for number, payload in members:
        index += SAMPLE_OFFSET.pack(size)
        sample = [_count(number), payload] if numbered else [payload]
        parts += sample
        size += sum(map(len, sample))
    # Checksum part by part, since joining them would copy a sample that may be huge.
    checksum = salt
    for part in parts:
        checksum = crc32(part, checksum)
    out += _count(size) + CHECKSUM.pack(checksum)
    for part in parts:
        out += part
