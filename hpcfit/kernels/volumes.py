"""The kernels for volumes and their sampling grids.

Each function checks everything that its C code relies on, and raises Declined for other input.
The caller allocates the results, so that they are its library's own kind of array.
"""

import ctypes
import math
from typing import Literal, NamedTuple

from hpcfit.kernels.library import Declined, Library

PADDINGS = ("zeros", "border", "reflection")
TIES = ("lowest", "highest", "nearest")
_ITEM_BYTES = {"float32": 4, "int16": 2, "bool": 1}
# The kernels count in 32-bit lanes, and hold the length of an axis in a float.
_MOST_VOXELS, _LONGEST_AXIS = 2**31 - 1, 2**22
_Int3, _Long3, _Float3 = ctypes.c_int32 * 3, ctypes.c_int64 * 3, ctypes.c_float * 3


class Array(NamedTuple):
    """Memory that the caller keeps alive. Strides count items."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def pointer(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.address)

    def is_contiguous(self) -> bool:
        return all(
            length == 1 or stride == math.prod(self.shape[axis + 1 :])
            for axis, (length, stride) in enumerate(zip(self.shape, self.strides, strict=True))
        )

    def part(self, index: int) -> "Array":
        """Index the first axis."""
        address = self.address + index * self.strides[0] * _ITEM_BYTES[self.dtype]
        return Array(address, self.dtype, self.shape[1:], self.strides[1:])


class Sampling(NamedTuple):
    """The arguments of torch's `grid_sample`, for one volume."""

    grid: Array
    padding: str
    align_corners: bool


class Voting(NamedTuple):
    """How the labels around a point decide its label. `c/labels.c` describes their scores."""

    tie: str = "lowest"
    outside_label: int | None = None
    """What lies outside the volume counts as this label. With None it counts for no label."""
    halves_for_two: bool = False
    """Where only two labels exist, the higher one wins above half the full score."""


class _Sampling(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_void_p),
        ("points", ctypes.c_int64),
        ("size", _Int3),
        ("stride", _Int3),
        ("padding", ctypes.c_int32),
        ("align_corners", ctypes.c_int32),
    )


class _Voting(ctypes.Structure):
    _fields_ = (
        ("tie", ctypes.c_int32),
        ("has_outside_label", ctypes.c_int32),
        ("outside_label", ctypes.c_int32),
        ("halves_for_two", ctypes.c_int32),
    )


class _Padding(ctypes.Structure):
    _fields_ = (
        ("channels", ctypes.c_int64),
        ("size", _Long3),
        ("before", _Long3),
        ("padded", _Long3),
        ("stride", _Long3),
    )


def _require(array: Array, dtype: str, shape: tuple[int, ...], *, contiguous: bool = True) -> None:
    if array.dtype != dtype:
        raise Declined(f"{array.dtype} values")
    if array.shape != shape or not array.size:
        raise Declined("an unusual shape")
    if array.address % _ITEM_BYTES[dtype] or (contiguous and not array.is_contiguous()):
        raise Declined("an unusual layout")


def _points(grid: Array) -> int:
    _require(grid, "float32", (*grid.shape[:-1], 3))
    return grid.size // 3


def _sampling_of(volume: Array, sampling: Sampling) -> _Sampling:
    if len(volume.shape) != 4 or volume.shape[3] < 2:
        raise Declined("an unusual shape")
    sizes, strides = volume.shape[:0:-1], volume.strides[:0:-1]
    if strides[0] != 1 or min(volume.strides) < 0:
        raise Declined("an unusual layout")
    # The stride of an axis of length 1 means nothing, and may be too large for a lane.
    steps = [stride if size > 1 else 0 for size, stride in zip(sizes, strides, strict=True)]
    last = sum((size - 1) * step for size, step in zip(sizes, steps, strict=True))
    if last >= _MOST_VOXELS or max(sizes) > _LONGEST_AXIS:
        raise Declined("a volume of over two billion voxels")
    grid, padding = sampling.grid, PADDINGS.index(sampling.padding)
    return _Sampling(
        grid.address, _points(grid), _Int3(*sizes), _Int3(*steps), padding, sampling.align_corners
    )


