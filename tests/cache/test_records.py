"""Chunks written and read with no dataset behind them, which could stand in for a lost sample."""

import os
import struct
import tempfile
import zlib
from contextlib import contextmanager, suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hpcfit.caching.codec.encoding import encode
from hpcfit.caching.storage.layout import MISSING, CacheReader, DamagedRecord, FileLayout
from hpcfit.caching.storage.writing import CacheWriter, write_header
from hpcfit.node_memory.budget import CacheBudget, CacheFull

SALT = 0x04030201


class Writes:
    """A budget of so many writes of samples."""

    def __init__(self, allowed):
        self.left = allowed

    @contextmanager
    def spending(self, fd, size):
        self.left -= 1
        if self.left == -1:
            raise CacheFull("no more")
        yield


@contextmanager
def stored(chunks, budget=None):
    """A file whose first chunks are these, which have one length."""
    layout = FileLayout(bytes(range(1, 33)), 1024 * len(chunks[0]))
    with tempfile.TemporaryFile() as file, tempfile.TemporaryFile() as lock:
        write_header(file.fileno(), layout)
        writer = CacheWriter(file.fileno(), layout, lock.fileno(), budget or CacheBudget(None))
        with suppress(CacheFull):
            for chunk, samples in enumerate(chunks):
                writer.write_chunk(chunk, (encode(sample, 0) for sample in samples))
        yield file.fileno(), layout


def test_a_chunk_holds_the_documented_bytes():
    def skeleton(text, slot):
        return bytes([len(text)]) + text + struct.pack("<I", zlib.crc32(text, ~(SALT ^ slot)))

    with stored([[None] * 3, [-2, "é", 1]]) as (fd, layout):
        content = os.pread(fd, 10**6, 0)
    base, end = struct.unpack_from("<2Q", content, layout.pointer_at(0))
    ints, texts = skeleton(b'["int"]', 3), skeleton(b'["str"]', 4)
    body = struct.pack("<B3H", 128 + 3, 7, 9, 13) + b"\0\3" + b"\1\2\xc3\xa9" + b"\0\2"
    record = struct.pack("<BI", len(body), zlib.crc32(body, SALT ^ 3)) + body
    table = bytes([len(ints + texts), 0, len(ints)]) + struct.pack("<QIHHB", base, 3, 2, 2, 1)
    assert content[base:end] == ints + texts + record + table


@given(
    st.integers(1, 1024),
    st.sampled_from([0, 1, 100, 127, 500, 1020, 1030, 5000]),
    st.dictionaries(st.integers(0, 1023), st.integers(0, 70_000), max_size=20),
    st.integers(1, 300),
)
@example(1024, 0, dict.fromkeys(range(16), 4060), 300)  # The fullest record there can be.
@example(1024, 0, dict.fromkeys(range(16), 4400), 1)
@example(1024, 0, {0: 66_000}, 1)
@example(1024, 0, {1023: 3_000_000}, 1)
@settings(max_examples=60, deadline=None)
def test_samples_of_any_mix_of_sizes_and_forms_come_back(length, usual, odd, forms):
    samples = [
        {f"key{index % forms}": bytes([index % 251]) * odd.get(index, usual)}
        for index in range(length)
    ]
    with stored([samples, samples[::-1]]) as (fd, layout):
        reader = CacheReader(fd, layout)
        assert [reader.read(slot) for slot in range(2 * length)] == samples + samples[::-1]
        assert (reader.stored(), reader.read(2 * length)) == (2 * length, MISSING)


@pytest.mark.parametrize("size", [1, 2000])
def test_a_chunk_that_fits_in_part_keeps_whole_samples(size):
    samples = [{f"{index:3000}": bytes(size)} for index in range(1024)]
    with stored([samples], Writes(1)) as (fd, layout):
        reader = CacheReader(fd, layout)
        kept = reader.stored()
        assert 0 < kept < 1024
        assert list(map(reader.read, range(1024))) == samples[:kept] + [MISSING] * (1024 - kept)


def test_no_flipped_bit_gives_another_sample():
    # Any of these could pass for another: one size, and skeletons that take the same bytes.
    samples = [{"ab"[index % 3 == 1]: index} for index in range(20)]
    samples += [{"ba"[index == 38]: index} for index in range(20, 40)]
    with stored([samples[:20], samples[20:]]) as (fd, layout):
        pointers = range(layout.pointer_at(0), layout.pointer_at(2))
        for at in (*pointers, *range(layout.records_at, os.fstat(fd).st_size)):
            (sound,) = os.pread(fd, 1, at)
            for bit in range(8):
                os.pwrite(fd, bytes([sound ^ 1 << bit]), at)
                reader = CacheReader(fd, layout)
                for slot, sample in enumerate(samples):
                    with suppress(DamagedRecord):
                        assert reader.read(slot) in (sample, MISSING), (at, bit, slot)
            os.pwrite(fd, bytes([sound]), at)
        assert list(map(CacheReader(fd, layout).read, range(40))) == samples


def test_a_chunk_in_anothers_place_is_not_served():
    with stored([list(range(20)), list(range(20, 40))]) as (fd, layout):
        os.pwrite(fd, os.pread(fd, 8, layout.pointer_at(1)), layout.pointer_at(0))
        for slot in range(20):
            with pytest.raises(DamagedRecord):
                CacheReader(fd, layout).read(slot)


def test_a_table_that_overstates_its_records_serves_no_other_sample():
    # Taken for an 18th offset, the first sample's bytes point to that sample.
    samples = [struct.pack("<BH", index, 1 + 2 * 16) for index in range(20)]
    with stored([samples]) as (fd, layout):
        os.pwrite(fd, struct.pack("<H", 17), os.fstat(fd).st_size - 3)
        with pytest.raises(DamagedRecord):
            CacheReader(fd, layout).read(17)


def test_small_samples_share_their_checksums_and_offsets():
    with stored([[bytes(99)] * 1024]) as (fd, layout):  # 100 bytes each, with their length.
        assert os.fstat(fd).st_size - layout.records_at < 1024 * 103
