"""Kernels for Pillow's `GaussianBlur`, and for `SMOOTH`, on which `Sharpness` is built.

A filter's method takes a core image and returns one.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hpcfit.kernels import images
from hpcfit.kernels.library import Declined, Library
from hpcfit.runtime.hooks.comparing import Call, Kernel, replace_with_kernel
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.integrations.pillow import memory

_MODES = memory.CHANNELS | {"RGBA": 4}
_SMOOTH = (3, 3), 13, 0, (1, 1, 1, 1, 5, 1, 1, 1, 1)
# A build that fuses multiplications and additions finds other weights for these.
_SIGMAS = 1.79, 2.85, 4.26


def _require_core(core: Any) -> None:
    if type(core).__name__ != "ImagingCore" or core.mode not in _MODES or core.size[1] < 3:
        raise Declined("other modes")
    images.require_size(core.size, core.bands)


def adapt_blur(module: Any, hook: InstalledHook) -> None:
    if library := memory.pillow_kernels(hook):
        kernel = Kernel(partial(_prepare_blur, library), _blur_examples, memory.same_cores)
        replace_with_kernel(module.GaussianBlur, "filter", kernel, hook)


def _prepare_blur(library: Library, blur: Any, core: Any, /) -> Callable[[], Any]:
    _require_core(core)
    if not isinstance(blur.radius, int | float):
        raise Declined("a radius for each axis")
    step = images.gaussian_blur(library, blur.radius)
    return lambda: memory.made_by(step, core, core.mode, core.size)


def _blur_examples(blur: Any, core: Any) -> Iterator[Call]:
    from PIL.ImageFilter import GaussianBlur

    image = memory.noise("RGB", (256, 192))
    for sigma in _SIGMAS:
        yield (GaussianBlur(sigma), image.im), {}
    yield (GaussianBlur(1), memory.noise("L").im), {}


def adapt_smooth(module: Any, hook: InstalledHook) -> None:
    if library := memory.pillow_kernels(hook):
        kernel = Kernel(partial(_prepare_smooth, library), _smooth_examples, memory.same_cores)
        replace_with_kernel(module.SMOOTH, "filter", kernel, hook)


def _prepare_smooth(library: Library, smooth: Any, core: Any, /) -> Callable[[], Any]:
    _require_core(core)
    if smooth.filterargs != _SMOOTH:
        raise Declined("other weights")
    return lambda: memory.made_by(images.step(library, "smooth"), core, core.mode, core.size)


def _smooth_examples(smooth: Any, core: Any) -> Iterator[Call]:
    for mode in ("RGB", "L"):
        yield (smooth, memory.noise(mode).im), {}
