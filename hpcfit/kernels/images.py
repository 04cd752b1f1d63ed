"""The kernels for images of bytes.

Each function checks the numbers that its C code relies on, and returns the call to make. That takes
the source image and then the result, which the caller allocates. The calls are many and short, so
arguments are packed with `struct`, which is quicker than ctypes' structures.
"""

import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hpcfit.kernels.library import Declined, Library

NEAREST, LANCZOS, BILINEAR, BICUBIC, BOX, HAMMING = range(6)
# For fewer pixels than this, calling a kernel takes about as long as the library does.
_LEAST_PIXELS = 4096
# A row must be longer than the widest vector and two pixels. An index must fit 32 bits.
_LEAST_ROW_BYTES, _LONGEST_SIDE = 72, 1 << 20
# Beyond this, Pillow's running sum is the quicker way to blur.
_LARGEST_SIGMA = 20
_FLOAT, _BOX = struct.Struct("f"), struct.Struct("4f")
_RESIZING = struct.Struct("4q4f")
_WARPING, _FIXED_WARPING = struct.Struct("2q6d"), struct.Struct("7q")

PIXELS = struct.Struct("Pqqq")
"""An image: the address of its rows' addresses, its width, its height and its channels."""
Size = tuple[int, int]
Step = Callable[[bytes, bytes], None]
"""Takes the packed PIXELS of the source and of the result."""


def require_size(size: Size, channels: int) -> None:
    """Every image that a kernel reads or writes must pass this check."""
    width, height = size
    if width * height < _LEAST_PIXELS or width * (4 if channels > 1 else 1) < _LEAST_ROW_BYTES:
        raise Declined("small images")
    if width > _LONGEST_SIDE or height > _LONGEST_SIDE:
        raise Declined("huge images")


def step(library: Library, kernel: str, *settings: bytes) -> Step:
    def run(source: bytes, result: bytes) -> None:
        if not library.run(kernel, source, result, *settings):
            raise Declined("weights that another build might round otherwise")

    return run


class Resizing(NamedTuple):
    source: Size
    result: Size
    filter: int
    box: Sequence[float]
    vertical_first: bool


def resize(library: Library, how: Resizing) -> Step:
    if how.filter not in (LANCZOS, BILINEAR, BICUBIC, BOX, HAMMING):
        raise Declined("the nearest pixel, which is quick already, or an unknown filter")
    width, height = how.source
    if not (0 <= how.box[0] < how.box[2] <= width and 0 <= how.box[1] < how.box[3] <= height):
        raise Declined("unknown arguments")
    left, top, right, bottom = _BOX.unpack(_BOX.pack(*how.box))  # Pillow has them as floats.
    if abs(right - left - how.result[0]) < 0.5 and abs(bottom - top - how.result[1]) < 0.5:
        raise Declined("no change of size")
    if how.filter == BOX and (left or top):
        raise Declined("weights that another build might round otherwise")  # This filter jumps.
    across = how.result[0] != width or left != 0 or right != width
    down = how.result[1] != height or top != 0 or bottom != height
    settings = how.filter, how.vertical_first, across, down, left, top, right, bottom
    return step(library, "resize", _RESIZING.pack(*settings))


def warp(
    library: Library, result: Size, matrix: Sequence[float], filter: int, clears: bool
) -> Step:
    """`clears` sets the pixels whose points lie outside the source to zero."""
    reach = sum(map(abs, matrix)) * max(result)
    if not reach < 2**30:
        raise Declined("NaN, or a point far outside")
    if filter == NEAREST:
        return _warp_nearest(library, result, matrix, clears)
    if filter not in (BILINEAR, BICUBIC):
        raise Declined("unknown arguments")
    return step(library, "warp", _WARPING.pack(2 if filter == BILINEAR else 4, clears, *matrix))


def _warp_nearest(library: Library, result: Size, matrix: Sequence[float], clears: bool) -> Step:
    if matrix[1] == matrix[3] == 0:
        raise Declined("scaling to the nearest pixel, which is quick already")
    fixed = []
    for across, down, offset in (matrix[:3], matrix[3:]):
        # Near 2^15, Pillow turns to other arithmetic.
        if abs(across) * (result[0] + 1) + abs(down) * (result[1] + 1) + abs(offset) > 32000:
            raise Declined("huge images")
        centre = offset + across * 0.5 + down * 0.5
        fixed += [math.floor(each * 65536.0 + 0.5) for each in (across, down, centre)]
    return step(library, "warp_nearest", _FIXED_WARPING.pack(clears, *fixed))


def gaussian_blur(library: Library, sigma: float) -> Step:
    if not 0.001 < sigma <= _LARGEST_SIGMA:
        raise Declined("no blur, or a very wide one")
    return step(library, "gaussian_blur", _FLOAT.pack(sigma))


def blend(library: Library, second: bytes, share_of_second: float) -> Step:
    if not abs(share_of_second) < 1000:
        raise Declined("unknown arguments")
    return step(library, "blend", second, _FLOAT.pack(share_of_second))
