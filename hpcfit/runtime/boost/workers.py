"""Choosing a DataLoader's number of workers for each epoch, from how the one before went.

torch starts the workers and seeds them, so each epoch is what PyTorch gives with that number.
"""

import math
import time
import weakref
from typing import NamedTuple

from hpcfit.core import proc
from hpcfit.core.divide import MOST_IO_WORKERS
from hpcfit.core.feeding import BatchCosts
from hpcfit.core.steps import Step, StepTotals
from hpcfit.records.plan import JobPlan
from hpcfit.runtime.loaders.base import BatchStream, Loader
from hpcfit.runtime.loaders.override import WorkersOverride

_NOTABLE_WAIT_SHARE = 0.05
_MARGIN, _MOST_GROWTH = 1.25, 4
# Added workers must achieve this share of the predicted gain, or they are removed again.
_LEAST_GAIN = 0.25
_SECONDS_BETWEEN_SAMPLES = 0.2


class Epoch(NamedTuple):
    """The means over an epoch's steps."""

    workers: int
    wait: float
    compute: float
    worker_cpu_share: float
    """The share of its time in which a worker computed, not counting its waits for a CPU."""

    @property
    def period(self) -> float:
        return self.wait + self.compute


def next_workers(epoch: Epoch, planned: int, cores: int) -> int:
    """Return enough workers to keep up with the training, as far as the cores can run them."""
    if epoch.wait < _NOTABLE_WAIT_SHARE * epoch.period:
        return epoch.workers
    # While the training waits, every worker is loading.
    load = epoch.workers * epoch.period
    costs = BatchCosts(load * epoch.worker_cpu_share, load, 0, max(epoch.compute, 1e-6))
    filling = math.ceil(cores / max(epoch.worker_cpu_share, 1e-3)) if costs.waits_on_io else planned
    most = min(filling, _MOST_GROWTH * epoch.workers, MOST_IO_WORKERS)
    wanted = max(planned, min(costs.workers_needed(_MARGIN), most))
    # Every change gives other random draws, so a small one is not worth it.
    small = epoch.workers / _MARGIN < wanted < epoch.workers * _MARGIN
    return epoch.workers if small else wanted


def was_worth_it(before: Epoch, after: Epoch) -> bool:
    """Say whether more workers helped, which they do not if the storage itself is the limit."""
    promised = before.period - max(before.compute, before.period * before.workers / after.workers)
    return before.period - after.period >= _LEAST_GAIN * promised


class _Sample(NamedTuple):
    """A point in time, with the workers' mean seconds on a CPU and waiting for one."""

    time: float
    cpu: float
    queued: float


class _Measurement:
    """The measurement of a running epoch. Workers are sampled during it, since they end with it."""

    def __init__(self, workers: int) -> None:
        self.workers, self.totals = workers, StepTotals(sequential=False)
        self.first: _Sample | None = None
        self.last: _Sample | None = None

    def sample(self, stream: BatchStream) -> None:
        now = time.monotonic()
        if self.last and now < self.last.time + _SECONDS_BETWEEN_SAMPLES:
            return
        seconds = [proc.scheduled_seconds(pid, pid) for pid in stream.worker_pids()]
        if seconds and all(cpu for cpu, _ in seconds):
            self.last = _Sample(
                now, *(sum(each) / len(each) for each in zip(*seconds, strict=True))
            )
            self.first = self.first or self.last

    def epoch(self) -> Epoch | None:
        """Return the epoch's means, or None if it was too short, as workers deliver in turns."""
        first, last, totals = self.first, self.last, self.totals
        if not (first and last) or last is first or totals.steps < 2 * self.workers:
            return None
        unhindered = max(last.time - first.time - (last.queued - first.queued), 1e-6)
        wait, compute = totals.wait / totals.steps, (totals.seconds - totals.wait) / totals.steps
        return Epoch(self.workers, wait, compute, min(1, (last.cpu - first.cpu) / unhindered))


class AdaptingWorkers(WorkersOverride):
    purpose = "adapting the number of workers"
    log_prefix = "boost workers: "
    source = "boost"

    def __init__(self, plan: JobPlan) -> None:
        super().__init__(plan)
        self.measurements = weakref.WeakKeyDictionary[Loader, _Measurement]()
        self.earlier = weakref.WeakKeyDictionary[Loader, Epoch]()

    def why_left_alone(self, loader: Loader) -> str | None:
        if loader.saves_worker_states and not self.plan.override_workers:
            return "a StatefulDataLoader alone: its saved state only fits one number of workers"
        return super().why_left_alone(loader)

    def wanted(self, loader: Loader) -> int:
        loader.workers_set_by = self.source
        # An iterable dataset's order depends on the number, and a saved state fits only one.
        if loader not in self.measurements or loader.traits.iterable or loader.saves_worker_states:
            return self.planned
        if (epoch := self.measurements[loader].epoch()) is None:
            return loader.traits.workers
        before, self.earlier[loader] = self.earlier.get(loader), epoch
        if before and epoch.workers > before.workers and not was_worth_it(before, epoch):
            self.limits[loader] = before.workers
        return next_workers(epoch, self.planned, self.plan.cores_per_process)

    def epoch_started(self, stream: BatchStream, seconds: float) -> None:
        if stream.loader.workers_set_by == "boost":
            self.measurements[stream.loader] = _Measurement(stream.loader.traits.workers)

    def step_ended(self, loader: Loader, step: Step) -> None:
        if measurement := self.measurements.get(loader):
            measurement.totals = measurement.totals.plus(step)

    def batch_received(self, stream: BatchStream, wait: float) -> None:
        if measurement := self.measurements.get(stream.loader):
            measurement.sample(stream)
