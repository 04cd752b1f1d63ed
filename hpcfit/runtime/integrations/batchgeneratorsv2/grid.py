"""Kernels for the steps in which `SpatialTransform` goes over its grid of points."""

from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import torch

from hpcfit.kernels import volumes
from hpcfit.kernels.library import Declined, Library
from hpcfit.runtime.boost.kernels import kernels_for
from hpcfit.runtime.hooks.comparing import Call, Kernel, replace_with_kernel
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.sources import known_source
from hpcfit.runtime.integrations.torch import tensors

_CONVERSION, _MASK = "_convert_my_grid_to_grid_sample_grid", "_compute_out_of_bounds_mask"
_CONVERSIONS = {"b07fe1ba2c51b3c8": "0.2.1 to 0.3.0", "5de35cddbcf12e11": "0.3.2 to 0.3.6"}
_MASKS = {"7b2b902548d22052": "0.3.2 to 0.3.5"}


def adapt_conversion(module: ModuleType, hook: InstalledHook) -> None:
    if hasattr(module, _CONVERSION) and (library := kernels_for(hook)):
        known_source(getattr(module, _CONVERSION), _CONVERSIONS)
        prepare = partial(_prepare_conversion, library)
        kernel = Kernel(prepare, _conversion_examples, tensors.same_tensors, torch.clone)
        replace_with_kernel(module, _CONVERSION, kernel, hook)


def adapt_mask(module: ModuleType, hook: InstalledHook) -> None:
    if hasattr(module.SpatialTransform, _MASK) and (library := kernels_for(hook)):
        known_source(getattr(module.SpatialTransform, _MASK), _MASKS)
        kernel = Kernel(partial(_prepare_mask, library), _mask_examples, tensors.same_tensors)
        replace_with_kernel(module.SpatialTransform, _MASK, kernel, hook)


def _require_3d(grid: Any, shape: Any, named: dict[str, Any]) -> None:
    tensors.require_plain(grid)
    if grid.ndim != 4 or len(shape) != 3:
        raise Declined("2D patches")
    if named or grid.requires_grad or not all(type(side) is int and side > 0 for side in shape):
        raise Declined("unknown arguments")


def _prepare_conversion(library: Library, /, *args: Any, **named: Any) -> Callable[[], Any]:
    if len(args) != 2:
        raise Declined("unknown arguments")
    grid, shape = args
    _require_3d(grid, shape, named)

    def convert() -> Any:
        out, halves = tensors.empty(grid.shape, torch.float32), [side / 2 for side in shape]
        volumes.divide_and_reverse(library, tensors.array_of(grid), halves, tensors.array_of(out))
        return out

    return convert


def _conversion_examples(*args: Any) -> Iterator[Call]:
    yield (tensors.example_grid() * 100, (205, 128, 37)), {}


def _prepare_mask(library: Library, /, *args: Any, **named: Any) -> Callable[[], Any]:
    if len(args) != 3:
        raise Declined("unknown arguments")
    transform, grid, shape = args
    _require_3d(grid, shape, named)

    def mark() -> Any:
        # Unless corners are aligned, the centres of the outermost voxels lie inside -1 and 1.
        inset = 1 / grid.new_tensor(shape) * (not transform.align_corners)
        limits = (inset - 1).tolist(), (1 - inset).tolist()
        out = tensors.empty(grid.shape[:3], torch.bool)
        volumes.mark_outside(library, tensors.array_of(grid), *limits, tensors.array_of(out))
        return out

    return mark


def _mask_examples(transform: Any, *args: Any) -> Iterator[Call]:
    yield (transform, tensors.example_grid(), (16, 8, 11)), {}
