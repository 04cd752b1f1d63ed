"""Ending a training between two steps, and noticing when a requeued one starts from scratch."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpcfit.core.files import read_text
from hpcfit.core.notes import say, warn
from hpcfit.records import variables
from hpcfit.records.plan import STOPPING_SHARE
from hpcfit.runtime import context
from hpcfit.runtime.loaders.base import BatchStream
from hpcfit.runtime.loaders.events import Listener, events
from hpcfit.runtime.loaders.learning import after_optimizer_step, before_optimizer_step
from hpcfit.runtime.requeue import stopping
from hpcfit.runtime.requeue.background_writes import wait_for_writers
from hpcfit.runtime.requeue.preemption import seconds_of_grace

_SECONDS_BETWEEN_CHECKS = 0.5


class Restart(Listener):
    """Ends the training for a requeue when it asks for a batch.

    At that moment it is not writing a checkpoint, except in the background.
    """

    purpose = "ending the training between two steps"
    due = 0.0

    def batch_asked(self, stream: BatchStream) -> None:
        if (now := time.monotonic()) < self.due:
            return
        self.due = now + _SECONDS_BETWEEN_CHECKS
        if not context.is_first_rank() or stopping.training_asks():
            events.remove(self)
        elif os.path.exists(os.environ.get(variables.STOP_FILE, "")):
            events.remove(self)
            if not wait_for_writers(_seconds_to_wait()):
                warn("the training is still writing a file, which the requeue may cut short")
            say("ending the training, which starts again after the requeue")
            stopping.requeue()
            try:
                _end_workers()
            finally:
                os.kill(os.getpid(), signal.SIGTERM)


def _end_workers() -> None:
    """End the daemon processes, as Python does at exit, since SIGTERM will skip that.

    nnU-Net's workers would wait for ever, and without cgroups Slurm does not find orphans.
    """
    multiprocessing = sys.modules.get("multiprocessing")
    # A training with a handler of its own may still need its workers.
    if multiprocessing and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        for child in multiprocessing.active_children():
            if child.daemon:
                child.terminate()


def _seconds_to_wait() -> float:
    """Return the seconds left, less a margin, until the job is requeued in any case."""
    plan, warned = context.job_plan(), os.path.getmtime(os.environ[variables.STOP_FILE])
    allowed = STOPPING_SHARE * ((plan and plan.requeue_warning_seconds) or 0)
    return 0.9 * min(allowed - max(0, time.time() - warned), seconds_of_grace() or allowed)


class FirstBatch(Listener):
    purpose = "telling the other runs to start"

    def batch_received(self, stream: BatchStream, wait: float) -> None:
        events.remove(self)
        Path(context.job_folder().run_began(context.run_index() or 0)).touch()


class _ProgressCheck:
    """Warns if a later attempt starts from scratch, judging by the optimizer's first step."""

    def __init__(self) -> None:
        self.steps = 0
        self.fresh = False

    def before(self, optimizer: Any) -> None:
        self.steps += 1
        if self.steps > 1 or not context.is_first_rank():
            return
        path = context.first_job_folder().first_weights(context.run_index() or 0)
        earlier = read_text(path) if context.may_have_run_before() else ""
        now = _some_weights(optimizer)
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            Path(path).write_text(now or "unknown")
        if now and now == earlier:
            _warn_of_no_progress("it begins with the same weights as the attempt before")
        else:
            self.fresh = bool(earlier) and not optimizer.state

    def after(self, optimizer: Any) -> None:
        if self.fresh and optimizer.state:  # Plain SGD never has any state.
            _warn_of_no_progress("its optimizer begins without the state of the attempt before")
        self.fresh = False


def _some_weights(optimizer: Any) -> str:
    """Return a few weights as text. Sharded tensors are skipped, as they need the other ranks."""
    plain = sys.modules["torch"].Tensor
    every = (each for group in optimizer.param_groups for each in group["params"])
    trained = (each.data for each in every if each.grad is not None and type(each.data) is plain)
    matrix = next((each for each in trained if each.dim() > 1), None)
    return "" if matrix is None else repr(matrix.flatten()[:64].tolist())


def _warn_of_no_progress(sign: str) -> None:
    warn(
        f"the training seems to start over: {sign}. Save to a folder that stays the same, such "
        "as {run_dir}, and load from it, for example through `resume_args`"
    )


def watch_progress() -> None:
    check = _ProgressCheck()
    before_optimizer_step.append(check.before)
    after_optimizer_step.append(check.after)
