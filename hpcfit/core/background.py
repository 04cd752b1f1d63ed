"""Threads of hpcfit's own in a training's process."""

import _thread
import signal
from collections.abc import Callable


def start_unlisted_thread(work: Callable[[], None]) -> None:
    """Start a daemon thread that `threading` does not list, since scripts wait for all it lists."""

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are the training's.
        work()

    _thread.start_new_thread(run, ())
