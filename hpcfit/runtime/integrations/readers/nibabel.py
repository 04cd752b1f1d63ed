"""Caching the voxels of nibabel's compressed files.

nibabel still reads the header and scales the values.
"""

import math
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from hpcfit.core.errors import raise_if_from_signal_handler
from hpcfit.node_memory.store.records import Decoded, StoredRecord
from hpcfit.runtime.boost.decode.arrays import bytes_of
from hpcfit.runtime.boost.decode.reading import HookedReader, Inputs, library_build
from hpcfit.runtime.boost.decode.sources import path_of
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing

_COMPRESSED = (".gz", ".mgz", ".bz2")


def adapt(module: Any, hook: InstalledHook) -> None:
    build = library_build(sys.modules["nibabel"].__version__)
    reader = HookedReader(hook, build)
    original = module.ArrayProxy._get_unscaled

    @replacing(module.ArrayProxy, "_get_unscaled")
    def get_unscaled(self: Any, slicer: Any) -> Any:
        lookup = reader.look_up(_of_proxy, module, self, slicer)
        if (array := lookup.fetch(partial(_rebuild, module, self, slicer))) is None:
            array = original(self, slicer)
            lookup.keep(_describe, module, self, slicer, array)
        return array


def _size(proxy: Any) -> int:
    return math.prod(map(int, proxy.shape)) * int(proxy.dtype.itemsize)


def _is_whole(module: Any, proxy: Any, slicer: Any) -> bool:
    parts = (module.canonical_slicers(each, proxy.shape, False) for each in (slicer, ()))
    return bool(next(parts) == next(parts))


def _of_proxy(module: Any, proxy: Any, slicer: Any) -> Inputs:
    path = path_of(proxy.file_like)
    if type(proxy) is not module.ArrayProxy or not path or not path.endswith(_COMPRESSED):
        return None
    # A file that stays open may no longer be the one that has this name.
    if proxy._keep_file_open or hasattr(proxy, "_opener") or not proxy.shape or not _size(proxy):
        return None
    try:
        module.canonical_slicers(slicer, proxy.shape)
    except Exception as error:  # Let nibabel report the invalid slice.
        raise_if_from_signal_handler(error)
        return None
    return path, (path.rpartition(".")[2], int(proxy.offset), _size(proxy))


def _describe(module: Any, proxy: Any, slicer: Any, array: Any) -> Decoded:
    whole = _is_whole(module, proxy, slicer)
    return Decoded(None, _size(proxy), [bytes_of(array)] if whole else _read_all(module, proxy))


def _read_all(module: Any, proxy: Any) -> Iterator[bytes]:
    """Read the whole volume for the store, since the next read will want another slice.

    This runs only if decoding this slice was slower than fetching the whole volume would be.
    """
    try:
        with module.openers.ImageOpener(proxy.file_like) as file:
            file.seek(proxy.offset)
            for left in range(_size(proxy), 0, -(1 << 20)):
                yield file.read(min(left, 1 << 20))
            file.read(1)  # Reading past the end verifies the checksum.
    except Exception as error:
        raise_if_from_signal_handler(error)
        raise OSError("the file is damaged beyond the slice") from error


def _rebuild(module: Any, proxy: Any, slicer: Any, record: StoredRecord) -> Any:
    shape, dtype, order = proxy.shape, proxy.dtype, proxy.order
    if not _is_whole(module, proxy, slicer):
        return module.fileslice(_RecordFile(record), slicer, shape, dtype, 0, order=order)
    array = module.np.empty(shape, dtype, order)
    record.read_into(bytes_of(array))
    return array.view()  # nibabel's own array does not own its data either.


class _RecordFile:
    def __init__(self, record: StoredRecord) -> None:
        self._record, self._position = record, 0

    def seek(self, position: int) -> None:
        self._position = int(position)

    def read(self, size: int) -> bytes:
        data = self._record.read(self._position, int(size))
        self._position += len(data)
        return data

    def write(self, data: bytes) -> None:
        """Refuse to write. The method exists because nibabel recognises a file object by it."""
        raise OSError("a record cannot be written to")
