"""Stopping all ranks at the same step when the time limit is near."""

import atexit
import os
import signal
import time
from contextlib import suppress
from typing import Any

from hpcfit.core.notes import say, warn
from hpcfit.core.process_group import group_store, process_group
from hpcfit.records.variables import REQUEUE_FILE, STOP_FILE
from hpcfit.runtime import context

# A check costs a stat on a shared disk and a few round trips, so most calls only count down.
_SECONDS_BETWEEN_CHECKS = 0.5
_MOST_CALLS_BETWEEN_CHECKS = 50
_STOP = 0


class _Agreement:
    """Rank 0 looks for the warning, and tells the others to stop or when to ask again."""

    def __init__(self) -> None:
        self.stopping = False
        self.calls_left = self.interval = 1
        self.checks = 0
        self.checked_at: float | None = None

    def check(self, stop_file: str) -> None:
        if distributed := process_group():
            answer = self._share(distributed, stop_file)
        else:
            answer = self._decide(stop_file)
        self.stopping = answer == _STOP
        self.calls_left = self.interval = answer
        if self.stopping and context.rank() == 0:
            atexit.register(_warn_unless_requeued)
            # This marker keeps the slot runner from counting the run as finished.
            if (index := context.run_index()) is not None:
                with suppress(OSError), open(context.job_folder().run_warned(index), "a"):
                    pass

    def _decide(self, stop_file: str) -> int:
        before, self.checked_at = self.checked_at, time.monotonic()
        if os.path.exists(stop_file):
            return _STOP
        if before is None:
            return 1
        calls = _SECONDS_BETWEEN_CHECKS * self.interval / max(self.checked_at - before, 1e-9)
        # Growing slowly keeps a few quick calls at the start from setting a long interval.
        return max(1, min(int(calls), 2 * self.interval, _MOST_CALLS_BETWEEN_CHECKS))

    def _share(self, distributed: Any, stop_file: str) -> int:
        # Use the group's store, which unlike a collective needs no device and never waits for the
        # GPU.
        store, others = group_store(), distributed.get_world_size() - 1
        self.checks += 1
        key = f"hpcfit/stop/{self.checks}"
        if distributed.get_rank() > 0:
            answer = int(store.get(key))
            if store.add(f"{key}/readers", 1) == others:
                store.set(f"{key}/read", "")
            return answer
        answer = self._decide(stop_file)
        if others:
            store.set(key, str(answer))
            store.wait([f"{key}/read"])  # Rank 0 may host the store, so it must not leave first.
            for used in (key, f"{key}/readers", f"{key}/read"):
                store.delete_key(used)
        return answer


_agreement = _Agreement()


def training_asks() -> bool:
    """Return whether the training has called `should_stop`, and so will stop by itself."""
    return _agreement.checked_at is not None


def take_warning_signal() -> None:
    """Survive SIGUSR1. Lightning sets no handler of its own where it finds one."""
    signal.signal(signal.SIGUSR1, _ignore)
    # Python resets its handlers at exit, so ignore the signal from then on.
    atexit.register(signal.signal, signal.SIGUSR1, signal.SIG_IGN)


def _ignore(*_: object) -> None:
    """Do nothing. Unlike SIG_IGN, a handler function is not inherited by other programs."""


def has_own_handler(number: int) -> bool:
    return signal.getsignal(number) is not _ignore


def _warn_unless_requeued() -> None:
    if not context.requeue_asked():
        warn(
            "should_stop() was true and hpcfit.requeue() was not called, so the job is not requeued"
        )


def should_stop() -> bool:
    """Whether to save and end, because the time limit is near or the job is preempted.

    Every rank must call it once per step. It turns true on all of them at the same call, and stays
    true. It is always false outside a job with `requeue: true`.
    """
    if not _agreement.stopping:
        _agreement.calls_left -= 1
        if _agreement.calls_left == 0 and (stop_file := os.environ.get(STOP_FILE)):
            _agreement.check(stop_file)
    return _agreement.stopping


def requeue() -> None:
    """Ask for the job to be requeued. Call it after saving, then let the script end normally."""
    if saved_file := os.environ.get(REQUEUE_FILE):
        with open(saved_file, "a"):
            pass
    elif context.rank() == 0:
        say("hpcfit.requeue() does nothing here: it needs a Slurm job with `requeue: true`")
