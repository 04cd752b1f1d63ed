"""A kernel for `SpatialTransform`'s label resampling, where the library samples once per label."""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy
import torch

from hpcfit.kernels import volumes
from hpcfit.kernels.library import Declined, Library
from hpcfit.runtime.boost.kernels import kernels_for
from hpcfit.runtime.hooks.comparing import Call, Kernel, replace_with_kernel
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.sources import known_source
from hpcfit.runtime.integrations.torch import tensors

# The digests of `_apply_to_segmentation`. In these releases, the lowest label wins a tie.
_LOWEST_WINS = {
    "7142fbfc3462d1a4": "0.2",
    "1af055c4c89cefba": "0.2.1",
    "e5004fec3da2aa39": "0.2.3, 0.3.0",
    "aa09734f33ab98e4": "0.3.2 to 0.3.4",
    "952bd728df7eba49": "0.3.5",
}
# In these releases, the outside of a volume has a label too, and `seg_tiebreak` settles ties.
_WITH_TIEBREAK = {"e1fb51526c4c5591": "0.3.6"}


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    if (library := kernels_for(hook)) is None:
        return
    method = module.SpatialTransform._apply_to_segmentation
    if known_source(method, _LOWEST_WINS | _WITH_TIEBREAK) in _WITH_TIEBREAK:
        prepare = partial(_prepare_with_tiebreak, library)
    else:
        prepare = partial(_prepare_lowest_wins, library, method)
    kernel = Kernel(prepare, _examples, tensors.same_tensors)
    replace_with_kernel(module.SpatialTransform, "_apply_to_segmentation", kernel, hook)


def _require_known(transform: Any, segmentation: Any, params: dict[str, Any]) -> None:
    steps = ("grid",) if "grid" in params else ("affine", "elastic_offsets")
    if all(params[step] is None for step in steps):
        raise Declined("patches that are only cropped")
    tensors.require_plain(segmentation)
    if segmentation.ndim != 4 or len(transform.patch_size) != 3:
        raise Declined("2D patches")
    if transform.mode_seg != "bilinear":
        raise Declined("labels that are not interpolated")
    if segmentation.dtype != torch.int16:
        raise Declined("other labels than int16")


def _resample(
    library: Library,
    transform: Any,
    segmentation: Any,
    grid: Any,
    padding_mode: str,
    align_corners: bool,
    voting: volumes.Voting,
) -> Any:
    tensors.require_plain(grid)
    if padding_mode not in volumes.PADDINGS or type(align_corners) is not bool:
        raise Declined("unknown arguments")
    labels, points = segmentation.contiguous(), grid.contiguous()
    out = tensors.empty((len(labels), *transform.patch_size), torch.int16)
    sampling = volumes.Sampling(tensors.array_of(points), padding_mode, align_corners)
    arrays = tensors.array_of(labels), sampling, voting, tensors.array_of(out)
    volumes.resample_labels(library, *arrays)
    return out


def _prepare_with_tiebreak(
    library: Library, /, self: Any, segmentation: Any, **params: Any
) -> Callable[[], Any]:
    _require_known(self, segmentation, params)
    label = self.padding_value_seg if self.border_mode_seg == "constant" else 0
    if type(label) not in (int, float) or label % 1 or self.seg_tiebreak not in volumes.TIES:
        raise Declined("unknown arguments")

    def resample() -> Any:
        grid, padding = params["grid"], self._get_grid_sample_padding_mode(self.border_mode_seg)
        padded = padding == "zeros" and self._may_reach_outside(grid, segmentation.shape[1:])
        voting = volumes.Voting(self.seg_tiebreak, int(label) if padded else None, True)
        return _resample(library, self, segmentation, grid, padding, self.align_corners, voting)

    return resample


def _prepare_lowest_wins(
    library: Library, method: FunctionType, /, self: Any, segmentation: Any, **params: Any
) -> Callable[[], Any]:
    """Let the library's own method make the grid and treat the border, as each release differs.

    The method runs in `nearest` mode, in which it calls `grid_sample` once, and that one call goes
    to the kernel.
    """
    _require_known(self, segmentation, params)
    if self.bg_style_seg_sampling:
        raise Declined("bg_style_seg_sampling")

    def grid_sample(_: Any, grids: Any, mode: str, padding_mode: str, align_corners: bool) -> Any:
        options = padding_mode, align_corners, volumes.Voting()
        return [_resample(library, self, segmentation, grids[0], *options)]

    transform = copy.copy(self)
    transform.mode_seg = "nearest"
    variant = FunctionType(method.__code__, method.__globals__ | {"grid_sample": grid_sample})
    return partial(variant, transform, segmentation, **params)


def _examples(self: Any, segmentation: Any, **params: Any) -> Iterator[Call]:
    """Use the training's own settings, with the parameters that any of the releases reads."""
    transform, grid = copy.copy(self), tensors.example_grid()
    transform.patch_size = tuple(grid.shape[:3])
    for labels, scale in itertools.product((2, 5), (0.25, 1)):
        volume = ((tensors.noise(2, 8, 16, 16) + 1) / 2 * labels).to(torch.int16) - 1
        affine = (numpy.eye(3) + (scale == 1) * tensors.noise(3, 3).numpy() / 4) * scale
        example = {"affine": affine, "elastic_offsets": None, "grid": grid * scale}
        yield (transform, volume), example | {"center_location_in_pixels": [4, 8, 8]}
