"""Keeping the result of the fixed steps with which a TorchIO `Compose` starts.

`SubjectsDataset` loads a subject before it calls its transform, so it has a hook of its own.
"""

import copy
import operator
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import PosixPath
from types import SimpleNamespace
from typing import Any

from hpcfit.runtime.boost.preprocess.keeping import Input, Preprocessor
from hpcfit.runtime.boost.preprocess.libraries import Library, Unknown
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.integrations.readers.simpleitk import is_one_file

STEPS = """
    Compose ToCanonical ToOrientation Resample Resize Crop Pad CropOrPad EnsureShapeMultiple
    CopyAffine RescaleIntensity ZNormalization HistogramStandardization Clamp Mask OneHot
    RemapLabels RemoveLabels SequentialLabels
""".split()
_MODULES = ("torchio.transforms.", "torchio.data.", "torchio.utils")


class _Calls(threading.local):
    """Counts the calls of steps. Each starts with `torch.rand(1)`, even if its `p` is 1."""

    count = 0


def adapt(tio: Any, hook: InstalledHook) -> None:
    calls, numpy = _Calls(), sys.modules["numpy"]
    call_step, apply = tio.Transform.__call__, tio.Compose.apply_transform
    get_item = tio.SubjectsDataset.__getitem__

    @replacing(tio.Transform, "__call__")
    def call(self: Any, data: Any) -> Any:
        calls.count += 1
        return call_step(self, data)

    @replacing(tio.Compose, "apply_transform")
    def apply_transform(self: Any, subject: Any) -> Any:
        prefix = None
        if type(self) is tio.Compose and _is_not_loaded(tio, subject):
            prefix = preprocessor.find(self.transforms, partial(_input, tio, subject, None))
        if prefix is None:
            return apply(self, subject)
        count = len(prefix.steps)
        subject = preprocessor.result(prefix, partial(apply, _part(self, 0, count), subject))
        return apply(_part(self, count, None), subject)

    @replacing(tio.SubjectsDataset, "__getitem__")
    def get_subject(self: Any, index: Any) -> Any:
        prefix, subject, compose = None, _subject_at(self, index), vars(self).get("_transform")
        if _is_not_loaded(tio, subject) and _only_runs_its_steps(tio, compose):
            route = bool(self.load_getitem), bool(compose.copy)
            prefix = preprocessor.find(compose.transforms, partial(_input, tio, subject, route))
        if prefix is None:
            return get_item(self, index)
        count = len(prefix.steps)
        start = SimpleNamespace(
            _subjects=[subject], load_getitem=self.load_getitem, _transform=_part(compose, 0, count)
        )
        subject = preprocessor.result(prefix, partial(get_item, start, 0))
        with numpy.errstate(all="raise", under="ignore"):  # Compose runs its steps like this.
            return apply(_part(compose, count, None), subject)

    known = [getattr(tio, name, None) for name in (*STEPS, "Subject", "ScalarImage", "LabelMap")]
    known += [tio.data.io.read_image, tio.Transform.mean, tio.Transform.ones]
    library = Library(tio, _MODULES, filter(None, known), partial(_attributes, tio))
    preprocessor = Preprocessor(hook, tio, library, lambda: calls.count)


def _part(compose: Any, start: int, end: int | None) -> Any:
    part = copy.copy(compose)
    part.transforms = compose.transforms[start:end]
    return part


def _subject_at(dataset: Any, index: Any) -> Any:
    if type(subjects := vars(dataset).get("_subjects")) in (list, tuple):
        with suppress(TypeError, IndexError):
            return subjects[operator.index(index)]
    return None


def _images(tio: Any, subject: Any) -> list[Any]:
    return [value for value in dict.values(subject) if isinstance(value, tio.Image)]


def _is_not_loaded(tio: Any, subject: Any) -> bool:
    return type(subject) is tio.Subject and not any(
        vars(image).get("_loaded", True) for image in _images(tio, subject)
    )


def _only_runs_its_steps(tio: Any, compose: Any) -> bool:
    if type(compose) is not tio.Compose or "apply_transform" in vars(compose):
        return False
    return bool(compose.probability == 1 and compose.keep is None and not compose.parse_input)


def _attributes(tio: Any, value: Any) -> dict[str, Any]:
    found: dict[str, Any] = vars(value)
    if not isinstance(value, tio.Transform):
        return found
    # NumPy's padding mode "empty" leaves memory as it finds it.
    if value.probability != 1 or found.get("padding_mode") == "empty":
        raise Unknown
    if found.get("location", "center") != "center":
        raise Unknown
    # A target may be the name of an image in the subject, but a file of that name comes first.
    target = found.get("target")
    if isinstance(target, PosixPath | tio.Image) or (
        type(target) is str and os.path.exists(target)
    ):
        raise Unknown
    return found


def _input(tio: Any, subject: Any, route: Any, steps: Sequence[Any], _: set[str]) -> Input | None:
    files: list[str] = []
    for image in _images(tio, subject):
        paths = image.path if type(image.path) is list else [image.path]
        if not all(type(path) is PosixPath and is_one_file(str(path)) for path in paths):
            return None
        files += map(str, paths)
    threads = sys.modules["SimpleITK"].ProcessObject.GetGlobalDefaultNumberOfThreads()
    return Input(subject, files, (route, threads)) if files else None
