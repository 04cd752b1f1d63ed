"""Keeping the result of the `Resize` and `CenterCrop` with which an ImageFolder's transform starts.

The hook is on the dataset, since only there nobody else can hold the image before those steps.
"""

import copy
import operator
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from hpcfit.runtime.boost.decode.sources import path_of
from hpcfit.runtime.boost.preprocess.keeping import Input, Preprocessor
from hpcfit.runtime.boost.preprocess.libraries import Library
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import hidden, replacing

_MODULES = ("torchvision.transforms.", "torchvision.datasets.folder")


def adapt(module: Any, hook: InstalledHook) -> None:
    """`module` is torchvision, or else its second set of transforms."""
    torchvision = sys.modules["torchvision"]
    transforms = torchvision.transforms if module is torchvision else module
    folder = torchvision.datasets.folder
    original, loaders = folder.DatasetFolder.__getitem__, (folder.default_loader, folder.pil_loader)
    known = transforms.Resize, transforms.CenterCrop, sys.modules["PIL.Image"].Image
    preprocessor = Preprocessor(hook, torchvision, Library(torchvision, _MODULES, known, vars))

    @replacing(folder.DatasetFolder, "__getitem__")
    def get_item(self: Any, index: Any) -> Any:
        prefix, compose, loader = None, vars(self).get("transform"), vars(self).get("loader")
        if type(compose) is transforms.Compose and loader in loaders and _is_plain(compose):
            prefix = preprocessor.find(compose.transforms, partial(_input, self, index))
        if prefix is None:
            return original(self, index)
        rest = copy.copy(compose)
        rest.transforms = compose.transforms[len(prefix.steps) :]

        @hidden
        def load_and_shrink(path: Any) -> Any:
            image = loader(path)
            for step in prefix.steps:
                image = step(image)
            return image

        @hidden
        def load(path: Any) -> Any:
            return preprocessor.result(prefix, partial(load_and_shrink, path))

        dataset = SimpleNamespace(
            samples=self.samples,
            loader=load,
            transform=rest if rest.transforms else None,
            target_transform=self.target_transform,
        )
        return original(dataset, index)


def _is_plain(compose: Any) -> bool:
    """Return whether a Compose only runs its steps. That of v2 is a module, and can have hooks."""
    own = ("forward", "_forward_hooks", "_forward_pre_hooks", "_compiled_call_impl")
    return not any(map(vars(compose).get, own))


def _input(dataset: Any, index: Any, steps: Sequence[Any], _: set[str]) -> Input | None:
    samples, path = vars(dataset).get("samples"), None
    if type(samples) is list and sys.modules["torchvision"].get_image_backend() == "PIL":
        with suppress(TypeError, LookupError):
            path = path_of(samples[operator.index(index)][0])
    truncated = getattr(sys.modules.get("PIL.ImageFile"), "LOAD_TRUNCATED_IMAGES", False)
    settings = bool(truncated), sys.modules["PIL.Image"].MAX_IMAGE_PIXELS
    return Input(None, [path], settings) if path else None
