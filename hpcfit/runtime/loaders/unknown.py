"""For a loader that no adapter knows: the optimizer's steps stand in for its batches."""

import weakref
from collections.abc import Callable
from typing import Any

from hpcfit.runtime.loaders.base import BatchStream, Loader, LoaderTraits, clock
from hpcfit.runtime.loaders.events import Listener, events
from hpcfit.runtime.loaders.learning import after_optimizer_step, count_update

# A training may take several optimizer steps on one batch of a known loader.
_STEPS_WITHOUT_A_BATCH = 8


class UnknownLoader(Loader):
    traits = LoaderTraits("unknown", "", False, False, 0, False, None)


class _OptimizerStream(BatchStream):
    def read_ahead(self, batches: int, until: float) -> None:
        """There is nothing to read."""


class _Stepper:
    def __init__(self) -> None:
        self.optimizer: Callable[[], Any] = lambda: None
        self.stream: BatchStream | None = None
        self.batches = self.alone = 0

    def __call__(self, optimizer: Any) -> None:
        count_update(optimizer)
        # If there are several optimizers, as in a GAN, only the first marks the steps.
        if self.optimizer() is None:
            self.optimizer = weakref.ref(optimizer)
        if optimizer is not self.optimizer():
            return
        self.alone = self.alone + 1 if clock.batches == self.batches else 0
        if self.stream is None and self.alone >= _STEPS_WITHOUT_A_BATCH:
            self.stream = _OptimizerStream(UnknownLoader())
            events.emit(Listener.loader_made, self.stream.loader)
            self.stream.start_epoch(0.0)
        if self.stream and self.alone:
            self.stream.timed(lambda: None)
        elif self.stream:
            self.stream.loader.forget_step()
        self.batches = clock.batches


def watch_optimizers() -> None:
    after_optimizer_step.append(_Stepper())
