"""Noting what a rank waits for: the other ranks' gradients, or the lock of a compiled extension."""

import os
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from hpcfit.runtime import context
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.loaders.learning import after_optimizer_step
from hpcfit.runtime.monitor import progress, spans

# DDP times its first 10 iterations, and then one in 100. The very first ones are not typical.
_WARM_UP, _FIRST, _THEN_EVERY = 3, 12, 100


class _PeerWaits:
    """Reads DDP's own timers. It keeps them anyway, and on a GPU it uses CUDA's events."""

    def __init__(self) -> None:
        self.model: Callable[[], Any] = lambda: None
        self.steps = self.iteration = 0

    def __call__(self, optimizer: Any) -> None:
        self.steps += 1
        due = _WARM_UP < self.steps <= _FIRST or self.steps % _THEN_EVERY == _FIRST
        clock = spans.phase_clock
        if due and clock and (logger := getattr(self.model(), "logger", None)):
            timers = logger._get_ddp_logging_data().ints_map
            if timers.get("iteration", 0) > self.iteration and "backward_comm_time" in timers:
                self.iteration = timers["iteration"]
                hidden = timers.get("backward_compute_comm_overlap_time", 0)
                clock.peer_waits.append(max(0, timers["backward_comm_time"] - hidden) / 1e9)


def watch_ddp(module: ModuleType, hook: InstalledHook) -> None:
    make, waits = module.DistributedDataParallel.__init__, _PeerWaits()

    @replacing(module.DistributedDataParallel, "__init__")
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        make(self, *args, **kwargs)
        if waits.model() is None:
            waits.model, waits.steps, waits.iteration = weakref.ref(self), 0, 0
        if waits not in after_optimizer_step:
            after_optimizer_step.append(waits)


def watch_baton(module: ModuleType, hook: InstalledHook) -> None:
    wait = module.FileBaton.wait

    @replacing(module.FileBaton, "wait")
    def named_wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not progress.own.shared:
            progress.announce(context.rank())
        with progress.waiting_for(os.path.abspath(self.lock_file_path)):
            return wait(self, *args, **kwargs)
