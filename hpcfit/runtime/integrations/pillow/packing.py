"""Kernels that remove and restore the padding of RGB, for `tobytes` and for the store.

NumPy, and so torchvision's `PILToTensor`, reads an image through `tobytes`.
"""

import ctypes
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hpcfit.kernels.library import Library
from hpcfit.runtime.hooks.comparing import Call, Difference, Kernel, replace_with_kernel
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.integrations.pillow import memory
from hpcfit.runtime.integrations.pillow.rows import RAW_CODEC, Packing, vector_packings

# Pillow packs a pixel so quickly that a kernel pays only on larger images.
_LEAST_PIXELS = 1 << 15
# With a null pointer, this makes a bytes object for its maker to fill.
_unfilled_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def _pack(library: Library, core: Any, rows: range) -> bytes:
    packed: bytes = _unfilled_bytes(None, 3 * core.size[0] * len(rows))
    library.run("pack_rgb", memory.pixels_of(core, rows), packed)
    return packed


def _unpack(library: Library, core: Any, rows: range, packed: memoryview) -> None:
    if len(packed) != 3 * core.size[0] * len(rows):
        raise ValueError("the bytes do not fit the rows")
    start = ctypes.byref(ctypes.c_char.from_buffer(packed))
    library.run("unpack_rgb", start, memory.pixels_of(core, rows))


def adapt_tobytes(module: Any, hook: InstalledHook) -> None:
    if library := memory.pillow_kernels(hook):
        kernel = Kernel(partial(_prepare_tobytes, library), _tobytes_examples, operator.eq)
        replace_with_kernel(module.Image, "tobytes", kernel._replace(first=memory.load), hook)


def _prepare_tobytes(library: Library, image: Any, /) -> Callable[[], bytes]:
    memory.require_pixels(image, _LEAST_PIXELS)
    source = memory.core_of(image, {"RGB": 3})
    return partial(_pack, library, source, range(source.size[1]))


def _tobytes_examples(*args: Any) -> Iterator[Call]:
    yield (memory.noise("RGB", (301, 218)),), {}


def adapt_rows(module: Any, hook: InstalledHook) -> None:
    """These only move bytes, whatever their values, so one comparison with Pillow is enough."""
    if library := memory.pillow_kernels(hook):
        packing = vector_packing(library)
        if not packs_like_pillow(packing, memory.noise("RGB").im, range(2, 50)):
            raise Difference("its result differed from the library's")
        vector_packings["RGB"] = packing


def vector_packing(library: Library) -> Packing:
    return Packing(partial(_pack, library), partial(_unpack, library))


def packs_like_pillow(packing: Packing, core: Any, rows: range) -> bool:
    packed = RAW_CODEC.pack(core, rows)
    found, expected, other = core.copy(), core.copy(), memoryview(bytearray(packed[::-1]))
    packing.unpack(found, rows, other)
    RAW_CODEC.unpack(expected, rows, other)
    return packing.pack(core, rows) == packed and memory.same_cores(found, expected)
