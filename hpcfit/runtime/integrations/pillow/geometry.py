"""Kernels for Pillow's `resize`, and for the affine transforms behind `transform` and `rotate`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hpcfit.kernels import images
from hpcfit.kernels.library import Declined, Library
from hpcfit.runtime.hooks.comparing import Call, Kernel, replace_with_kernel
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.integrations.pillow import memory

_TRANSFORMER, _AFFINE = "_Image__transformer", 0
_MASK_MODES = memory.CHANNELS | {"P": 1, "1": 1, "RGBA": 4}


def adapt_resize(module: Any, hook: InstalledHook) -> None:
    if library := memory.pillow_kernels(hook):
        prepare = partial(_prepare_resize, library)
        kernel = Kernel(prepare, _resize_examples, memory.same_images, first=memory.load)
        replace_with_kernel(module.Image, "resize", kernel, hook)


def _are(kind: Any, count: int, values: Any) -> bool:
    is_sequence = type(values) in (tuple, list) and len(values) == count
    return is_sequence and all(isinstance(each, kind) for each in values)


def _is_vertical_first(source: images.Size, result: images.Size) -> bool:
    """Each pass rounds to bytes, so the result depends on their order."""
    narrower, lower = source[0] - result[0], source[1] - result[1]
    if memory.RELEASE >= [13]:
        return lower > max(0, 2 * narrower)
    if source[1] > 100 * source[0]:
        raise Declined("very tall images")  # Pillow 12.2 and 12.3 resize these in two calls.
    return False


def _prepare_resize(
    library: Library,
    image: Any,
    /,
    size: Any,
    resample: Any = None,
    box: Any = None,
    reducing_gap: Any = None,
) -> Callable[[], Any]:
    source = memory.core_of(image)
    box = (0, 0, *source.size) if box is None else box
    resample = images.BICUBIC if resample is None else resample
    known = _are(int, 2, size) and _are((int, float), 4, box) and isinstance(resample, int)
    if not known or reducing_gap is not None:
        raise Declined("unknown arguments")
    size = size[0], size[1]
    images.require_size(size, source.bands)
    how = images.Resizing(source.size, size, resample, box, _is_vertical_first(source.size, size))
    step = images.resize(library, how)
    return lambda: image._new(memory.made_by(step, source, source.mode, size))


def _resize_examples(*args: Any, **kwargs: Any) -> Iterator[Call]:
    for mode, size in (("RGB", (97, 43)), ("L", (73, 90))):
        image = memory.noise(mode)
        for resample in range(images.LANCZOS, images.HAMMING + 1):
            yield (image, size, resample), {}
        yield (image, size, images.BICUBIC, (2.3, 4.5, 70.25, 58)), {}


def adapt_affine(module: Any, hook: InstalledHook) -> None:
    """The hook is below `transform`, which has by then made the result and filled it."""
    if library := memory.pillow_kernels(hook):
        prepare = partial(_prepare_affine, library, getattr(module.Image, _TRANSFORMER))
        kernel = Kernel(prepare, _affine_examples, _same_outcomes, module.Image.copy, _load_source)
        replace_with_kernel(module.Image, _TRANSFORMER, kernel, hook)


def _load_source(result: Any, box: Any, image: Any, /, *args: Any, **kwargs: Any) -> None:
    memory.load(image)


def _same_outcomes(found: Any, expected: Any) -> bool:
    """The method returns None, and its result is in the image that it was called on."""
    return found is expected or memory.same_images(found, expected)


def _prepare_affine(
    library: Library,
    transformer: Callable[..., None],
    result: Any,
    box: Any,
    image: Any,
    method: Any,
    matrix: Any,
    resample: Any,
    clears: Any,
    /,
) -> Callable[[], None]:
    if not isinstance(method, int) or method != _AFFINE or box != (0, 0, *result.size):
        raise Declined("other transforms than affine ones")
    if not _are((int, float), 6, matrix) or not isinstance(resample, int):
        raise Declined("unknown arguments")
    modes = _MASK_MODES if resample == images.NEAREST else memory.CHANNELS
    if result.mode == "P":
        # On an empty box, Pillow does all but the pixels: it applies and copies the palettes.
        transformer(result, (0, 0, 0, 0), image, method, matrix, resample, clears)
    source, target = memory.core_of(image, modes), memory.core_of(result, modes)
    if source.mode != target.mode or source is target:
        raise Declined("unknown arguments")
    step = images.warp(library, target.size, [float(each) for each in matrix], resample, clears)
    return lambda: step(memory.pixels_of(source), memory.pixels_of(target))


def _affine_examples(*args: Any) -> Iterator[Call]:
    """Decimal fractions put many values next to a whole number, where a fused build differs."""
    for mode in ("RGB", "L"):
        image, result = memory.noise(mode), memory.noise(mode, (80, 52), seed=1)
        for resample in (images.NEAREST, images.BILINEAR, images.BICUBIC):
            for matrix in ((1, 0.2, -3.1, 0, 1, 0), (0.9, 0.3, -7, -0.1, 1.1, 2)):
                clears = matrix[0] == 1
                yield (result, (0, 0, *result.size), image, _AFFINE, matrix, resample, clears), {}
