"""Helpers with which the probe inspects the script and waits for its workers."""

import functools
import re
import sys
import time

from hpcfit.core import proc
from hpcfit.core.files import read_text


@functools.cache
def mentions_training() -> bool:
    source = read_text(getattr(sys.modules["__main__"], "__file__", None) or "")
    return bool(re.search(r"\.backward\(|\.fit\(|\boptim\b", source))


def let_workers_rest(workers: list[int], until: float) -> None:
    """Wait until the workers are idle, so that they do not compete with the timed step."""
    quiet = 0
    while workers and quiet < 5 and time.monotonic() < until:
        running = any(proc.status(pid).state == "R" for pid in workers)
        quiet = 0 if running else quiet + 1
        time.sleep(0.005)
