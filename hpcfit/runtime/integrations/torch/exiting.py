"""Ending a loader's workers when the script ends.

Before torch 2.13, a loader with `persistent_workers` and `pin_memory` waits 5 s for each worker at
exit, and never tells them to stop.
"""

import atexit
import sys
import weakref
from typing import Any

from hpcfit.runtime.hooks.hook import release_of
from hpcfit.runtime.hooks.wrapping import replacing

_patched = False


def end_workers_at_exit(module: Any, hook: object = None) -> None:
    global _patched
    if _patched or release_of(sys.modules["torch.version"].__version__) >= [2, 13]:
        return
    _patched, iterator_class = True, module._MultiProcessingDataLoaderIter
    start = iterator_class.__init__

    @replacing(iterator_class, "__init__")
    def start_workers(self: Any, *args: Any, **kwargs: Any) -> None:
        start(self, *args, **kwargs)
        if self._persistent_workers and self._pin_memory:
            # atexit runs this before torch's earlier handlers.
            atexit.register(_end, weakref.ref(self))


def _end(reference: "weakref.ref[Any]") -> None:
    if (iterator := reference()) is not None:
        iterator._shutdown_workers()
