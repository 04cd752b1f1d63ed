"""Functions that write files from compiled code, where Python's own `open` does not see it."""

import os
from types import ModuleType
from typing import Any

from hpcfit.runtime import writes
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing

# For each module: the function, and the position and the name of the argument that has the path.
_SAVERS = {
    "torch.serialization": ("save", 1, "f"),
    "safetensors.torch": ("save_file", 1, "filename"),
    "safetensors.numpy": ("save_file", 1, "filename"),
    "cv2": ("imwrite", 0, "filename"),
    "SimpleITK": ("WriteImage", 1, "fileName"),
}


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    name, position, key = _SAVERS[module.__name__]
    save = getattr(module, name)

    def moved(path: Any) -> Any:
        if not isinstance(path, str | os.PathLike):
            return path
        new = os.fsdecode(path)
        for watcher in writes.watchers:
            new = watcher(new)
        return path if new == os.fsdecode(path) else new

    @replacing(module, name)
    def saving(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], moved(args[position]), *args[position + 1 :])
        elif key in kwargs:
            kwargs[key] = moved(kwargs[key])
        return save(*args, **kwargs)
