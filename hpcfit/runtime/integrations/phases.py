"""Timing the calls in which libraries save a checkpoint, or validate without a loader."""

import io
from types import ModuleType
from typing import Any

from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.monitor.spans import Span, spent_on

_LIGHTNING: dict[str, Span] = {"Trainer.save_checkpoint": "checkpoint"}
# A framework's own function is timed too, since it gathers the state and may write it by itself.
_CALLS: dict[str, dict[str, Span]] = {
    "torch.distributed.checkpoint.state_dict_saver": {"save": "checkpoint"},
    "safetensors.torch": {"save_file": "checkpoint"},
    "lightning.pytorch": _LIGHTNING,
    "pytorch_lightning": _LIGHTNING,
    "transformers.trainer": {
        "Trainer._save_checkpoint": "checkpoint",
        "Trainer.save_model": "checkpoint",
    },
    "nnunetv2.training.nnUNetTrainer.nnUNetTrainer": {
        "nnUNetTrainer.save_checkpoint": "checkpoint",
        "nnUNetTrainer.perform_actual_validation": "validation",
    },
}


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    for path, part in _CALLS[module.__name__].items():
        class_name, _, name = path.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if hasattr(owner, name):  # Not every release has each of them.
            _time(owner, name, part)


def _time(owner: Any, name: str, part: Span) -> None:
    original = getattr(owner, name)

    @replacing(owner, name)
    def timed(*args: Any, **kwargs: Any) -> Any:
        with spent_on(part):
            return original(*args, **kwargs)


def time_torch_save(module: ModuleType, hook: InstalledHook) -> None:
    save = module.save

    @replacing(module, "save")
    def timed(*args: Any, **kwargs: Any) -> Any:
        # Pickling any tensor saves it to memory, which is no checkpoint.
        if type(args[1] if args[1:] else kwargs.get("f")) is io.BytesIO:
            return save(*args, **kwargs)
        with spent_on("checkpoint"):
            return save(*args, **kwargs)
