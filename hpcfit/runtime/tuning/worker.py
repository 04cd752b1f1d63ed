"""What a trial's workers report about each batch."""

import os
import resource
import threading
import time
from collections.abc import Callable
from dataclasses import astuple
from typing import Any, NamedTuple

from hpcfit.core import proc
from hpcfit.records.tuning import StageTime
from hpcfit.runtime.hooks.switch import boost_switch
from hpcfit.runtime.integrations.torch.loader import wrap_fetching
from hpcfit.runtime.tuning.stages import leaves, time_stages


def cpu_seconds() -> float:
    """Return the CPU seconds used, including child programs such as ffmpeg."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _queued() -> float:
    """Return the seconds spent waiting for a core, which must not be mistaken for slow storage."""
    return proc.scheduled_seconds("self", threading.get_native_id())[1]


def wrap_batches(wrapper: Callable[[Callable[[], Any]], Any]) -> None:
    """Load this worker's batches through `wrapper`, but not those of a loader in its dataset."""
    busy = False

    def outermost(fetch: Callable[[], Any]) -> Any:
        nonlocal busy
        if busy:
            return fetch()
        busy = True
        try:
            return wrapper(fetch)
        finally:
            busy = False

    wrap_fetching(outermost)


def bytes_in(batch: Any) -> int:
    inner = (
        part for leaf in leaves(batch) for part in leaves(getattr(leaf, "__dict__", None) or ())
    )
    sizes = (getattr(part, "nbytes", 0) for part in (*leaves(batch), *inner))
    return sum(size for size in sizes if isinstance(size, int))


class BatchReport(NamedTuple):
    start: float
    end: float
    cpu: float
    waited: float
    queued: float
    handing_over: float
    pid: int
    stages: tuple[StageTime, ...]
    """The stages' sums so far."""


class TimedCollate:
    """Adds up the CPU seconds of the script's collate function."""

    seconds = 0.0

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self.collate = collate

    def __call__(self, samples: Any) -> Any:
        start = time.process_time()
        batch = self.collate(samples)
        TimedCollate.seconds += time.process_time() - start
        return batch


class Reporting(NamedTuple):
    """A `worker_init_fn` that runs the script's own, and pairs every batch with a BatchReport."""

    own: Any
    with_stages: bool
    boosted: bool

    def __call__(self, worker_id: int) -> None:
        from torch.utils.data import get_worker_info

        boost_switch.is_on = self.boosted
        if self.own:
            self.own(worker_id)
        info = get_worker_info()
        stages = time_stages(info.dataset) if info and self.with_stages else []
        cpu = cpu_seconds()

        def reporting(fetch: Callable[[], Any]) -> Any:
            nonlocal cpu
            start, working, queued = time.monotonic(), cpu_seconds(), _queued()
            TimedCollate.seconds = 0.0
            batch = fetch()
            queued = _queued() - queued
            end = time.monotonic()
            waited = max(0, end - start - (cpu_seconds() - working) - queued)
            # CPU time is counted from batch to batch, to include sending the batches.
            before, cpu = cpu, cpu_seconds()
            handing_over = working - before + TimedCollate.seconds
            sums = tuple(StageTime(*astuple(stage)) for stage in stages)
            return batch, BatchReport(
                start, end, cpu - before, waited, queued, handing_over, os.getpid(), sums
            )

        wrap_batches(reporting)
