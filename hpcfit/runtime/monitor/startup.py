"""What every recorded Python does as it starts, and what its start was spent on."""

import os
import sys
import time
from contextlib import suppress
from time import perf_counter
from types import FrameType

from hpcfit.core.files import read_text
from hpcfit.records import variables
from hpcfit.runtime import context

# A pause of up to this many seconds between two imports is taken for part of the first.
_SHORT_PAUSE = 0.05
_PR_SET_PTRACER = 0x59616D61


class _ImportClock:
    """An import finder that finds nothing, and only notes when it is asked.

    The time since the previous import counts if it was short, or if another import is under way.
    """

    def __init__(self) -> None:
        self.seconds, self.asked, self.running = 0.0, perf_counter(), False

    def find_spec(self, *_: object, **__: object) -> None:
        if self.running:
            before, self.asked = self.asked, perf_counter()
            if self.asked - before < _SHORT_PAUSE or _imports_under_way(sys._getframe()) > 1:
                self.seconds += self.asked - before

    def invalidate_caches(self) -> None:
        """There are none."""


def _imports_under_way(frame: FrameType | None) -> int:
    found = 0
    while frame:
        found += frame.f_code.co_name == "_find_and_load"
        frame = frame.f_back
    return found


import_clock = _ImportClock()


def time_imports() -> None:
    import_clock.running = True
    sys.meta_path.insert(0, import_clock)


def note_launcher() -> None:
    os.environ[variables.LAUNCHER_STARTED] = str(int(time.time() * 1000))


def import_seconds() -> float:
    """Return the time spent on imports so far. Those of the launcher are nearly all of its time."""
    launched = context.number(variables.LAUNCHER_STARTED)
    return import_clock.seconds + max(
        0, context.PYTHON_STARTED - launched / 1000 if launched else 0
    )


def staging_seconds() -> float:
    """Return how long this node took to copy the data, from the files that staging leaves."""
    folder = os.environ.get(variables.DATA, "")
    if folder != os.environ.get(variables.DATA_SOURCE, folder):
        for _ in range(2):  # A single file is one level deeper than a folder.
            folder = os.path.dirname(folder)
            with suppress(OSError):
                began, ended = (os.path.getmtime(f"{folder}/{each}") for each in ("held", "ready"))
                return max(0, ended - began)
    return 0


def let_the_monitor_read_stacks() -> None:
    """Name the monitor as the one process that may read this one, and its forks.

    Under Yama's `ptrace_scope` 1, which is Ubuntu's default, only a process's ancestors may do so
    otherwise.
    """
    if read_text("/proc/sys/kernel/yama/ptrace_scope") != "1":
        return
    from hpcfit.records.folder import MONITOR_PID

    monitor = read_text(f"{os.environ.get(variables.NODE_DIR, '')}/{MONITOR_PID}")
    with suppress(ImportError, OSError, ValueError):
        import ctypes

        arguments = [ctypes.c_ulong(each) for each in (int(monitor), 0, 0, 0)]
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_PTRACER, *arguments)
        os.register_at_fork(after_in_child=lambda: prctl(_PR_SET_PTRACER, *arguments))
