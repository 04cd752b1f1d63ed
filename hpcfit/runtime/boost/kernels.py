"""Loading the vector kernels in a job, and logging which instruction set they use."""

import os
from functools import cache

from hpcfit.core.notes import warn
from hpcfit.kernels import library
from hpcfit.records import variables
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.log import say_once


def kernels_for(hook: InstalledHook) -> library.Library | None:
    """Return the kernel library, or None if it is unavailable, which is logged once per job."""
    if isinstance(loaded := _load(), str):
        hook.count_as_off(loaded)
        return None
    return loaded


@cache
def _load() -> library.Library | str:
    widest = os.environ.get(variables.KERNELS, "").lower() or "avx512"
    if widest not in library.SET_NAMES:
        reason = f"{variables.KERNELS} is {widest!r}, and not one of {', '.join(library.SET_NAMES)}"
        say_once(f"boost kernels: off, since {reason}", how=warn)
        return reason
    try:
        loaded = library.load(widest)
    except library.Unavailable as error:
        python = os.environ.get(variables.PYTHON, "python")
        say_once(f"boost kernels: off, since {error}; {error.fix(python)}", how=warn)
        return str(error)
    say_once(f"boost kernels: using {library.SET_NAMES[loaded.instruction_set]}")
    return loaded
