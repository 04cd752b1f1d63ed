"""Caching what rasterio reads from a compressed GeoTIFF, in chunks of whole tiles or strips.

A dataset that stays open for many windows is left to GDAL, whose own cache then serves it.
"""

import math
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from hpcfit.runtime.boost.decode import chunks
from hpcfit.runtime.boost.decode.reading import HookedReader, Inputs, library_build
from hpcfit.runtime.boost.decode.sources import settled_version
from hpcfit.runtime.hooks.hook import InstalledHook, release_of
from hpcfit.runtime.hooks.wrapping import hidden, replacing

LEAST_CHUNK_BYTES = 512 * 1024
_LOSSLESS = ("DEFLATE", "LZW", "ZSTD", "LZMA", "PACKBITS")
# These settings of GDAL's change the pixels that it gets from such a file.
_SETTINGS = ("GTIFF_IGNORE_READ_ERRORS", "GTIFF_FORCE_RGBA")


@dataclass
class _Opened:
    path: str
    version: tuple[int, ...]
    """That of the file which GDAL has open. The path may name another by now."""
    first_window: list[range] | None = None


class _Read(NamedTuple):
    bands: list[int]
    positions: list[range]
    grid: tuple[list[int], list[int]]
    shape: list[int]
    dtype: str


def adapt(rasterio: Any, hook: InstalledHook) -> None:
    build = library_build(rasterio.__version__, rasterio._io.__file__)
    reader, numpy = HookedReader(hook, build, rasterio.__gdal_version__), sys.modules["numpy"]
    band_is_view = release_of(rasterio.__version__) >= [1, 5]  # It does not own its memory.
    dataset_class = rasterio.io.DatasetReader
    initialise, original = dataset_class.__init__, dataset_class.read
    files: WeakKeyDictionary[Any, _Opened] = WeakKeyDictionary()

    @replacing(dataset_class, "__init__")
    def open_file(self: Any, /, *args: Any, **kwargs: Any) -> None:
        before = _opened(rasterio, args, kwargs) if type(self) is dataset_class else None
        initialise(self, *args, **kwargs)
        if before and before == _opened(rasterio, args, kwargs):
            files[self] = before

    @replacing(dataset_class, "read")
    def read(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        plan = None
        try:
            if type(self) is dataset_class and self in files and not reader.is_resting():
                plan = _plan(rasterio, self, files[self], args, kwargs)
        except Exception as error:
            reader.failed(error)
        if plan is None:
            return original(self, *args, **kwargs)
        result = numpy.empty(plan.shape, plan.dtype)
        inputs = partial(_of_chunk, self, files[self], plan)
        # A chunk can have a damaged tile outside the window, so rasterio gets the last word.
        with suppress(rasterio.errors.RasterioIOError):
            chunks.fill(
                result, plan.positions, plan.grid, reader, inputs, partial(decode, self, plan)
            )
            return result.view() if band_is_view and result.ndim == 2 else result
        return original(self, *args, **kwargs)

    @hidden
    def decode(dataset: Any, plan: _Read, box: chunks.Box) -> Any:
        return original(dataset, plan.bands, window=rasterio.windows.Window.from_slices(*box[1:]))


def _opened(rasterio: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Opened | None:
    """Identify the local file that is being opened, unless any option could change its pixels."""
    if len(args) != 1 or any(value for name, value in kwargs.items() if name != "driver"):
        return None
    if not kwargs.keys() <= {"driver", "sharing", "thread_safe"}:
        return None
    if any(map(rasterio.env.get_gdal_config, _SETTINGS)):
        return None
    try:
        name = args[0].as_vsi()
        path = os.path.join(os.getcwd(), name)
        version = settled_version(os.stat(path))
    except (AttributeError, OSError, TypeError, ValueError):
        return None
    return _Opened(path, version) if version and not name.startswith("/vsi") else None


def _plan(
    rasterio: Any, dataset: Any, opened: _Opened, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Read | None:
    """Describe a read, or return None to leave it to rasterio."""
    if len(args) + ("indexes" in kwargs) > 1 or not kwargs.keys() <= {"indexes", "window"}:
        return None
    if dataset.closed or dataset.driver != "GTiff":
        return None
    if dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION") not in _LOSSLESS:
        return None
    indexes = args[0] if args else kwargs.get("indexes")
    bands = dataset.indexes if indexes is None else [indexes] if type(indexes) is int else indexes
    if type(bands) not in (list, tuple) or not bands or dataset.dtypes[0].startswith("complex"):
        return None
    if not all(type(band) is int and band in dataset.indexes for band in bands):
        return None
    if (window := _window(rasterio, kwargs.get("window"), dataset.shape)) is None:
        return None
    opened.first_window = opened.first_window or window
    if window != opened.first_window:
        return None
    (rows, columns), dtype = dataset.block_shapes[0], dataset.dtypes[0]
    block_bytes = len(bands) * rows * columns * sys.modules["numpy"].dtype(dtype).itemsize
    rows *= math.ceil(LEAST_CHUNK_BYTES / block_bytes)
    positions = [range(len(bands)), *window]
    grid = [len(bands), *dataset.shape], [len(bands), rows, columns]
    shape = list(map(len, window if type(indexes) is int else positions))
    return _Read(list(bands), positions, grid, shape, dtype)


def _window(rasterio: Any, window: Any, shape: tuple[int, int]) -> list[range] | None:
    """Return the rows and columns of a window of whole pixels within the image."""
    if window is None:
        return list(map(range, shape))
    if type(window) is not rasterio.windows.Window:
        return None
    numbers = int, float, sys.modules["numpy"].integer
    if not all(isinstance(each, numbers) and float(each).is_integer() for each in window.flatten()):
        return None
    left, top, width, height = map(int, window.flatten())
    inside = 0 <= top < top + height <= shape[0] and 0 <= left < left + width <= shape[1]
    return [range(top, top + height), range(left, left + width)] if inside else None


def _of_chunk(dataset: Any, opened: _Opened, plan: _Read, box: chunks.Box) -> Inputs:
    if settled_version(os.stat(opened.path)) != opened.version:
        return None
    # A tile that was never written is filled with the no-data value, which another file may set.
    return opened.path, (opened.version, plan.bands, box, plan.dtype, dataset.nodatavals)
