"""Reading a part of a large array from the stored chunks that it touches.

Chunks are kept whole, so other parts of them are hits as well, but a fetch reads only what is used.
"""

import itertools
import math
import sys
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from hpcfit.node_memory.store.records import StoredRecord
from hpcfit.runtime.boost.decode import arrays
from hpcfit.runtime.boost.decode.reading import HookedReader, Inputs
from hpcfit.runtime.hooks.wrapping import hidden

Box = tuple[slice, ...]
"""A chunk's place in the array."""

# Copying this many bytes takes about as long as one more call to read.
_BYTES_PER_CALL = 64 * 1024


class _Span(NamedTuple):
    """What a read takes from one chunk, along one axis."""

    chunk: slice
    """The chunk's place in the array."""
    positions: Sequence[int]
    """Counted from the chunk's start."""
    target: slice


@hidden
def fill(
    result: Any,
    positions: Sequence[Sequence[int]],
    grid: tuple[Sequence[int], Sequence[int]],
    reader: HookedReader,
    inputs: Callable[[Box], Inputs],
    decode: Callable[[Box], Any],
) -> None:
    """Fill a new array with the elements at these rising positions along each axis.

    `grid` has the shapes of the whole array and of a chunk. At most one axis may have a list of
    positions, and the others a range.
    """
    result = result.reshape(list(map(len, positions)))
    for spans in itertools.product(*map(_spans, positions, *grid)):
        box, inside, target = zip(*spans, strict=True)
        lookup = reader.look_up(inputs, box)
        if not lookup.fetch(partial(_rebuild, inside, result[target])):
            chunk = decode(box)
            lookup.keep(arrays.describe, chunk)
            result[target] = chunk[tuple(map(_index, inside))]


def _spans(positions: Sequence[int], length: int, side: int) -> list[_Span]:
    spans, at = [], 0
    while at < len(positions):
        start = positions[at] - positions[at] % side
        end = bisect_left(positions, start + side, at)
        inside = _shifted(positions[at:end], start)
        spans.append(_Span(slice(start, min(start + side, length)), inside, slice(at, end)))
        at = end
    return spans


def _shifted(positions: Sequence[int], start: int) -> Sequence[int]:
    if type(positions) is range:
        return range(positions.start - start, positions[-1] + 1 - start, positions.step)
    return [each - start for each in positions]


def _index(positions: Sequence[int]) -> Any:
    if type(positions) is range:
        return slice(positions.start, positions.stop, positions.step)
    return positions


def _rebuild(inside: Sequence[Sequence[int]], target: Any, record: StoredRecord) -> bool:
    shape = record.description[0]
    strides = [math.prod(shape[axis + 1 :]) * target.itemsize for axis in range(len(shape))]
    _copy(record, 0, inside, strides, target)
    return True


def _copy(
    record: StoredRecord, at: int, inside: Sequence[Sequence[int]], strides: list[int], target: Any
) -> None:
    """Read from the first to the last element that is used, but skip large gaps between them."""
    first, last = (
        at + sum(each[end] * step for each, step in zip(inside, strides, strict=True))
        for end in (0, -1)
    )
    size, numpy = last - first + target.itemsize, sys.modules["numpy"]
    if size == target.nbytes and target.flags.c_contiguous:
        record.read_into(arrays.bytes_of(target), first)
    elif target.ndim > 1 and size - target.nbytes > len(target) * _BYTES_PER_CALL:
        for position, part in zip(inside[0], target, strict=True):
            _copy(record, at + position * strides[0], inside[1:], strides[1:], part)
    else:
        record.read_into(memoryview(memory := numpy.empty(size, "u1")), first)
        inside = [_shifted(each, each[0]) for each in inside]
        box = numpy.ndarray([each[-1] + 1 for each in inside], target.dtype, memory, 0, strides)
        target[...] = box[tuple(map(_index, inside))]
