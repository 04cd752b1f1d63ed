"""Caching the chunks of HDF5's compressed datasets, which h5py reads for xarray too."""

import itertools
import math
import os
import sys
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from hpcfit.core.errors import raise_if_from_signal_handler
from hpcfit.runtime.boost.decode import chunks
from hpcfit.runtime.boost.decode.reading import HookedReader, Inputs, library_build
from hpcfit.runtime.boost.decode.sources import OpenFile, is_older_than_the_process
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing

# HDF5 decompresses a smaller chunk in about the time of a look-up.
LEAST_CHUNK_BYTES = 32 * 1024
MOST_REPEATS, _SKIPPED_READS = 8, 1000
_MOST_LAYOUTS = 4096
_layouts: dict[Any, tuple[Any, ...]] = {}


class _Read(NamedTuple):
    positions: list[Sequence[int]]
    """For each axis."""
    grid: tuple[Sequence[int], Sequence[int]]
    shape: list[int]
    """That of the result, which lacks the axes that an integer selects."""
    dtype: Any
    encoding: Any
    file: tuple[OpenFile, Any] | None
    """The file and the dataset's address in it, if that is enough to identify the content."""


class _Recent:
    """The chunks that a Dataset has read last, and that HDF5's own cache would therefore have.

    That cache is quicker than the store, so a run of such reads is left to it for a while.
    """

    def __init__(self, capacity: int) -> None:
        self._chunks: deque[list[int]] = deque(maxlen=capacity)
        self._repeats = self.reads_to_skip = 0

    def note(self, positions: list[Sequence[int]], sides: Sequence[int]) -> None:
        first, last = (
            [each[end] // side for each, side in zip(positions, sides, strict=True)]
            for end in (0, -1)
        )
        if first == last and first in self._chunks:
            self._repeats += 1
        else:
            self._repeats = 0
            self._chunks.append(first)
        if self._repeats >= MOST_REPEATS:
            self._repeats, self.reads_to_skip = 0, _SKIPPED_READS


def adapt(h5py: Any, hook: InstalledHook) -> None:
    build = library_build(h5py.__version__, h5py.h5d.__file__)
    reader = HookedReader(hook, build, h5py.version.hdf5_version)
    original, numpy = h5py.Dataset.__getitem__, sys.modules["numpy"]

    @replacing(h5py.Dataset, "__getitem__")
    def get_item(self: Any, args: Any, new_dtype: Any = None) -> Any:
        read = None
        try:
            if new_dtype is None and not reader.is_resting():
                with h5py._objects.phil:
                    read = _plan(h5py, self, args)
        except RuntimeError as error:  # h5py itself reports a closed or damaged dataset.
            raise_if_from_signal_handler(error)
        except Exception as error:
            reader.failed(error)
        if read is None:
            return original(self, args, new_dtype)
        result = numpy.empty(read.shape, read.dtype)
        inputs, decode = partial(_of_chunk, self, read), partial(original, self)
        chunks.fill(result, read.positions, read.grid, reader, inputs, decode)
        return result if read.shape else result[()]


def _plan(h5py: Any, dataset: Any, args: Any) -> _Read | None:
    """Describe a read, or return None to leave it to h5py."""
    if type(dataset) is not h5py.Dataset or not dataset._readonly:
        return None
    if (recent := dataset._cache_props.get(__name__)) and recent.reads_to_skip > 0:
        recent.reads_to_skip -= 1
        return None
    if not dataset.id.valid:
        return None
    # HDF5 numbers each opening of a file anew. xarray makes a new Dataset for every read.
    found = h5py.h5g.get_objinfo(dataset.id)
    opening, address = found.fileno, found.objno
    if (layout := _layouts.get((opening, address))) is None:
        if len(_layouts) >= _MOST_LAYOUTS:
            _layouts.clear()
        layout = _layouts[opening, address] = _layout(h5py, dataset)
    if not layout:
        recent = dataset._cache_props[__name__] = _Recent(0)
        recent.reads_to_skip = sys.maxsize
        return None
    shape, sides, dtype, filters, fd, capacity = layout
    if (selection := _selection(args, shape)) is None:
        return None
    taken = [range(each, each + 1) if type(each) is int else each for each in selection]
    dataset._cache_props.setdefault(__name__, _Recent(capacity)).note(taken, sides)
    # HDF5 has read the file's index earlier, so only a file that was already old then is known by
    # its status.
    file = (OpenFile(fd), address) if is_older_than_the_process(os.fstat(fd)) else None
    result_shape = [len(each) for each in selection if type(each) is not int]
    return _Read(taken, (shape, sides), result_shape, dtype, (sides, dtype.str, filters), file)


def _layout(h5py: Any, dataset: Any) -> tuple[Any, ...]:
    """Describe a compressed dataset of plain numbers in a read-only file. Others give ()."""
    creation = dataset.id.get_create_plist()
    if not (count := creation.get_nfilters()) or not dataset._fast_read_ok:
        return ()
    sides, stored = creation.get_chunk(), dataset.id.get_type()
    dtype, file = stored.dtype, h5py.h5i.get_file_id(dataset.id)
    if math.prod(sides) * dtype.itemsize < LEAST_CHUNK_BYTES or dtype.kind not in "iuf":
        return ()
    # Types with another byte order or precision are converted as they are read.
    if not dtype.isnative or dtype.metadata or stored != h5py.h5t.py_create(dtype):
        return ()
    on_disk = file.get_access_plist().get_driver() == h5py.h5fd.SEC2
    if not on_disk or file.get_intent() != h5py.h5f.ACC_RDONLY:
        return ()
    filters = [creation.get_filter(number)[:3] for number in range(count)]
    if not all(h5py.h5z.filter_avail(each[0]) for each in filters):
        return ()
    cache_bytes = dataset.id.get_access_plist().get_chunk_cache()[1]
    capacity = cache_bytes // (math.prod(sides) * dtype.itemsize)
    return dataset.id.shape, sides, dtype, filters, file.get_vfd_handle(), capacity


def _selection(args: Any, shape: tuple[int, ...]) -> list[Any] | None:
    """Return an integer or rising positions for each axis, or None for any other kind of index."""
    numpy, indices = sys.modules["numpy"], list(args) if type(args) is tuple else [args]
    dots = [at for at, index in enumerate(indices) if index is Ellipsis]
    if len(dots) > 1 or len(indices) > len(shape):
        return None
    at = dots[0] if dots else len(indices)
    indices[at : at + 1] = [slice(None)] * (len(shape) - len(indices) + len(dots))
    selection: list[Any] = []
    for index, length in zip(indices, shape, strict=True):
        if type(index) is numpy.ndarray and index.ndim == 1 and index.dtype.kind in "iu":
            index = index.tolist()
        if _is_integer(index) and -length <= index < length:
            selection.append(int(index) % length)
        elif type(index) is slice and _is_forward(index) and range(length)[index]:
            selection.append(range(length)[index])
        elif type(index) is list and index and all(type(each) is int for each in index):
            rising = all(a < b for a, b in itertools.pairwise([-1, *index, length]))
            if not rising or list in map(type, selection):
                return None
            selection.append(index)
        else:
            return None
    return selection


def _is_integer(value: Any) -> bool:
    return type(value) is int or isinstance(value, sys.modules["numpy"].integer)


def _is_forward(part: slice) -> bool:
    given = [each for each in (part.start, part.stop, part.step) if each is not None]
    return all(map(_is_integer, given)) and (part.step is None or 0 < part.step < 1 << 31)


def _of_chunk(dataset: Any, read: _Read, box: chunks.Box) -> Inputs:
    bounds = [(part.start, part.stop) for part in box]
    if read.file:
        return read.file[0], (read.file[1], read.encoding, bounds)
    try:
        skipped, compressed = dataset.id.read_direct_chunk(tuple(start for start, _ in bounds))
    except RuntimeError:  # The chunk was never written, and holds the fill value.
        return None
    return compressed, (skipped, read.encoding, [end - start for start, end in bounds])
