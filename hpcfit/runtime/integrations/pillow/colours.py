"""Kernels for Pillow's `convert` and `blend`, of which its enhancers are made."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hpcfit.kernels import images
from hpcfit.kernels.library import Declined, Library
from hpcfit.runtime.hooks.comparing import Call, Kernel, replace_with_kernel
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.integrations.pillow import memory

_CONVERSIONS = {
    ("RGB", "L"): "rgb_to_grey",
    ("L", "RGB"): "grey_to_rgb",
    ("RGB", "HSV"): "rgb_to_hsv",
    ("HSV", "RGB"): "hsv_to_rgb",
}
_MODES = memory.CHANNELS | {"HSV": 3, "RGBA": 4}
# Pillow does these few operations on a pixel so quickly that a kernel pays only on larger images.
_LEAST_TO_BLEND, _LEAST_FOR_GREY = 1 << 15, 1 << 16
_EXAMPLE_SIZE = 301, 218


def adapt_convert(module: Any, hook: InstalledHook) -> None:
    if library := memory.pillow_kernels(hook):
        prepare = partial(_prepare_convert, library)
        kernel = Kernel(prepare, _convert_examples, memory.same_images, first=memory.load)
        replace_with_kernel(module.Image, "convert", kernel, hook)


def _prepare_convert(library: Library, image: Any, /, mode: Any = None) -> Callable[[], Any]:
    if type(mode) is not str or (image.mode, mode) not in _CONVERSIONS:
        raise Declined("other conversions")
    if "L" in (image.mode, mode):
        memory.require_pixels(image, _LEAST_FOR_GREY)
    source = memory.core_of(image, _MODES)
    if "transparency" in image.info:
        raise Declined("a transparent colour")
    images.require_size(source.size, _MODES[mode])
    step = images.step(library, _CONVERSIONS[source.mode, mode])
    return lambda: image._new(memory.made_by(step, source, mode, source.size))


def _convert_examples(*args: Any, **kwargs: Any) -> Iterator[Call]:
    for before, after in _CONVERSIONS:
        yield (memory.noise(before, _EXAMPLE_SIZE), after), {}


def adapt_blend(module: Any, hook: InstalledHook) -> None:
    if library := memory.pillow_kernels(hook):
        kernel = Kernel(partial(_prepare_blend, library), _blend_examples, memory.same_images)
        replace_with_kernel(module, "blend", kernel, hook)


def _prepare_blend(library: Library, /, im1: Any, im2: Any, alpha: Any) -> Callable[[], Any]:
    memory.require_pixels(im1, _LEAST_TO_BLEND)
    first, second = memory.core_of(im1, _MODES), memory.core_of(im2, _MODES)
    if (first.mode, first.size) != (second.mode, second.size) or not isinstance(alpha, int | float):
        raise Declined("unknown arguments")

    def blend() -> Any:
        step = images.blend(library, memory.pixels_of(second), alpha)
        return im1._new(memory.made_by(step, first, first.mode, first.size))

    return blend


def _blend_examples(*args: Any, **kwargs: Any) -> Iterator[Call]:
    """With each of these, a build that fuses differs for about 1% of the values."""
    first, second = (memory.noise("RGB", _EXAMPLE_SIZE, seed) for seed in range(2))
    for alpha in (0.6, 0.8, 1.2, -0.6):
        yield (first, second, alpha), {}
