"""Making tcmalloc give back what a trainer has freed for good, such as its model's host copy.

tcmalloc returns memory only as more is freed, and a trainer on a GPU frees little after its start.
"""

import ctypes
import os
import resource
import sys
import time
from functools import cache
from typing import Any

from hpcfit.core.background import start_unlisted_thread
from hpcfit.core.units import GIB, KIB
from hpcfit.runtime.loaders.base import BatchStream
from hpcfit.runtime.loaders.events import Listener

# By this batch, the model is on its GPU, even where a framework moves it there late.
_SETTLED_BATCHES = 3
# Setting a model up touches each of its bytes only a few times.
_MOST_TURNOVERS = 8
_POLL_SECONDS = 0.25
_returning_at_once = False


@cache
def _tcmalloc() -> Any:
    process = ctypes.CDLL(None)
    return process if hasattr(process, "MallocExtension_ReleaseFreeMemory") else None


def _return_at_once(on: bool) -> None:
    global _returning_at_once
    if on != _returning_at_once:
        _returning_at_once = on
        name = b"tcmalloc.aggressive_memory_decommit"
        _tcmalloc().MallocExtension_SetNumericProperty(name, ctypes.c_size_t(on))


def begin_setting_up() -> None:
    """Make tcmalloc release freed memory at once until training begins, except in workers."""
    if _tcmalloc() and "--multiprocessing-fork" not in sys.orig_argv:
        _return_at_once(True)
        os.register_at_fork(after_in_child=keep_freed_memory)
        start_unlisted_thread(_watch_for_a_loop)


def _watch_for_a_loop() -> None:
    """End the set-up of a script that has no loader, once it keeps asking for new memory.

    Such a script would otherwise run slower than it does without tcmalloc.
    """
    while _returning_at_once:
        time.sleep(_POLL_SECONDS)
        usage = resource.getrusage(resource.RUSAGE_SELF)
        if usage.ru_minflt * resource.getpagesize() > _MOST_TURNOVERS * usage.ru_maxrss * KIB:
            keep_freed_memory()


def keep_freed_memory() -> None:
    _return_at_once(False)


class Releasing(Listener):
    purpose = "giving freed memory back"

    def batch_asked(self, stream: BatchStream) -> None:
        if stream.batches == 0:
            keep_freed_memory()
        # In later epochs, this releases what a checkpoint's copy of the model has left behind.
        if stream.batches == _SETTLED_BATCHES and _tcmalloc():
            free = ctypes.c_size_t()
            name = b"tcmalloc.pageheap_free_bytes"
            _tcmalloc().MallocExtension_GetNumericProperty(name, ctypes.byref(free))
            if free.value > GIB // 2:
                _tcmalloc().MallocExtension_ReleaseFreeMemory()
