"""Running the script's own dataset, sampler and collate function under other settings."""

import hashlib
import math
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch.utils.data import DataLoader

from hpcfit.runtime.tuning import ending
from hpcfit.runtime.tuning.search import Setting, Trial
from hpcfit.runtime.tuning.steps import Step
from hpcfit.runtime.tuning.worker import Reporting, bytes_in, private_memory

# Workers deliver in bursts, so a trial times whole turns, in which each delivers once.
WARM_TURNS, LEAST_TURNS = 2, 3
_BLOCK = bytes(1 << 15)


class Profile(NamedTuple):
    """One batch in one worker, with the trainer at rest."""

    cpu: float
    wall: float
    queued: float
    """Spent in the queue for a core, which something else had."""
    batch_bytes: int
    worker_bytes: int
    startup: float
    stages: list[dict[str, Any]]


class Indices:
    """The script's sampler, from where the script left it and then round again.

    Every trial goes on from the last, so that none reads what another has put in the page cache.
    """

    def __init__(self, iterator: Any) -> None:
        self.sampler, self.rest = iterator._index_sampler, iterator._sampler_iter
        self.reread = False
        self.sizes: list[int] = []

    def __iter__(self) -> "Indices":
        return self

    def __next__(self) -> Any:
        try:
            indices = next(self.rest)
        except StopIteration:
            self.reread, self.rest = True, iter(self.sampler)
            indices = next(self.rest)
        self.sizes.append(len(indices) if isinstance(indices, list) else 1)
        return indices


class StandIn:
    """Takes as long as the script's step, and keeps as many cores as busy. The real step would
    train on, write checkpoints and run past the end of its schedule."""

    def __init__(self, step: Step) -> None:
        self.threads = max(1, math.ceil(step.cpu / max(step.wall, 1e-9) - 0.25))
        self.work = min(step.wall, step.cpu / self.threads)
        self.rest = step.wall - self.work
        self.pool = ThreadPoolExecutor(self.threads)

    def _compute(self) -> None:
        end = time.thread_time() + self.work
        while time.thread_time() < end:
            hashlib.sha256(_BLOCK)  # Like torch's kernels, it lets go of the GIL.

    def __call__(self) -> None:
        helpers = [self.pool.submit(self._compute) for _ in range(self.threads - 1)]
        self._compute()
        for helper in helpers:
            helper.result()
        time.sleep(self.rest)


class Bench:
    def __init__(self, iterator: Any, step: Step, epoch: int | None, patience: float) -> None:
        self.loader, self.indices = iterator._hpcfit_loader, Indices(iterator)
        self.step, self.epoch, self.patience = StandIn(step), epoch, patience
        self.allowed = 0.0

    @contextmanager
    def _batches(self, setting: Setting, with_stages: bool = False) -> Iterator[Any]:
        own = self.loader
        options = {"collate_fn": own.collate_fn, "pin_memory": own.pin_memory}
        if own.batch_sampler is None:
            options |= {"sampler": self.indices, "batch_size": None}
        else:
            options |= {"batch_sampler": self.indices}
        if setting.workers:
            options |= {
                "num_workers": setting.workers,
                "prefetch_factor": setting.prefetch,
                "worker_init_fn": Reporting(own.worker_init_fn, with_stages),
                "multiprocessing_context": own.multiprocessing_context,
                "timeout": self.patience,
            }
            options |= {} if getattr(own, "in_order", True) else {"in_order": False}
        self._show_progress()
        iterator: Any = iter(DataLoader(own.dataset, **options))
        try:
            yield iterator
        finally:
            ending.dismiss(iterator)

    def _show_progress(self) -> None:
        if time.monotonic() > self.allowed + 1:
            self.allowed = time.monotonic()
            ending.allow(self.patience + 5)  # A worker's timeout comes first, and says more.

    def profile(self, seconds: float) -> Profile:
        began = time.monotonic()
        reports, sizes = [], []
        with self._batches(Setting(1, 2), with_stages=True) as batches:
            for batch, report in batches:
                self._show_progress()
                reports.append(report)
                sizes.append(bytes_in(batch))
                spent = time.monotonic() - reports[0]["start"]
                if spent > seconds * (1 if len(reports) > 3 else 4) or len(reports) > 200:
                    break
            worker_bytes = private_memory(report["pid"])
        steady = reports[1:] or reports  # The first batch opens files and fills caches.
        cpu = statistics.fmean(each["cpu"] for each in steady)
        wall = cpu + statistics.fmean(each["waited"] for each in steady)
        stages = []
        for first, last in zip(reports[0]["stages"], report["stages"], strict=True):
            warm = last["seconds"] - (first["seconds"] if len(reports) > 1 else 0)
            stages.append({**last, "seconds": warm / len(steady)})
        queued = statistics.fmean(each["queued"] for each in steady)
        startup = reports[0]["start"] - began
        return Profile(cpu, wall, queued, max(sizes), worker_bytes, startup, stages)

    def profile_without_workers(self, seconds: float) -> Profile:
        began, cpu, sizes = time.monotonic(), time.process_time(), []
        with self._batches(Setting(0, 0)) as batches:
            for batch in batches:
                self._show_progress()
                sizes.append(bytes_in(batch))
                if (wall := time.monotonic() - began) > seconds:
                    break
        cpu = time.process_time() - cpu
        return Profile(cpu / len(sizes), wall / len(sizes), 0, max(sizes), 0, 0, [])

    def trial(self, setting: Setting, seconds: float, deadline: float) -> Trial:
        turn = max(1, setting.workers)
        began = start = now = time.monotonic()
        startup = stepping = late = loading = 0.0
        with self._batches(setting) as batches:
            for number, batch in enumerate(batches, 1 - WARM_TURNS * turn):
                asked, got = now, time.monotonic()
                report = batch[1] if setting.workers else {"start": asked, "end": got}
                if setting.workers and not startup:
                    startup = report["start"] - began
                self._show_progress()
                self.step()
                now = time.monotonic()
                if number <= 0:
                    start = now
                    continue
                stepping += now - got
                late += max(0, report["end"] - asked)
                loading += report["end"] - report["start"]
                enough = number >= LEAST_TURNS * turn and now - start >= seconds
                if number % turn == 0 and (enough or now > deadline):
                    break
        # Unless they persist, the workers start anew in every epoch.
        anew = startup / self.epoch if self.epoch and not self.loader.persistent_workers else 0
        period = (now - start) / number + anew
        idle = max(0, 1 - loading / (turn * (now - start)))
        return Trial(setting, period, period - stepping / number, late / number + anew, idle)
