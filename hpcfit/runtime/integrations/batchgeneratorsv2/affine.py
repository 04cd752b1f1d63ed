"""A kernel for the product that rotates and scales `SpatialTransform`'s grid.

A BLAS is made for large matrices, and is slow with one of 3 × 3. `torch.matmul` stays as it is
everywhere else: only the module of this transform gets a `torch` with another `matmul`.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch

from hpcfit.kernels import volumes
from hpcfit.kernels.library import Declined, Library
from hpcfit.runtime.boost.kernels import kernels_for
from hpcfit.runtime.hooks.comparing import Call, Kernel, replace_with_kernel
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.integrations.torch import tensors


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    if (library := kernels_for(hook)) is None:
        return
    own_torch = ModuleType("torch")
    vars(own_torch).update(matmul=torch.matmul, __getattr__=partial(getattr, torch))
    kernel = Kernel(partial(_prepare, library), _examples, tensors.same_tensors)
    replace_with_kernel(own_torch, "matmul", kernel, hook)
    vars(module)["torch"] = own_torch


def _prepare(library: Library, /, *args: Any, **named: Any) -> Callable[[], Any]:
    if named or len(args) != 2:
        raise Declined("unknown arguments")
    grid, matrix = args
    tensors.require_plain(grid, matrix)
    if grid.ndim != 4 or grid.shape[-1] != 3 or matrix.shape != (3, 3):
        raise Declined("2D patches")
    if {grid.dtype, matrix.dtype} != {torch.float32} or torch._C._is_any_autocast_enabled():
        raise Declined("other values than float32")
    if not grid.is_contiguous() or matrix.stride() not in ((3, 1), (1, 3)):
        raise Declined("an unusual layout")
    settings = torch.get_num_threads(), torch.get_float32_matmul_precision()
    if (fused := _blas_fuses(library, grid.shape, matrix.stride(), settings)) is None:
        raise Declined("a BLAS that adds in another order")
    return partial(_transform, library, grid, matrix, fused)


def _transform(library: Library, grid: Any, matrix: Any, fused: bool) -> Any:
    out = tensors.empty(grid.shape, torch.float32)
    points, result = tensors.array_of(grid), tensors.array_of(out)
    volumes.transform_points(library, points, matrix.tolist(), fused, result)
    return out


@cache
def _blas_fuses(
    library: Library, shape: tuple[int, ...], strides: tuple[int, ...], settings: object
) -> bool | None:
    """Return whether torch's BLAS uses fused multiply-add for this product.

    Return None if the kernel matches it neither way. One test is enough, since a BLAS chooses its
    code by the CPU, the shapes and the settings, but never by the values.
    """
    (grid, matrix), _ = _example(shape, strides)
    expected = torch.matmul(grid, matrix)
    for fused in (False, True):
        with suppress(Declined):
            if tensors.same_tensors(_transform(library, grid, matrix, fused), expected):
                return fused
    return None


def _example(shape: tuple[int, ...], strides: tuple[int, ...]) -> Call:
    grid = tensors.noise(*shape) * 100
    grid.view(-1, 3)[::97] = 0  # With negative factors, these zeros test the sign of a zero result.
    return (grid, (tensors.noise(9, seed=1) - 1).as_strided((3, 3), strides)), {}


def _examples(grid: Any, matrix: Any) -> Iterator[Call]:
    yield _example(grid.shape, matrix.stride())
