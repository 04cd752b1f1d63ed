"""Keeping large arrays from being mapped, zeroed and unmapped at every operation.

Every Python of the job chooses for itself as it starts, so one in a container finds the image's
library, and a program that could not load it is never asked to.
"""

import os
import re
import sys
from importlib.util import find_spec

from hpcfit.core import proc
from hpcfit.records import variables
from hpcfit.runtime.boost.restart import can_restart, finish_restart, restart
from hpcfit.runtime.hooks.log import say_once
from hpcfit.runtime.hooks.strict import raise_if_strict

_ALLOCATORS = re.compile(r"/.*/lib(?:tc|je|mi)malloc[^/\n]*$", re.MULTILINE)
# Without this, older tcmalloc releases print a line for each allocation of a gigabyte.
_QUIET = {"TCMALLOC_LARGE_ALLOC_REPORT_THRESHOLD": str(1 << 62)}


def start_allocator() -> None:
    """Choose and set up the allocator.

    This may re-execute Python, so nothing that must happen only once may run before it.
    """
    try:
        if outcome := _choose():
            say_once(f"boost allocator: {outcome}")
    except Exception as error:
        raise_if_strict(error)
        say_once(f"boost allocator: off: {error!r}")


def _choose() -> str | None:
    if outcome := finish_restart():
        return outcome
    # Skip hpcfit's own helper processes, and Pythons that have neither NumPy nor torch.
    if sys.orig_argv[1:2] == [os.environ.get(variables.LIBRARY)] or not _has_arrays():
        return None
    if own := _loaded_allocator() or _preloaded_allocator():
        return f"keeping the job's own, {own}"
    from hpcfit.runtime.boost.tcmalloc import find_tcmalloc, preloading

    restartable = can_restart()
    path, refusal = find_tcmalloc() if restartable else (None, "this Python is part of a program")
    if path:
        quiet = {name: value for name, value in _QUIET.items() if name not in os.environ}
        restart({"LD_PRELOAD": preloading(path), **quiet}, f"using {path}")
    from hpcfit.runtime.boost.built_in import built_in_setting

    remark = f"no tcmalloc: {refusal}" if refusal else "tcmalloc is faster: see `hpcfit doctor`"
    setting, at_start = built_in_setting(restartable=restartable)
    if at_start:
        restart(at_start, f"{setting}; {remark}")
    return f"{setting}; {remark}"


def _has_arrays() -> bool:
    return bool(find_spec("numpy") or find_spec("torch"))


def _loaded_allocator() -> str | None:
    found = _ALLOCATORS.search(proc.mappings("self"))
    return found[0] if found else None


def _preloaded_allocator() -> str | None:
    """Return a preloaded library that defines `malloc`, even a sanitizer or a profiler."""
    if not (names := os.environ.get("LD_PRELOAD", "").replace(":", " ").split()):
        return None
    import ctypes

    def malloc_of(name: str) -> int | None:
        try:
            return ctypes.cast(ctypes.CDLL(name, os.RTLD_NOLOAD).malloc, ctypes.c_void_p).value
        except (OSError, AttributeError):
            return None

    return next((n for n in names if malloc_of(n) not in (None, malloc_of("libc.so.6"))), None)
