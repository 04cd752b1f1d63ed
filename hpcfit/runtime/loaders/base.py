"""The interface of loader adapters, and the clock that turns a loader's batches into steps."""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import perf_counter
from typing import Any, Literal, NamedTuple

from hpcfit.core.steps import Step
from hpcfit.records.plan import LoaderKind
from hpcfit.runtime.hooks.wrapping import hidden
from hpcfit.runtime.loaders import threads
from hpcfit.runtime.loaders.events import Listener, events, guarded
from hpcfit.runtime.loaders.learning import counts, gradients_enabled

# A step with more batches from other loaders than this contains a validation, and is left out.
_MOST_INTERLEAVED = 4


class LoaderTraits(NamedTuple):
    kind: LoaderKind
    dataset: str
    """The name of the dataset's class."""
    iterable: bool
    sequential: bool
    workers: int
    persistent: bool
    prefetch: int | None


class WorkerCost(NamedTuple):
    """The memory of one worker, and of each batch that it has prefetched."""

    private_bytes: int
    batches_ahead: int
    shared_bytes: int
    """The batch's tensors, which pass through /dev/shm."""
    piped_bytes: int
    pinned_bytes: int


class NoMoreWorkers(Exception):
    """A loader must keep its number of workers. The text says why."""


class Recipe(NamedTuple):
    """How tune's trials load the same batches with a torch DataLoader of their own."""

    dataset: Any
    indices: Iterator[Any] | None
    """What is left of the epoch, as indices or lists of them. None for an iterable dataset."""
    sampler: Any
    """The sampler that gives the indices of another epoch."""
    batched: bool
    options: dict[str, Any]
    worker_options: dict[str, Any]
    batch_size: int | None
    samples: int | None
    """The number of samples that this rank reads in an epoch, if it is known exactly."""
    needs_workers: bool
    """The script gives arguments that num_workers=0 would ignore."""
    names_worker_arguments: bool
    """The script gives arguments that num_workers=0 refuses.

    That is fine if they come from the plan.
    """


class _Failed(NamedTuple):
    """An error that was met while reading ahead. The training gets it in the batch's place."""

    error: Exception


class _Clock:
    """Running totals over all the loaders of a process."""

    precise = False
    """Whether to wait for the GPU and read CPU time at each step, which only tune can afford."""
    batches = batches_without_gradients = 0
    wait = loading = loading_cpu = 0.0


clock = _Clock()


def _cpu() -> float:
    return time.process_time() if clock.precise else 0.0


