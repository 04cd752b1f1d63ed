"""Keeping a process's warnings, and the exception that ends it, for `hpcfit report`."""

import atexit
import os
import sys
import time
from contextlib import suppress

from hpcfit.core.notes import warning_keepers
from hpcfit.records import variables
from hpcfit.runtime import context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from traceback import FrameSummary

    from hpcfit.records.status import Crash

_MOST_WARNINGS, _LONGEST = 20, 2000
_warnings: list[str] = []


def keep_messages() -> None:
    if not ((plan := context.job_plan()) and plan.monitor):
        return
    warning_keepers.append(_note_warning)
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_warnings.clear)
    # Python ends without an exception if it cannot find its script.
    script = sys.argv[0] if sys.argv else ""
    if script in sys.orig_argv[1:] and not (script.startswith("-") or os.path.exists(script)):
        atexit.register(_note_missing_script, os.path.abspath(script))


def _note_missing_script(path: str) -> None:
    # A script inside a zip file has no path of its own either, but it has been given a spec.
    if getattr(sys.modules.get("__main__"), "__spec__", None) is None:
        note_crash(FileNotFoundError(f"Python can't open file {path!r}"))


def _at_exit() -> None:
    if isinstance(error := getattr(sys, "last_value", None), Exception):
        note_crash(error)


def _note_warning(message: str) -> None:
    if len(_warnings) < _MOST_WARNINGS:
        _warnings.append(message[:_LONGEST])
        _save(str(os.getpid()), warnings=tuple(_warnings))


def own_line(frames: "list[FrameSummary]") -> str:
    """Return `file:line` for the innermost frame that is not in a library."""
    libraries = (os.path.dirname(os.__file__), os.environ.get(variables.LIBRARY, "<"), "<")
    own = [
        frame
        for frame in frames
        if not frame.filename.startswith(libraries) and "-packages/" not in frame.filename
    ]
    return next((f"{frame.filename}:{frame.lineno}" for frame in reversed(own or frames)), "")


def note_crash(error: BaseException) -> None:
    if _note_warning not in warning_keepers:
        return
    with suppress(Exception):
        import traceback

        from hpcfit.records.status import Crash

        text = f"{type(error).__name__}: {error}".strip().removesuffix(":")
        # An error forwarded from a worker or a rank ends in the original traceback, so keep its
        # end too.
        if len(text) > _LONGEST and "Traceback (most" in text:
            text = f"{text[:200]}\n…\n{text[203 - _LONGEST :]}"
        text = text[:_LONGEST]
        place = own_line(traceback.extract_tb(error.__traceback__))
        # The crash has a file of its own, so that a later warning neither replaces nor redates it.
        _save(f"{os.getpid()}-crash", crash=Crash(text, place))


def note_exit(rank: int, pid: int, exit_code: int) -> None:
    """Record how another process ended, in a file of its own."""
    from hpcfit.records.status import Crash

    _save(f"{os.getpid()}-{pid}", crash=Crash("", exit_code=exit_code), rank=rank)


def _save(
    name: str,
    *,
    warnings: tuple[str, ...] = (),
    crash: "Crash | None" = None,
    rank: int | None = None,
) -> None:
    with suppress(Exception):
        from hpcfit.records.status import MESSAGES, Messages

        folder, run, attempt = context.job_folder(), context.run_index(), context.attempt()
        who = f"rank {context.rank() if rank is None else rank}" if run is None else f"run {run}"
        os.makedirs(folder.all_messages, exist_ok=True)
        host = context.host()
        record = Messages(who, attempt, time.time(), run, warnings, crash, host)
        MESSAGES.write(folder.messages(host, attempt, name), record)
