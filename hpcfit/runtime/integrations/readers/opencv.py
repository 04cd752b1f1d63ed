"""Caching the results of `cv2.imread` and `cv2.imdecode`."""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from hpcfit.runtime.boost.decode import arrays
from hpcfit.runtime.boost.decode.reading import HookedReader, Inputs, library_build
from hpcfit.runtime.boost.decode.sources import path_of
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing_builtin


def adapt(cv2: Any, hook: InstalledHook) -> None:
    native: ModuleType = getattr(cv2, "_native", cv2)
    build = library_build(cv2.__version__, str(native.__file__))
    limits = sorted(item for item in os.environ.items() if item[0].startswith("OPENCV_IO_"))
    for name, inputs in (("imread", _of_file), ("imdecode", _of_buffer)):
        reader = HookedReader(hook, build, limits, name)
        _hook_reader(cv2, name, reader, inputs)


def _hook_reader(cv2: Any, name: str, reader: HookedReader, inputs: Callable[..., Inputs]) -> None:
    original = getattr(cv2, name)

    @replacing_builtin(cv2, name)
    def read(*args: Any, **kwargs: Any) -> Any:
        lookup = reader.look_up(inputs, args, kwargs)
        if (image := lookup.fetch(arrays.rebuild)) is None:
            image = original(*args, **kwargs)
            lookup.keep(arrays.describe, image)
        return image


def _bind(first: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, int | None]:
    """Return a call's source and flags.

    Both are None if the call has other arguments, such as an array to decode into.
    """
    bound = dict(zip((first, "flags"), args, strict=False)) | kwargs
    known = len(bound) == len(args) + len(kwargs) and bound.keys() <= {first, "flags"}
    if known and type(bound.get("flags", 0)) is int:
        return bound.get(first), bound.get("flags")
    return None, None


def _of_file(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
    name, flags = _bind("filename", args, kwargs)
    return path_of(name), (flags, isinstance(name, str))  # Older releases refuse a Path.


def _of_buffer(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
    buffer, flags = _bind("buf", args, kwargs)
    if type(buffer) is not sys.modules["numpy"].ndarray or buffer.dtype != "u1":
        return None
    return (arrays.bytes_of(buffer), (flags, buffer.shape)) if buffer.flags.c_contiguous else None
