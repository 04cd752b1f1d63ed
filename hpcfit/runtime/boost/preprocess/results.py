"""Turning a result into a record of the store, and back.

The structure is pickled, and the memory of its arrays and tensors follows it, so that a fetch reads
straight into the new ones. Strides, and which parts are one object or share a storage, stay as they
were. A result that could not be restored in full raises Unknown.
"""

import enum
import io
import pickle
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PosixPath
from types import FunctionType
from typing import Any

from hpcfit.node_memory.store.records import Decoded, StoredRecord
from hpcfit.runtime.boost.decode import arrays
from hpcfit.runtime.boost.preprocess.arguments import Arguments, is_plain_tensor
from hpcfit.runtime.boost.preprocess.libraries import Unknown


def describe(result: Any, arguments: Arguments) -> Decoded:
    file = io.BytesIO()
    pickler = _Pickler(file, arguments)
    # Without this, a subclass of Tensor would run its own code for every question about it.
    with sys.modules["torch"]._C.DisableTorchFunction():
        try:
            pickler.dump(result)
        except (pickle.PicklingError, AttributeError) as error:  # A class cannot be found by name.
            raise Unknown from error
        # Memory that two arrays share, or a result and its input, would come back as two copies.
        ranges = sorted([*pickler.ranges, *filter(None, map(_range_of, arguments.objects))])
    if any(first[1] > second[0] for first, second in pairwise(ranges)):
        raise Unknown
    structure = file.getbuffer()
    return Decoded(
        pickler.size, pickler.size + len(structure), _joined([*pickler.blocks, structure])
    )


def rebuild(record: StoredRecord, arguments: Arguments) -> Any:
    structure = record.read(record.description, record.size - record.description)
    record.check()  # Bytes of a record that has been removed must not be unpickled.
    return _Unpickler(structure, record, arguments).load()


def _joined(blocks: list[memoryview]) -> Iterator[bytes | memoryview]:
    """Join runs of small blocks, since a header has dozens and each chunk costs a system call."""
    small = bytearray()
    for block in blocks:
        if len(block) < 1 << 16:
            small += block
        else:
            yield from (bytes(small), block)
            small.clear()
    yield bytes(small)


def _range_of(value: Any) -> tuple[int, int] | None:
    """Return the addresses at which an array's or a tensor's memory starts and ends."""
    if isinstance(value, sys.modules["torch"].Tensor):
        storage = value.untyped_storage()
        start, size = storage.data_ptr(), storage.nbytes()
        return (start, start + size) if size else None
    if not isinstance(value, sys.modules["numpy"].ndarray) or not value.size:
        return None
    start = value.__array_interface__["data"][0]
    reach = [(length - 1) * step for length, step in zip(value.shape, value.strides, strict=True)]
    below, above = sum(min(0, each) for each in reach), sum(max(0, each) for each in reach)
    return start + below, start + above + value.itemsize


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, arguments: Arguments) -> None:
        super().__init__(file, 4)
        self._arguments, self._numpy = arguments, sys.modules["numpy"]
        self._torch = torch = sys.modules["torch"]
        self._by_value = {PosixPath, slice, torch.dtype, torch.device, torch.Size}
        self._by_value |= arguments.library.known
        self._starts: dict[tuple[int, int], int] = {}
        self.ranges: list[tuple[int, int]] = []
        self.blocks: list[memoryview] = []
        self.size = 0

    def persistent_id(self, value: Any) -> Any:
        numbers = self._arguments.numbers
        if (number := numbers.get(id(value))) is not None:
            return f"object {number}"
        if type(value) is int and value in numbers:  # MONAI's history names a step by its id.
            return f"id {numbers[value]}"
        return "memory" if value is _Memory else None

    def reducer_override(self, value: Any) -> Any:
        kind, numpy = type(value), self._numpy
        if kind is numpy.ndarray:
            return self._reduce_array(value)
        if isinstance(value, self._torch.Tensor):
            return self._reduce_tensor(value)
        if isinstance(value, numpy.generic | numpy.dtype):
            _check_dtype(getattr(value, "dtype", value))
        elif not (kind in self._by_value or isinstance(value, type | enum.Enum) or _is_code(value)):
            raise Unknown
        return NotImplemented

    def _reduce_array(self, array: Any) -> Any:
        _check_dtype(array.dtype)
        at = size = offset = 0
        if found := _range_of(array):
            at, size = self._add(found), found[1] - found[0]
            offset = array.__array_interface__["data"][0] - found[0]
            if size > 2 * array.nbytes + 4096:  # It is a sparse view of something large.
                raise Unknown
        layout = array.shape, array.dtype.str, offset, array.strides
        return _array, (_Memory, at, size, layout, array.flags.owndata, array.flags.writeable)

    def _reduce_tensor(self, tensor: Any) -> Any:
        kind = type(tensor)
        if not is_plain_tensor(tensor) or not (
            kind is self._torch.Tensor or kind in self._by_value
        ):
            raise Unknown
        at = size = 0
        if found := _range_of(tensor):
            if found not in self._starts:
                self._starts[found] = self._add(found)
            at, size = self._starts[found], found[1] - found[0]
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        return _tensor, (_Memory, at, size, kind, tensor.dtype, layout, dict(vars(tensor)))

    def _add(self, addresses: tuple[int, int]) -> int:
        """Add memory to the record, and return its place there."""
        at, size = self.size, addresses[1] - addresses[0]
        self.ranges.append(addresses)
        self.blocks.append(arrays.bytes_at(addresses[0], size))
        self.size += size
        return at


