"""A kernel for the padding in `crop_and_pad_nd`, with which nnU-Net cuts a patch from a case.

The library still reads the part of the patch that lies within the case.
"""

from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import numpy

from hpcfit.kernels import volumes
from hpcfit.kernels.library import Declined, Library
from hpcfit.runtime.boost.kernels import kernels_for
from hpcfit.runtime.hooks.comparing import Call, Kernel, replace_with_kernel
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.sources import known_source

_SOURCES = {
    "41156e410ae053db": "0.2.3",
    "82c1eaa13872fc53": "0.2.4",
    "ebb7de076e880456": "0.2.5",
    "d7a68378d6a47ace": "0.2.6",
}
_ARRAYS = ("numpy.ndarray", "numpy.memmap", "blosc2.ndarray.NDArray")
_INTEGERS = (int, numpy.int64, numpy.int32)


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    if hasattr(module, "crop_and_pad_nd") and (library := kernels_for(hook)):
        known_source(crop := module.crop_and_pad_nd, _SOURCES)
        kernel = Kernel(partial(_prepare, library, crop), _examples, _same_arrays)
        replace_with_kernel(module, "crop_and_pad_nd", kernel, hook)


def _prepare(
    library: Library, crop: Callable[..., Any], /, *args: Any, **named: Any
) -> Callable[[], Any]:
    if len(args) != 3 or not named.keys() <= {"cast_cropped_to"}:
        raise Declined("unknown arguments")
    image, box, value = args
    if f"{type(image).__module__}.{type(image).__name__}" not in _ARRAYS or len(image.shape) != 4:
        raise Declined("other images than arrays with four axes")
    plain_box = type(box) is list and [len(pair) for pair in box] == [2, 2, 2]
    if not plain_box or not all(type(end) in _INTEGERS for pair in box for end in pair):
        raise Declined("unknown arguments")
    if type(value) is not int or not -128 <= value <= 127:
        raise Declined("unknown arguments")
    box = [[int(start), int(end)] for start, end in box]
    sides = [end - start for start, end in box]
    if min(sides) < 2:
        raise Declined("2D patches")
    within = [[max(a, 0), min(b, side)] for (a, b), side in zip(box, image.shape[1:], strict=True)]
    if within == box or any(end - start < 2 for start, end in within):
        raise Declined("patches that need no padding, or have little else")

    def crop_and_pad() -> Any:
        part = crop(image, within, value, **named)
        # NumPy would keep the order of a transposed array, and round other kinds of values.
        if part.dtype.kind not in "fi" or part.flags.f_contiguous:
            raise Declined("an unusual layout")
        out = numpy.empty((len(part), *sides), part.dtype)
        before = [max(0, -start) for start, _ in box]
        item = numpy.full(1, value, part.dtype).tobytes()
        volumes.pad(library, _array_of(part), before, item, _array_of(out))
        return out

    return crop_and_pad


def _array_of(array: Any) -> volumes.Array:
    if any(stride % array.itemsize for stride in array.strides):
        raise Declined("an unusual layout")
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return volumes.Array(array.ctypes.data, array.dtype.str, array.shape, strides)


def _same_arrays(found: Any, expected: Any) -> bool:
    layouts = [(type(each), each.dtype, each.shape, each.strides) for each in (found, expected)]
    return layouts[0] == layouts[1] and numpy.array_equal(found.view("u1"), expected.view("u1"))


def _examples(*args: Any, **named: Any) -> Iterator[Call]:
    for dtype, value in (("f4", 0), ("i1", -1)):
        image = numpy.arange(2 * 5 * 6 * 7).reshape(2, 5, 6, 7).astype(dtype)
        yield (image, [[-2, 4], [1, 9], [-3, 8]], value), named