def sample(
    library: Library,
    volume: Array,
    sampling: Sampling,
    mode: Literal["linear", "nearest"],
    out: Array,
) -> None:
    """Sample all channels of a volume, whose axes are channel, z, y and x."""
    _require(volume, "float32", volume.shape, contiguous=False)
    described = _sampling_of(volume, sampling)
    _require(out, "float32", (volume.shape[0], *sampling.grid.shape[:-1]))
    channels = volume.pointer, volume.shape[0], volume.strides[0]
    if not library.run(f"sample_{mode}", ctypes.byref(described), *channels, out.pointer):
        raise Declined("NaN, or a point far outside")


def resample_labels(
    library: Library, labels: Array, sampling: Sampling, voting: Voting, out: Array
) -> None:
    """Resample each channel of a volume of labels by itself."""
    _require(labels, "int16", labels.shape)
    described = _sampling_of(labels, sampling)
    _require(out, "int16", (labels.shape[0], *sampling.grid.shape[:-1]))
    outside = voting.outside_label
    if outside is not None and not -(2**15) <= outside < 2**15:
        raise Declined("an unusual padding label")
    rule = _Voting(TIES.index(voting.tie), outside is not None, outside or 0, voting.halves_for_two)
    for channel in range(labels.shape[0]):
        arrays = labels.part(channel).pointer, out.part(channel).pointer
        if not library.run("resample_labels", ctypes.byref(described), ctypes.byref(rule), *arrays):
            raise Declined("NaN, or a point far outside")


def transform_points(
    library: Library, grid: Array, matrix: list[list[float]], fused: bool, out: Array
) -> None:
    """Multiply each point, as a row, by a 3 × 3 matrix. `fused` products are not rounded."""
    _require(out, "float32", grid.shape)
    factors = (_Float3 * 3)(*(_Float3(*row) for row in matrix))
    arguments = grid.pointer, _points(grid), factors, int(fused), out.pointer
    if not library.run("transform_points", *arguments):
        raise Declined("NaN, or a CPU that cannot fuse")


def divide_and_reverse(library: Library, grid: Array, divisors: list[float], out: Array) -> None:
    """Divide the grid's coordinates in place, and copy them to `out` in the opposite order."""
    _require(out, "float32", grid.shape)
    library.run("divide_and_reverse", grid.pointer, _points(grid), _Float3(*divisors), out.pointer)


def mark_outside(
    library: Library, grid: Array, lower: list[float], upper: list[float], out: Array
) -> None:
    """Mark the points that have a coordinate beyond the limits of its axis."""
    _require(out, "bool", grid.shape[:-1])
    limits = _Float3(*lower), _Float3(*upper)
    library.run("mark_outside", grid.pointer, _points(grid), *limits, out.pointer)


def pad(library: Library, volume: Array, before: list[int], value: bytes, out: Array) -> None:
    """Copy a volume into the larger `out`, whose other voxels get the item with these bytes.

    The axes are channel, z, y and x, and `before` has the padding at the start of the last three.
    """
    if len(volume.shape) != 4 or len(out.shape) != 4 or not volume.size:
        raise Declined("an unusual shape")
    sizes = zip(before, volume.shape[1:], out.shape[1:], strict=True)
    if volume.shape[0] != out.shape[0] or not all(0 <= at <= new - old for at, old, new in sizes):
        raise Declined("an unusual shape")
    if volume.dtype != out.dtype or volume.strides[3] != 1 or not out.is_contiguous():
        raise Declined("an unusual layout")
    axes = volume.shape[1:], before, out.shape[1:]
    strides = _Long3(*(stride * len(value) for stride in volume.strides[:3]))
    described = _Padding(
        volume.shape[0], *(_Long3(z, y, x * len(value)) for z, y, x in axes), strides
    )
    library.run("pad", ctypes.byref(described), volume.pointer, value * out.shape[3], out.pointer)