def _is_code(value: Any) -> bool:
    return type(value) in (FunctionType, type(len))


def _check_dtype(dtype: Any) -> None:
    again = sys.modules["numpy"].dtype(dtype.str)
    if dtype.kind not in "biufcSU" or dtype.metadata or dtype.type is not again.type:
        raise Unknown


class _Unpickler(pickle.Unpickler):
    def __init__(self, structure: bytes, record: StoredRecord, arguments: Arguments) -> None:
        super().__init__(io.BytesIO(structure))
        self._memory, self._objects = _Memory(record), arguments.objects

    def persistent_load(self, name: str) -> Any:
        kind, _, number = name.partition(" ")
        if kind == "memory":
            return self._memory
        return self._objects[int(number)] if kind == "object" else id(self._objects[int(number)])


class _Memory:
    """Stands for the record in a pickle, and holds the storages that have been read from it."""

    def __init__(self, record: StoredRecord) -> None:
        self.record = record
        self.storages: dict[tuple[int, int], Any] = {}


def _array(
    memory: _Memory, at: int, size: int, layout: tuple[Any, ...], owns_data: bool, writeable: bool
) -> Any:
    numpy, (shape, dtype, offset, strides) = sys.modules["numpy"], layout
    if owns_data:
        array = numpy.ndarray(shape, dtype, strides=strides if size else None)
    else:
        array = numpy.ndarray(shape, dtype, numpy.empty(size, "u1"), offset, strides)
    if size:
        start = array.__array_interface__["data"][0] - offset
        memory.record.read_into(arrays.bytes_at(start, size), at)
    array.flags.writeable = writeable
    return array


def _tensor(
    memory: _Memory,
    at: int,
    size: int,
    kind: type,
    dtype: Any,
    layout: tuple[Any, ...],
    attributes: dict[str, Any],
) -> Any:
    torch = sys.modules["torch"]
    if not size or (storage := memory.storages.get((at, size))) is None:
        storage = memory.storages[at, size] = torch.UntypedStorage(size)
        memory.record.read_into(arrays.bytes_at(storage.data_ptr(), size), at)
    tensor = torch.empty(0, dtype=dtype).set_(storage, *layout)
    if kind is not torch.Tensor:
        tensor = tensor.as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor
