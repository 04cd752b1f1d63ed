"""Starting this Python again with variables that only the new start sees.

The process keeps its id, descriptors and name. It then takes the variables back, so the programs
that a training starts do not inherit them.
"""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import FrameType
from typing import NoReturn

from hpcfit.core import proc
from hpcfit.records.variables import RESTARTED


def can_restart() -> bool:
    """Return whether this is a plain `python` that has run nothing yet, and is not embedded."""
    frame: FrameType = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
    starting = frame.f_code.co_filename.startswith("<frozen importlib") and not sys.flags.no_site
    try:
        plain = os.path.samefile("/proc/self/exe", sys.executable)
        return starting and plain and _words("cmdline") == list(map(os.fsencode, sys.orig_argv))
    except OSError:
        return False


def restart(changes: Mapping[str, str], note: str) -> NoReturn:
    # os.environ will not do: Python changed it at start-up, and would then choose another encoding.
    pairs = (os.fsdecode(entry).partition("=") for entry in _words("environ"))
    env = {name: value for name, _, value in pairs if name}
    before = json.dumps([note, proc.name("self"), {name: env.get(name) for name in changes}])
    os.execve(sys.executable, sys.orig_argv, {**env, **changes, RESTARTED: before})


def finish_restart() -> str | None:
    """Undo what `restart` changed and return its note, or return None if there was no restart."""
    if not (before := os.environ.pop(RESTARTED, None)):
        return None
    note, name, values = json.loads(before)
    for variable, value in values.items():
        if value is None:
            os.environ.pop(variable, None)
        else:
            os.environ[variable] = value
    # A script with a #! line is listed under its own name, by which `top` and `pkill` know it.
    with suppress(OSError), open("/proc/self/comm", "w", encoding="utf-8") as file:
        file.write(name)
    return str(note)


def _words(file: str) -> list[bytes]:
    with open(f"/proc/self/{file}", "rb") as opened:
        return opened.read().split(b"\0")[:-1]