def _wait_for_gpus() -> None:
    """Synchronise every GPU in use.

    CUDA and ROCm run asynchronously, and a script's GPU need not be its current device.
    """
    if (cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized():
        with guarded("the GPU"):
            used = list(filter(cuda.memory_reserved, range(cuda.device_count())))
            for device in used:
                cuda.synchronize(device)
            if not used:  # An allocator of the script's own reserves nothing that torch counts.
                cuda.synchronize()


class Loader:
    """hpcfit's view of one of the training's loaders.

    It must neither keep the real loader alive nor store anything on it.
    """

    traits: LoaderTraits
    batch_size: int | None = None
    """The number of samples in a batch, if the loader says so."""
    workers_set_by: Literal["override", "boost"] | None = None
    saves_worker_states = False
    """Whether the loader's checkpoints hold a state for each worker."""
    follows_variable = False
    """Whether the program takes its number of workers from a variable that the plan sets."""

    # This holds the current step's wait, and the clocks and counts from when its batch arrived.
    _step: tuple[float, float, float, float, int, int, int] | None = None

    def why_workers_are_fixed(self, declared_safe: bool) -> str | None:
        """Return why the number of workers must stay, or None if changing it keeps the samples.

        The reason completes a message that begins with "left". `declared_safe` is the user's
        promise that the dataset works with any number of workers.
        """
        return f"a {self.traits.kind} loader alone: its workers cannot be set"

    def try_a_worker(self) -> WorkerCost:
        """Load a batch in a throwaway worker. Raise NoMoreWorkers if that does not work."""
        raise NotImplementedError

    def set_workers(self, workers: int) -> None:
        raise NotImplementedError

    def length(self) -> int | None:
        """Return the number of batches in an epoch, or None if it is unknown."""
        return None

    def forget_step(self) -> None:
        self._step = None

    def begin_step(self, now: float, wait: float) -> None:
        wall, cpu = now - clock.loading, _cpu() - clock.loading_cpu
        self._step = (
            wait,
            clock.wait,
            wall,
            cpu,
            clock.batches,
            clock.batches_without_gradients,
            counts.updates,
        )

    def end_step(self, left_epoch: bool = False) -> None:
        if self._step is None:
            return
        wait, waited, wall, cpu, batches, without_gradients, updates = self._step
        self._step = None
        if clock.precise:
            _wait_for_gpus()
        validated = clock.batches_without_gradients > without_gradients and gradients_enabled()
        if clock.batches - batches <= _MOST_INTERLEAVED and not validated:
            step = Step(
                wait,
                clock.wait - waited,
                max(0.0, perf_counter() - clock.loading - wall),
                max(0.0, _cpu() - clock.loading_cpu - cpu),
                gradients_enabled(),
                counts.updates > updates and counts.thread == threading.get_ident(),
                left_epoch,
            )
            events.emit(Listener.step_ended, self, step)


class BatchStream:
    """One iterator over a loader. Its adapter gets each batch through `take`."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.batches = 0
        """The number of batches handed to the training in this epoch."""
        self.ahead: deque[Any] = deque()
        """Batches that were read ahead, which the adapter hands over first."""
        self.started = False
        self.reader = threads.BackgroundReader(self)
        self._entered = self._entered_cpu = self._asked = 0.0

    def fetch(self) -> Any:
        """Return the next batch without emitting events."""
        raise NotImplementedError

    def worker_pids(self) -> list[int]:
        return []

    def next_worker(self) -> int | None:
        """Return the process id of the worker that will deliver the next batch."""
        return None

    def helper_thread(self) -> int | None:
        """Return the id of a thread in this process that every batch passes through, if any."""
        return None

    def is_loading(self) -> bool:
        """Return whether the workers are busy. Persistent workers use no CPU between epochs."""
        return False

    def stop_workers(self) -> None:
        """Stop the stream's workers permanently, if it has any."""
        for pid in self.worker_pids():
            with suppress(OSError):
                os.kill(pid, signal.SIGSTOP)

    def keep_loader(self) -> None:
        """Keep the training's loader alive for `recipe`."""

    def recipe(self) -> Recipe:
        raise NotImplementedError

    def with_threads(self, number: int) -> Iterator[Any]:
        """Return the same batches from `number` threads, for a loader that has no workers."""
        raise NotImplementedError

    def read_ahead(self, batches: int, until: float) -> None:
        if self.reader.hands_over:
            return  # The script's own thread already reads ahead.
        try:
            while len(self.ahead) < batches and time.monotonic() < until:
                self.ahead.append(self.fetch())
        except StopIteration:
            pass
        except Exception as error:
            self.ahead.append(_Failed(error))

    def _take_ahead(self) -> Any:
        batch = self.ahead.popleft()
        if isinstance(batch, _Failed):
            raise batch.error
        return batch

    def start_epoch(self, seconds: float) -> None:
        self.started, self.batches = True, 0
        self.reader.reset()
        self.ahead.clear()
        clock.loading += seconds
        events.emit(Listener.epoch_started, self, seconds)

    @hidden
    def take(self, fetch: Callable[[], Any]) -> Any:
        if not self.started:  # Some adapters cannot see an epoch start.
            self.start_epoch(0.0)
        if threading.current_thread() is not threading.main_thread():
            return self.reader.take(fetch)
        return self.timed(fetch)

    @hidden
    def timed(self, fetch: Callable[[], Any]) -> Any:
        self.ask()
        try:
            batch = self._take_ahead() if self.ahead else fetch()
        except BaseException as error:
            self.answer(error)
            raise
        self.answer(None)
        return batch

    def ask(self) -> None:
        self.loader.end_step()
        self._entered, self._entered_cpu = perf_counter(), _cpu()
        events.emit(Listener.batch_asked, self)
        self._asked = perf_counter()

    def answer(self, error: BaseException | None) -> None:
        wait = perf_counter() - self._asked
        if error is None:
            events.emit(Listener.batch_received, self, wait)
        elif isinstance(error, StopIteration):
            self.started = False
            events.emit(Listener.epoch_ended, self, wait)
        else:
            events.emit(Listener.batch_failed, self, error)
        now = perf_counter()
        clock.loading += now - self._entered
        clock.loading_cpu += _cpu() - self._entered_cpu
        if error is None:
            # The wait for the first batch counts as starting the epoch.
            wait = wait if self.batches else 0.0
            self.batches += 1
            clock.batches += 1
            clock.batches_without_gradients += not gradients_enabled()
            clock.wait += wait
            self.loader.begin_step(now, wait)
