"""Noting the files that `torch.save` writes.

It opens them in compiled code, where Python's audit hooks do not see it.
"""

import os
from types import ModuleType
from typing import Any

from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.packing import collisions


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    save = module.save

    @replacing(module, "save")
    def saving(*args: Any, **kwargs: Any) -> Any:
        if isinstance(path := args[1] if args[1:] else kwargs.get("f"), str | os.PathLike):
            collisions.note_write(path)
        return save(*args, **kwargs)
