"""Converting NumPy arrays to store records and back, and viewing raw array memory."""

import ctypes
from typing import Any

from hpcfit.node_memory.store.records import Decoded, StoredRecord

_ANY_MEMORY = ctypes.c_ubyte * (1 << 48)  # One huge type spares ctypes a class for each size.


def bytes_at(address: int, size: int) -> memoryview:
    """Return a view of raw memory. The caller must keep the memory's owner alive."""
    return memoryview(_ANY_MEMORY.from_address(address)).cast("B")[:size]


def bytes_of(array: Any) -> memoryview:
    """Return a byte view of an array that is contiguous in C or Fortran order."""
    return memoryview(array.ravel("K").view("u1"))


def describe(array: Any) -> Decoded | None:
    """Describe an array for the store, or return None if `rebuild` could not restore it exactly."""
    import numpy

    if type(array) is not numpy.ndarray or not array.size or not array.flags.writeable:
        return None
    dtype, again = array.dtype, numpy.dtype(array.dtype.str)
    if dtype.kind not in "biufcSU" or dtype.metadata or dtype.type is not again.type:
        return None
    for order in ("C", "F"):
        if array.strides == _strides(array.shape, array.itemsize, order):
            description = array.shape, dtype.str, order, array.flags.owndata
            return Decoded(description, array.nbytes, [bytes_of(array)])
    return None


def rebuild(record: StoredRecord) -> Any:
    import numpy

    shape, dtype, order, owns_data = record.description
    array = numpy.empty(shape, dtype, order)
    record.read_into(bytes_of(array))
    return array if owns_data else array.view()


def _strides(shape: tuple[int, ...], step: int, order: str) -> tuple[int, ...]:
    strides = []
    for length in shape if order == "F" else reversed(shape):
        strides.append(step)
        step *= length
    return tuple(strides if order == "F" else reversed(strides))
