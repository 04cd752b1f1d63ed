"""Making nnU-Net save after every epoch, and resume only from this job's checkpoints.

By itself it saves every 50 epochs, and its `--c` takes whatever the fold's folder holds, such as
the final checkpoint of an earlier training.
"""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from hpcfit.core.notes import say
from hpcfit.runtime import context
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing

# These are in the order in which `--c` prefers them.
_CHECKPOINTS = ("checkpoint_final.pth", "checkpoint_latest.pth", "checkpoint_best.pth")


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    trainer_class, plan = module.nnUNetTrainer, hook.plan
    load, start = trainer_class.load_checkpoint, trainer_class.on_train_start
    start_epoch = trainer_class.on_epoch_start
    began = context.first_job_folder().training_began(context.run_index() or 0)
    # If the user passed `--c`, it should load the checkpoints from before the job, so only a `--c`
    # that hpcfit added is restricted.
    resuming = "--c" in sys.argv and "--c" not in plan.command
    first_epoch = math.inf

    @replacing(trainer_class, "load_checkpoint")
    def load_checkpoint(self: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal resuming
        was_resuming, resuming = resuming, False
        path = args[0] if args else None
        if not (was_resuming and isinstance(path, str) and os.path.basename(path) in _CHECKPOINTS):
            return load(self, *args, **kwargs)
        if (own := _own_checkpoint(os.path.dirname(path), began)) != path:
            say(f"{path} is an earlier training's, so nnU-Net does not go on from it")
        return load(self, own, *args[1:], **kwargs) if own else None

    @replacing(trainer_class, "on_train_start")
    def on_train_start(self: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal first_epoch, resuming
        first_epoch, resuming = self.current_epoch, False
        if first_epoch == 0 and self.local_rank == 0:
            with suppress(OSError):
                os.makedirs(os.path.dirname(began), exist_ok=True)
                Path(began).touch()
        return start(self, *args, **kwargs)

    @replacing(trainer_class, "on_epoch_start")
    def on_epoch_start(self: Any, *args: Any, **kwargs: Any) -> Any:
        unsaved = self.current_epoch > first_epoch and self.current_epoch % self.save_every
        if unsaved and plan.requeuing.is_on:
            try:
                _save_latest(self)
            except Exception as error:
                hook.failed(error)
        return start_epoch(self, *args, **kwargs)


def _own_checkpoint(folder: str, began: str) -> str | None:
    """Return the checkpoint that `--c` would take among those of this job."""
    first_job = context.first_job_folder()
    if os.path.exists(began):
        since = os.path.getmtime(began)
    elif first_job.path != context.job_folder().path:
        since = first_job.submitted_at() or 0  # That job's runtime may not have left the mark.
    else:
        return None
    paths = (os.path.join(folder, name) for name in _CHECKPOINTS)
    return next((each for each in paths if _changed_at(each) >= since), None)


def _changed_at(path: str) -> float:
    return os.path.getmtime(path) if os.path.isfile(path) else -1


def _save_latest(trainer: Any) -> None:
    """Save the epoch that has just ended, so that a kill leaves either it or the one before."""
    path = os.path.join(trainer.output_folder, _CHECKPOINTS[1])
    if trainer.disable_checkpointing:
        return
    trainer.current_epoch -= 1  # nnU-Net does the same for its final checkpoint.
    try:
        trainer.save_checkpoint(f"{path}.partial")
    finally:
        trainer.current_epoch += 1
    if trainer.local_rank == 0:
        os.replace(f"{path}.partial", path)
