"""`requeue: lightning`: saving a Lightning training at the warning, and loading that again.

Lightning's own handler saves inside whatever the signal interrupts, and requeues the whole job
however often that has happened and whatever else runs in it.
"""

import itertools
import os
import signal
from contextlib import suppress
from glob import escape, glob
from types import ModuleType
from typing import Any, NoReturn

from hpcfit.core.notes import say
from hpcfit.runtime import context
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.requeue.stopping import has_own_handler, requeue, should_stop

_fits = itertools.count()


def adapt(package: ModuleType, hook: InstalledHook) -> None:
    fit = package.Trainer.fit
    callback = type("Requeue", (_Requeue, package.Callback), {})

    @replacing(package.Trainer, "fit")
    def fit_or_go_on(self: Any, *args: Any, **kwargs: Any) -> Any:
        if has_own_handler(signal.SIGUSR1):
            return fit(self, *args, **kwargs)
        link = context.first_job_folder().checkpoint_link(context.run_index() or 0, next(_fits))
        if context.may_have_run_before() and os.path.exists(link):
            if len(args) > 4:
                args = (*args[:4], os.readlink(link), *args[5:])
            else:
                kwargs["ckpt_path"] = os.readlink(link)
        elif (args[4] if len(args) > 4 else kwargs.get("ckpt_path")) != "hpc":
            _ignore_other_jobs_checkpoints(self)
        self.callbacks.append(own := callback(link))
        try:
            return fit(self, *args, **kwargs)
        finally:
            with suppress(ValueError):
                self.callbacks.remove(own)


def _ignore_other_jobs_checkpoints(trainer: Any) -> None:
    connector = trainer._checkpoint_connector
    if path := getattr(connector, "_hpc_resume_path", None):
        if context.is_first_rank():
            say(f"{path} is another job's, and is not loaded unless `ckpt_path` names it")
        own = {"_hpc_resume_path": None}
        connector.__class__ = type(type(connector).__name__, (type(connector),), own)


class _Requeue:
    def __init__(self, link: str) -> None:
        self.link, self.step, self.even = link, -1, False

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        stepped, self.step = trainer.global_step != self.step, trainer.global_step
        # Gradients that are still being accumulated would be lost.
        if should_stop() and stepped:
            self._save_and_end(trainer)

    def on_validation_start(self, trainer: Any, *_: Any) -> None:
        # Every rank must call should_stop() equally often, so all need the same number of batches.
        batches, strategy = sum(trainer.num_val_batches), trainer.strategy
        same = batches == strategy.broadcast(batches) and batches != float("inf")
        self.even = strategy.reduce_boolean_decision(same) and not trainer.sanity_checking

    def on_validation_batch_end(self, trainer: Any, *_: Any) -> None:
        if self.even and should_stop():
            self._save_and_end(trainer)

    def _save_and_end(self, trainer: Any) -> NoReturn:
        path = trainer.strategy.broadcast(_new_checkpoint(trainer.default_root_dir))
        trainer.save_checkpoint(path)
        for logger in trainer.loggers:
            logger.finalize("finished")
        if trainer.is_global_zero:
            os.makedirs(os.path.dirname(self.link), exist_ok=True)
            with suppress(FileNotFoundError):
                os.unlink(self.link)
            os.symlink(path, self.link)
            say(f"saved {path} at step {trainer.global_step}")
            requeue()
        # Exit here, since the script's code after `fit` expects a finished training.
        raise SystemExit(0)


def _new_checkpoint(root: str) -> str:
    """Return an unused checkpoint path for this run.

    It avoids Lightning's own name `hpc_ckpt_N`, from which any later training in the folder would
    resume.
    """
    stem = f"job-{context.first_job_folder().name}-run-{context.run_index() or 0}"
    prefix = os.path.join(os.path.abspath(root), f"{stem}_")
    taken = (each[len(prefix) : -len(".ckpt")] for each in glob(f"{escape(prefix)}*.ckpt"))
    return f"{prefix}{max(map(int, filter(str.isdecimal, taken)), default=0) + 1}.ckpt"
