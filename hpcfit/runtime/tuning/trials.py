"""Running the script's own dataset, sampler and collate function under other settings."""

import hashlib
import itertools
import math
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch.utils.data import DataLoader

from hpcfit.core import proc
from hpcfit.records.tuning import BatchProfile, StepTime
from hpcfit.runtime.hooks.switch import boost_switch
from hpcfit.runtime.integrations.torch.loader import stop_workers, worker_pids
from hpcfit.runtime.loaders.base import BatchStream, Recipe
from hpcfit.runtime.tuning import ending
from hpcfit.runtime.tuning.search import Setting, Trial
from hpcfit.runtime.tuning.worker import Reporting, TimedCollate, bytes_in, cpu_seconds

# Workers deliver in bursts, so a trial times whole turns, in which each delivers once.
WARM_TURNS, LEAST_TURNS = 2, 3
_BLOCK = bytes(1 << 15)


class Indices:
    """The script's sampler, continued from where the script stopped and restarted at its end.

    Every trial goes on from the last, so that none reads what another has put in the page cache.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.sampler = recipe.sampler
        self.rest = iter(()) if recipe.indices is None else recipe.indices
        self.reread = False
        self.sizes: list[int] = []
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


def _is_enough(batches: int, spent: float, seconds: float) -> bool:
    """Return whether a profile that should take `seconds` has timed enough batches."""
    return spent > seconds * (1 if batches >= 3 else 4) or batches >= 200


class Bench:
    """Trials of a loader that has workers."""

    def __init__(self, stream: BatchStream, step: StepTime, timeout: float) -> None:
        self.epoch, self.persistent = stream.loader.length(), stream.loader.traits.persistent
        self.stream, self.step, self.timeout = stream, StandIn(step), timeout
        self.allowed = 0.0
        self.setup = 0.0
        """How much longer a worker takes for its first batch than for the others."""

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
    def batches(self, setting: Setting, with_stages: bool = False) -> Iterator[Any]:
        recipe = self.recipe
        options: dict[str, Any] = {"collate_fn": TimedCollate(recipe.options["collate_fn"])}
        if setting.workers:
            own = recipe.worker_options.get("worker_init_fn")
            options |= recipe.worker_options | {
                "num_workers": setting.workers,
                "prefetch_factor": setting.prefetch,
                "worker_init_fn": Reporting(own, with_stages, boost_switch.is_on),
                "timeout": self.timeout,
                "persistent_workers": recipe.indices is None,
            }
        with self._reading(None if recipe.indices is None else self.indices, options) as started:
            yield self._endlessly(*started)

    @contextmanager
    def _reading(self, indices: Any, options: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        """Start a DataLoader over the script's dataset, and give its iterator and itself."""
        options = self.recipe.options | options
        if indices is not None and self.recipe.batched:
            options |= {"batch_sampler": indices}
        elif indices is not None:
            options |= {"sampler": indices, "batch_size": None}
        self.show_progress()
        loader = DataLoader(self.recipe.dataset, **options)
        iterator = iter(loader)
        try:
            yield iterator, loader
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

    def show_progress(self) -> None:
        if time.monotonic() > self.allowed + 1:
            self.allowed = time.monotonic()
            # Let a worker's timeout fire first, since its error says more.
            ending.allow(self.timeout + 5)

    def seeded_pass(
        self, indices: list[Any] | None, batches: int, start_worker: Any, seed: int
    ) -> list[Any]:
        """Return the first batches from one new worker, which torch seeds from `seed`."""
        options = {
            "num_workers": 1,
            "prefetch_factor": 1,
            "worker_init_fn": start_worker,
            "timeout": self.timeout,
            "pin_memory": False,
            "generator": torch.Generator().manual_seed(seed),
        }
        loaded = []
        with self._reading(indices, self.recipe.worker_options | options) as (iterator, _):
            for batch in itertools.islice(iterator, batches):
                self.show_progress()
                loaded.append(batch)
        return loaded

    def profile(self, seconds: float, with_stages: bool = True) -> BatchProfile:
        began = time.monotonic()
        reports, sizes = [], []
        with self.batches(Setting(1, 2), with_stages) as batches:
            for batch, report in batches:
                self.show_progress()
                reports.append(report)
                sizes.append(bytes_in(batch))
                if _is_enough(len(reports) - 1, report.end - reports[0].end, seconds):
                    break
            # This is the memory that the worker does not share with the trainer.
            worker_bytes = proc.process_memory(report.pid).get("Private_Dirty", 0)
        steady = reports[1:]  # The first batch opens files, builds decoders and fills caches.
        cpu = statistics.fmean(each.cpu for each in steady)
        wall = cpu + statistics.fmean(each.waited for each in steady)
        stages = []
        for first, last in zip(reports[0].stages, report.stages, strict=True):
            stages.append(last._replace(seconds=(last.seconds - first.seconds) / len(steady)))
        queued = statistics.fmean(each.queued for each in steady)
        handing_over = statistics.fmean(each.handing_over for each in steady)
        self.setup = max(0, reports[0].cpu + reports[0].waited - wall)
        startup = reports[0].start - began + self.setup
        return BatchProfile(
            cpu, wall, queued, max(sizes), worker_bytes, startup, tuple(stages), handing_over
        )

    def profile_without_workers(self, seconds: float) -> BatchProfile:
        with self.batches(Setting(0, 0)) as batches:
            began, cpu, sizes = time.monotonic(), cpu_seconds(), []
            for batch in batches:
                self.show_progress()
                sizes.append(bytes_in(batch))
                if (wall := time.monotonic() - began) > seconds:
                    break
        cpu = cpu_seconds() - cpu
        return BatchProfile(cpu / len(sizes), wall / len(sizes), 0, max(sizes), 0, 0, ())

    def trial(self, setting: Setting, seconds: float, deadline: float) -> Trial:
        turn = max(1, setting.workers)
        began = start = now = time.monotonic()
        startup = stepping = late = loading = 0.0
        with self.batches(setting) as batches:
            for number, batch in enumerate(batches, 1 - WARM_TURNS * turn):
                asked, got = now, time.monotonic()
                loaded_from, loaded_until = batch[1][:2] if setting.workers else (asked, got)
                if setting.workers and not startup:
                    startup = loaded_from - began + self.setup
                self.show_progress()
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
