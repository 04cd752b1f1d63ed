"""Digests of the arrays, tensors and buffers that a dataset holds."""

import ctypes
import hashlib
import os
import sys
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from hpcfit.caching.codec.data_paths import path_neutraliser
from hpcfit.core import proc
from hpcfit.core.units import MIB

# Memory-mapped files may be far larger than RAM, so at most this many bytes of them are read.
MAPPED_BYTES = 256 * MIB
_STEP = 1 << 20


class ArrayDigests:
    """Describes arrays by their values, and large memory-mapped ones by their file."""

    def __init__(self) -> None:
        self._bytes = 0

    def of_array(self, array: Any) -> object:
        form = (array.dtype.str, array.shape)
        if origin := self._origin(array.__array_interface__["data"][0], array.nbytes):
            return form, array.strides, origin
        digest = hashlib.sha256()
        for part in slices(array):
            digest.update(part.tobytes())
        return form, digest.digest()

    def of_tensor(self, tensor: Any) -> object:
        form = (str(tensor.dtype), tuple(tensor.shape))
        if tensor.is_meta or not tensor.numel():
            return form
        if tensor.is_quantized:
            return form, self.of_tensor(tensor.dequantize())
        if "sparse" in str(tensor.layout):
            sparse = tensor.detach().to_sparse().coalesce()
            return form, self.of_tensor(sparse.indices()), self.of_tensor(sparse.values())
        if not tensor.data_ptr():  # The tensor has no storage, and only wraps other tensors.
            return form
        size = tensor.numel() * tensor.element_size()
        if tensor.is_cpu and (origin := self._origin(tensor.data_ptr(), size)):
            return form, tensor.stride(), origin
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return form, hashlib.sha256((ctypes.c_char * size).from_address(dense.data_ptr())).digest()

    def of_buffer(self, view: memoryview) -> object:
        form = (view.format, view.shape)
        if view.c_contiguous and view.nbytes > _STEP and (numpy := sys.modules.get("numpy")):
            return form, self.of_array(numpy.frombuffer(view, "u1"))
        return form, hashlib.sha256(view if view.c_contiguous else view.tobytes()).digest()

    def mapped(self, array: Any) -> bool:
        """Tell whether `of_array` would leave the array unread."""
        address = array.__array_interface__["data"][0]
        return array.nbytes > MAPPED_BYTES and self._file_at(address) is not None

    def _origin(self, address: int, size: int) -> object:
        self._bytes += size
        return self._file_at(address) if self._bytes > MAPPED_BYTES else None

    def _file_at(self, address: int) -> object:
        start, end, offset, path = self._mappings[bisect_right(self._mappings, (address + 1,)) - 1]
        if not (start <= address < end and path.startswith("/") and os.path.isfile(path)):
            return None
        status = os.stat(path)
        # Ignore the mtime of a staged file, since unpacking may give each copy a different one.
        changed = status.st_mtime_ns if path_neutraliser()(path) == path else None
        return path, offset + address - start, status.st_size, changed

    @cached_property
    def _mappings(self) -> list[tuple[int, int, int, str]]:
        rows = [(0, 0, 0, "")]
        for line in proc.mappings("self").splitlines():
            addresses, _, offset, _, _, *path = line.split(maxsplit=5)
            start, end = (int(address, 16) for address in addresses.split("-"))
            rows.append((start, end, int(offset, 16), "".join(path)))
        return rows


def slices(array: Any) -> Iterator[Any]:
    """Yield an array's values in C order, without copying all of them at once."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    step = max(1, _STEP // max(1, array.itemsize))
    for start in range(0, array.size, step):
        yield flat[start : start + step]
