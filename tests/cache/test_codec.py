"""The codec on its own, over generated samples."""

import json

from cache.forms import any_sample, assert_same
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcfit.caching.codec.decoding import Cursor, decoder
from hpcfit.caching.codec.encoding import encode, put_count


@given(any_sample)
@settings(max_examples=200)
def test_a_sample_is_decoded_from_exactly_its_bytes(sample):
    skeleton, payload = encode(sample, 0)
    stored = bytearray(b"before" + payload + b"after")
    cursor = Cursor(memoryview(stored), len("before"))
    decoded = decoder(json.dumps(skeleton).encode())(cursor)
    assert stored[cursor.at :] == b"after"
    stored[:] = bytes(len(stored))  # What was decoded is a copy.
    assert_same(decoded, sample)


@given(st.lists(st.integers(min_value=0)))
def test_counts_follow_each_other(numbers):
    stored = bytearray()
    for number in numbers:
        put_count(number, stored)
    cursor = Cursor(memoryview(stored), 0)
    assert [cursor.count() for _ in numbers] == numbers
    assert cursor.at == len(stored)
