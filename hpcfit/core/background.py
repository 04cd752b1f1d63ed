"""Background threads that hpcfit starts in the training process."""

import _thread
import signal
from collections.abc import Callable


def start_unlisted_thread(work: Callable[[], None]) -> None:
    """Start a daemon thread that is hidden from `threading`.

    Some scripts wait for every thread that `threading` lists.
    """

    def run() -> None:
        # Leave all signals to the training's threads.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        work()

    _thread.start_new_thread(run, ())
