"""A watchdog that ends the trainings of a process that was killed before it could end them."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hpcfit.core import proc


def close_inherited_files(keep: int = -1) -> None:
    """Close inherited descriptors, since srun and pipes wait until every holder has done so."""
    null = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(null, standard)
    for inherited in proc.open_descriptors():
        if inherited > 2 and inherited != keep:
            with suppress(OSError):
                os.close(inherited)


@contextmanager
def watchdog(variable: str, grace: float) -> Iterator[dict[str, str]]:
    """Start a watchdog that ends the marked processes if this process dies.

    Yield the environment variable that marks them. They get `grace` seconds to save.
    """
    mark = f"{os.getpid()}.{os.urandom(4).hex()}"
    waited_on, held = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            close_inherited_files(keep=waited_on)
            os.read(waited_on, 1)  # This returns once the parent's end of the pipe is closed.
            _end_marked(variable, mark, grace)
        finally:
            os._exit(0)
    os.close(waited_on)
    # An exception leaves the watchdog in place, to act when this process has ended.
    yield {variable: f"{os.environ.get(variable, '')} {mark}".strip()}
    with suppress(OSError):
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    os.close(held)


def _end_marked(variable: str, mark: str, grace: float) -> None:
    def marked() -> list[int]:
        return [pid for pid in proc.parents() if mark in proc.environment(pid).get(variable, "")]

    for number, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, 1), (signal.SIGKILL, 0)):
        for pid in marked():
            with suppress(OSError):
                os.kill(pid, number)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and marked():
            time.sleep(0.2)
