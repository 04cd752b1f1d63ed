"""Running the script's own dataset, sampler and collate function under other settings."""

import hashlib
import itertools
import math
import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from torch.utils.data import DataLoader

from hpcfit.core import proc
from hpcfit.records import variables
from hpcfit.records.tuning import BatchProfile, StepTime
from hpcfit.runtime import context
from hpcfit.runtime.boost import decode
from hpcfit.runtime.integrations.torch.loader import stop_workers, worker_pids
from hpcfit.runtime.loaders.base import BatchStream, Recipe
from hpcfit.runtime.tuning import ending
from hpcfit.runtime.tuning.search import Setting, Trial
from hpcfit.runtime.tuning.worker import Reporting, TimedCollate, bytes_in

# Workers deliver in bursts, so a trial times whole turns, in which each delivers once.
WARM_TURNS, LEAST_TURNS = 2, 3
_BLOCK = bytes(1 << 15)
_STORED_BATCHES = 8


class Indices:
    """The script's sampler, continued from where the script stopped and restarted at its end.

    Every trial goes on from the last, so that none reads what another has put in the page cache.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.sampler, self.rest = (
            recipe.sampler,
            iter(()) if recipe.indices is None else recipe.indices,
        )
        self.reread = False
        self.sizes: list[int] = []
        self.given: list[Any] | None = None
        self._stored: Iterator[Any] = iter(())
        self._stored_share = self._due = 0.0

    def repeat(self, stored: list[Any], share: float) -> None:
        """From now on, take `share` of the batches from `stored`."""
        self._stored, self._stored_share = itertools.cycle(stored), share

    def __iter__(self) -> "Indices":
        return self

    def __next__(self) -> Any:
        self._due += self._stored_share
        if self._due >= 1:
            self._due -= 1
            return next(self._stored)
        try:
            indices = next(self.rest)
        except StopIteration:
            self.reread, self.rest = True, iter(self.sampler)
            indices = next(self.rest)
        self.sizes.append(len(indices) if isinstance(indices, list) else 1)
        if self.given is not None:
            self.given.append(indices)
        return indices


class StandIn:
    """Simulates the script's step, with the same duration and CPU load.

    The real step would keep training, write checkpoints and run past the end of its schedule.
    """

    def __init__(self, step: StepTime) -> None:
        self.threads = max(1, math.ceil(step.cpu / max(step.wall, 1e-9) - 0.25))
        self.work = min(step.wall, step.cpu / self.threads)
        self.rest = step.wall - self.work
        self.pool = ThreadPoolExecutor(self.threads)

    def _compute(self) -> None:
        end = time.thread_time() + self.work
        while time.thread_time() < end:
            hashlib.sha256(_BLOCK)  # Like torch's kernels, hashing releases the GIL.

    def __call__(self) -> None:
        helpers = [self.pool.submit(self._compute) for _ in range(self.threads - 1)]
        self._compute()
        for helper in helpers:
            helper.result()
        time.sleep(self.rest)


class Bench:
    """Trials of a loader that has workers."""

    def __init__(self, stream: BatchStream, step: StepTime, timeout: float) -> None:
        self.epoch, self.persistent = stream.loader.length(), stream.loader.traits.persistent
        self.stream, self.step, self.timeout = stream, StandIn(step), timeout
        self.allowed = 0.0

    @cached_property
    def recipe(self) -> Recipe:
        return self.stream.recipe()

    @cached_property
    def indices(self) -> Indices:
        return Indices(self.recipe)

    def can_do_without_workers(self, arguments_from_plan: bool) -> bool:
        refused = self.recipe.names_worker_arguments and not arguments_from_plan
        return not (self.stream.loader.traits.workers and (self.recipe.needs_workers or refused))

    def epoch_shape(self) -> tuple[int, int | None, bool]:
        """Return the batch size, this rank's samples, and whether the trials reread any data."""
        batch_size = self.recipe.batch_size or statistics.median_high(self.indices.sizes or [1])
        samples = self.recipe.samples or (self.epoch and self.epoch * batch_size)
        return batch_size, samples, self.indices.reread

    @contextmanager
    def _batches(self, setting: Setting, with_stages: bool = False) -> Iterator[Any]:
        recipe = self.recipe
        options: dict[str, Any] = recipe.options | {
            "collate_fn": TimedCollate(recipe.options["collate_fn"])
        }
        if recipe.indices is not None and recipe.batched:
            options |= {"batch_sampler": self.indices}
        elif recipe.indices is not None:
            options |= {"sampler": self.indices, "batch_size": None}
        if setting.workers:
            reporting = Reporting(recipe.worker_options.get("worker_init_fn"), with_stages)
            options |= recipe.worker_options | {
                "num_workers": setting.workers,
                "prefetch_factor": setting.prefetch,
                "worker_init_fn": reporting,
                "timeout": self.timeout,
                "persistent_workers": recipe.indices is None,
            }
        self._show_progress()
        loader = DataLoader(recipe.dataset, **options)
        iterator = iter(loader)
        try:
            yield self._endlessly(iterator, loader)
        finally:
            ending.remember(worker_pids(iterator))
            stop_workers(iterator)

    def _endlessly(self, first: Iterator[Any], loader: Any) -> Iterator[Any]:
        """Yield batches forever. Only an iterable dataset ends, and it is then restarted."""
        yield from first
        self.indices.reread = True
        while True:
            batches = iter(loader)
            yield next(batches)
            yield from batches

    def _show_progress(self) -> None:
        if time.monotonic() > self.allowed + 1:
            self.allowed = time.monotonic()
            # Let a worker's timeout fire first, since its error says more.
            ending.allow(self.timeout + 5)

    def warm_store(self, seconds: float, readers: int) -> float:
        """Make the trials read as a later epoch does under boost. Return the share that is stored.

        `readers` is the number of processes whose epochs differ and share the node's store.
        """
        folder, indices = os.environ.get(variables.NODE_DIR, ""), self.indices
        if self.recipe.indices is None or not self.epoch:
            return 0.0
        before, began = decode.statistics(folder), time.monotonic()
        given = indices.given = list[Any]()
        with self._batches(Setting(1, 1)) as batches:
            for read, _ in enumerate(batches, 1):
                self._show_progress()
                if read >= _STORED_BATCHES or time.monotonic() > began + seconds:
                    break
        indices.given = None
        if not (after := decode.statistics(folder)) or not after.entries:
            return 0.0
        reads = after.hits + after.misses - (before.hits + before.misses if before else 0)
        needed = after.stored_bytes / after.entries * reads / read * self.epoch * readers
        share = min(1.0, (context.number(variables.CACHE_BYTES) or 0) / needed) if reads else 0.0
        indices.repeat(given[:read], share)
        return share

    def profile(self, seconds: float) -> BatchProfile:
        began = time.monotonic()
        reports, sizes = [], []
        with self._batches(Setting(1, 2), with_stages=True) as batches:
            for batch, report in batches:
                self._show_progress()
                reports.append(report)
                sizes.append(bytes_in(batch))
                spent = time.monotonic() - reports[0].start
                if spent > seconds * (1 if len(reports) > 3 else 4) or len(reports) > 200:
                    break
            # This is the memory that the worker does not share with the trainer.
            worker_bytes = proc.process_memory(report.pid).get("Private_Dirty", 0)
        steady = reports[1:] or reports  # The first batch opens files and fills caches.
        cpu = statistics.fmean(each.cpu for each in steady)
        wall = cpu + statistics.fmean(each.waited for each in steady)
        stages = []
        for first, last in zip(reports[0].stages, report.stages, strict=True):
            warm = last.seconds - (first.seconds if len(reports) > 1 else 0)
            stages.append(last._replace(seconds=warm / len(steady)))
        queued = statistics.fmean(each.queued for each in steady)
        handing_over = statistics.fmean(each.handing_over for each in steady)
        startup = reports[0].start - began
        return BatchProfile(
            cpu, wall, queued, max(sizes), worker_bytes, startup, tuple(stages), handing_over
        )

    def profile_without_workers(self, seconds: float) -> BatchProfile:
        began, cpu, sizes = time.monotonic(), time.process_time(), []
        with self._batches(Setting(0, 0)) as batches:
            for batch in batches:
                self._show_progress()
                sizes.append(bytes_in(batch))
                if (wall := time.monotonic() - began) > seconds:
                    break
        cpu = time.process_time() - cpu
        return BatchProfile(cpu / len(sizes), wall / len(sizes), 0, max(sizes), 0, 0, ())

    def trial(self, setting: Setting, seconds: float, deadline: float) -> Trial:
        turn = max(1, setting.workers)
        began = start = now = time.monotonic()
        startup = stepping = late = loading = 0.0
        with self._batches(setting) as batches:
            for number, batch in enumerate(batches, 1 - WARM_TURNS * turn):
                asked, got = now, time.monotonic()
                loaded_from, loaded_until = batch[1][:2] if setting.workers else (asked, got)
                if setting.workers and not startup:
                    startup = loaded_from - began
                self._show_progress()
                self.step()
                now = time.monotonic()
                if number <= 0:
                    start = now
                    continue
                stepping += now - got
                late += max(0, loaded_until - asked)
                loading += loaded_until - loaded_from
                enough = number >= LEAST_TURNS * turn and now - start >= seconds
                if number % turn == 0 and (enough or now > deadline):
                    break
        # Unless they persist, the workers start anew in every epoch.
        anew = startup / self.epoch if self.epoch and not self.persistent else 0
        period = (now - start) / number + anew
        idle = max(0, 1 - loading / (turn * (now - start)))
        return Trial(setting, period, period - stepping / number, late / number + anew, idle)
