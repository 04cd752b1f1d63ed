"""Adding up one loader's steps. This runs in the training loop, so it does little else."""

import random
import threading
import time
from time import perf_counter

from hpcfit.core import proc
from hpcfit.core.steps import WARM_UP_STEPS, Step, StepTotals
from hpcfit.records.measurements import LoaderRecord
from hpcfit.records.plan import WorkersSource
from hpcfit.records.timeline import GrowingTimeline
from hpcfit.runtime.loaders.base import BatchStream, LoaderTraits
from hpcfit.runtime.monitor.saving import unix_time

_dice = random.Random()  # The global generator belongs to the training.


class WaitSample:
    """Measures what the worker loading the next batch does while the trainer waits for it."""

    def __init__(self, stream: BatchStream) -> None:
        self.worker, self.helper = stream.next_worker(), stream.helper_thread()
        self.threads: list[tuple[proc.Pid, int]] = [("self", threading.get_native_id())]
        if self.worker:
            # The worker's main thread loads, and its two newest threads send the batches.
            first, *later = proc.threads(self.worker)
            self.threads += [(self.worker, thread) for thread in (first, *later[-2:])]
        self.before = self._totals()

    def _totals(self) -> tuple[float, float]:
        cpu = time.thread_time() if self.worker else time.process_time()
        delay = sum(proc.scheduled_seconds(*thread)[1] for thread in self.threads)
        # Linux's clock ids for a process and for a thread, as clock_getcpuclockid makes them.
        if self.worker:
            cpu += time.clock_gettime(~self.worker << 3 | 2)
        if self.helper:
            cpu += time.clock_gettime(~self.helper << 3 | 6)
        return cpu, delay

    def effort(self) -> tuple[float, float]:
        """Return the CPU and run-queue seconds of this thread and those that supply its batch."""
        cpu, delay = self._totals()
        return max(0.0, cpu - self.before[0]), max(0.0, delay - self.before[1])


class LoaderLog:
    """The steps of a loader, and of those that take its place in later epochs."""

    def __init__(self, traits: LoaderTraits, source: WorkersSource) -> None:
        self.traits, self.source, self.workers = traits, source, traits.workers
        self.totals = StepTotals(traits.sequential)
        self.first_workers = traits.workers
        self.batch_size: int | None = None
        self.learns = False
        """Whether an optimizer step has followed one of its batches."""
        self.warming = WARM_UP_STEPS
        self.restart = self.first = self.last = 0.0
        self.waiting_since: float | None = None
        self.sample: WaitSample | None = None
        self.samples, self.until_sample = 0, 1
        self.sampled = self.sampled_cpu = self.sampled_delay = 0.0
        self.timeline = GrowingTimeline()

    def add_step(self, step: Step, workers: int) -> None:
        self.workers = workers
        if self.warming:
            self.warming -= 1
            self.first, self.first_workers = perf_counter(), workers
        else:
            self.last = perf_counter()
            self.totals = self.totals.plus(step)

    def add_restart(self, seconds: float) -> None:
        """Count time between epochs: stopping workers, starting them, and their first batch."""
        self.waiting_since = None
        if not self.warming:
            self.restart += seconds

    def asked(self, stream: BatchStream) -> float:
        """Begin a wait, and return the time."""
        self.until_sample -= 1
        self.sample = self._begin_sample(stream) if self.until_sample <= 0 else None
        self.waiting_since = now = perf_counter()
        return now

    def received(self, wait: float) -> None:
        self.waiting_since = None
        if self.sample is None:
            return
        try:
            cpu, delay = self.sample.effort()
        except OSError:
            return  # The worker has gone.
        self.samples += 1
        self.sampled += wait
        self.sampled_cpu += cpu
        self.sampled_delay += delay

    def _begin_sample(self, stream: BatchStream) -> WaitSample | None:
        # A sample costs tens of microseconds, so few short steps are sampled, and fewer over time.
        # The gaps are random, since waits recur in the workers' rhythm.
        gap, totals = min(0.2, 0.02 + self.samples * 1e-4), self.totals
        steps_apart = gap * totals.steps / totals.seconds if totals.seconds else 1
        self.until_sample = 1 + int(_dice.random() * 2 * steps_apart)
        try:
            return None if self.warming or self.traits.kind == "unknown" else WaitSample(stream)
        except (OSError, ValueError, AttributeError, LookupError):
            return None

    def record(self, now: float) -> LoaderRecord:
        """Return the loader's record so far. This is called outside the training's thread."""
        totals, since, traits = self.totals, self.waiting_since, self.traits
        if totals.steps and not self.timeline.points:
            self._add_point(self.first, StepTotals(traits.sequential), self.first_workers)
        if totals.steps and totals.steps > self.timeline.points[-1]["steps"]:
            self._add_point(self.last, totals, self.workers)
        return LoaderRecord(
            dataset=traits.dataset,
            iterable=traits.iterable,
            sequential=traits.sequential,
            workers=self.workers,
            persistent=traits.persistent,
            no_grad_steps=totals.no_grad_steps,
            own_wait_seconds=round(totals.wait, 4),
            restart_seconds=round(self.restart, 4),
            probed_seconds=round(self.sampled, 4),
            probed_cpu_seconds=round(self.sampled_cpu, 4),
            probed_delay_seconds=round(self.sampled_delay, 4),
            waiting_seconds=round(max(0.0, now - since), 4) if since else 0.0,
            timeline=self.timeline.finished(),
            learning_steps=totals.learning_steps,
            workers_source=self.source,
            kind=traits.kind,
            batch_size=self.batch_size,
        )

    def _add_point(self, moment: float, totals: StepTotals, workers: int) -> None:
        sums = {"steps": totals.steps, "seconds": totals.seconds}
        wait = totals.wait + totals.other_wait
        if self.source == "boost":
            sums["peak_workers"] = workers
        self.timeline.add({"time": unix_time(moment), **sums, "wait_seconds": wait})
