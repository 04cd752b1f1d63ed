"""Kernels for torchvision's `to_tensor` and `normalize`, which make several passes and copies.

The transforms of v1, of v2 and of timm all end in these functions.
"""

import struct
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from hpcfit.kernels.library import Declined, Library
from hpcfit.runtime.boost.kernels import kernels_for
from hpcfit.runtime.hooks.comparing import Call, Kernel
from hpcfit.runtime.hooks.hook import InstalledHook, Unsupported, check_release
from hpcfit.runtime.integrations import PILLOW
from hpcfit.runtime.integrations.pillow import memory
from hpcfit.runtime.integrations.torch import tensors

_MODES = memory.CHANNELS | {"RGBA": 4}


def _same_tensors(found: Any, expected: Any) -> bool:
    return found.stride() == expected.stride() and tensors.same_tensors(found, expected)


def adapt_to_tensor(module: Any, hook: InstalledHook) -> None:
    check_release(PILLOW, sys.modules["PIL"].__version__)
    if library := memory.pillow_kernels(hook):
        prepare = partial(_prepare_to_tensor, library)
        kernel = Kernel(prepare, _to_tensor_examples, _same_tensors, first=memory.load)
        tensors.replace_torch_function(module, "to_tensor", kernel, hook)


def _prepare_to_tensor(library: Library, image: Any, /) -> Callable[[], Any]:
    source = memory.core_of(image, _MODES)
    if torch.get_default_dtype() != torch.float32:
        raise Declined("other values than float32")
    tensors.require_plain()

    def convert() -> Any:
        width, height = source.size
        # An only channel keeps the stride that it had as the last axis.
        strides = height * width if source.bands > 1 else 1, width, 1
        out = torch.empty_strided((source.bands, height, width), strides, device="cpu")
        library.run("to_planes", memory.pixels_of(source), out.data_ptr())
        return out

    return convert


def _to_tensor_examples(*args: Any) -> Iterator[Call]:
    for mode in ("RGB", "L"):
        yield (memory.noise(mode),), {}


def _normalizing(library: Library) -> Kernel:
    return Kernel(partial(_prepare_normalize, library), _normalize_examples, _same_tensors)


def adapt_normalize(module: Any, hook: InstalledHook) -> None:
    compile_callee = sys.modules["torch.jit._recursive"].try_compile_fn
    if "__prepare_scriptable__" not in compile_callee.__code__.co_names:
        raise Unsupported("this release of torch could no longer script v1's Normalize")
    if library := kernels_for(hook):
        tensors.replace_torch_function(module, "normalize", _normalizing(library), hook)


def adapt_v2_normalize(module: Any, hook: InstalledHook) -> None:
    """v2 finds the function for a tensor's class in a registry, and not by its name."""
    if library := kernels_for(hook):
        holder = SimpleNamespace(normalize=module.normalize_image)
        tensors.replace_torch_function(holder, "normalize", _normalizing(library), hook)
        dispatch = sys.modules["torchvision.transforms.v2.functional._utils"]
        registry = dispatch._KERNEL_REGISTRY[module.normalize]
        registry[torch.Tensor] = holder.normalize
        registry[module.tv_tensors.Image] = dispatch._kernel_tv_tensor_wrapper(holder.normalize)


def _statistics(values: Any, channels: int) -> list[float]:
    if type(values) is torch.Tensor and values.dtype == torch.float32 and values.ndim == 1:
        tensors.require_plain(values)
        values = values.tolist()
    if type(values) not in (list, tuple) or len(values) not in (1, channels):
        raise Declined("unknown arguments")
    # Within this range, an integer is the same as a float, however it is converted.
    if not all(type(each) in (int, float) and abs(each) < 2**24 for each in values):
        raise Declined("unknown arguments")
    return list(values) * (channels // len(values))


def _prepare_normalize(
    library: Library, image: Any, /, mean: Any, std: Any, inplace: Any = False
) -> Callable[[], Any]:
    tensors.require_plain(image)
    if inplace is not False:
        raise Declined("normalizing in place")
    if image.dtype != torch.float32 or image.ndim != 3 or len(image) > 4:
        raise Declined("other tensors than one image of float32")
    channels, height, width = image.shape
    if height * width < tensors.LEAST_POINTS or min(height, width) < 2:
        raise Declined("small images")
    channels_last = image.stride() == (1, width * channels, channels)
    if not channels_last and image.stride() != (height * width, width, 1):
        raise Declined("an unusual layout")
    means, deviations = _statistics(mean, channels), _statistics(std, channels)
    if min(map(abs, deviations)) < 1e-30:
        raise Declined("a deviation of zero")
    statistics = struct.pack(f"{2 * channels}f", *means, *deviations)

    def normalize() -> Any:
        out = torch.empty_like(image)
        layout = height * width, channels, int(channels_last)
        library.run("normalize", image.data_ptr(), out.data_ptr(), *layout, statistics)
        return out

    return normalize


def _normalize_examples(*args: Any, **kwargs: Any) -> Iterator[Call]:
    statistics = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    yield (tensors.noise(3, 67, 71),), statistics
    yield (tensors.noise(67, 71, 3).permute(2, 0, 1),), statistics
    yield (tensors.noise(67, 71, 1).permute(2, 0, 1),), {"mean": [0.5], "std": [0.3]}
