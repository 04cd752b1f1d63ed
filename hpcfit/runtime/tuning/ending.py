"""Stopping the script, when tune has its result or when the script hangs.

The script gets no chance to react, since it might catch any exception, and save its barely trained
model on any signal.
"""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from hpcfit.core import proc
from hpcfit.core.background import start_unlisted_thread
from hpcfit.core.files import list_folder
from hpcfit.core.notes import warn
from hpcfit.records import variables
from hpcfit.records.tuning import TUNE, ScriptProgress, TuneRecord
from hpcfit.runtime import context
from hpcfit.runtime.integrations.torch.loader import ignore_dying_workers
from hpcfit.runtime.messages import own_line

_POLL_SECONDS = 0.2
_watching: set[int] = set()
_conclusion = threading.Lock()
_dismissed: list[int] = []


def allow(seconds: float) -> None:
    """Give the script this long to show its next sign of progress."""
    # The deadline is a file's mtime, since one process may make progress while another watches.
    deadline = time.time() + seconds
    with suppress(OSError), open(context.job_folder().tune_deadline, "a") as file:
        os.utime(file.name, (deadline, deadline))


def watch(progress: Callable[[], ScriptProgress]) -> None:
    """Start a thread that exits the script once there is a result, and that reports a hang."""
    if os.getpid() in _watching:
        return
    _watching.add(os.getpid())

    def poll() -> None:
        while not os.path.exists(context.job_folder().tune_result):
            # Rank 0 knows most, so the others wait longer before they report a hang.
            if _overdue() > (2 if context.rank() else 0) + (0 if progress().made_loader else 1):
                conclude(TuneRecord("hang", progress(), detail=_place_of_script()))
            time.sleep(_POLL_SECONDS)
        if _top() != os.getpid():
            # Let the top process go first, so that the job ends with status 0.
            time.sleep(2 * _POLL_SECONDS)
        with _conclusion:
            _leave()

    start_unlisted_thread(poll)


def _overdue() -> float:
    try:
        status = os.stat(context.job_folder().tune_deadline)
    except OSError:
        return 0
    # A file that was just created still has its creation time as its mtime, and not the deadline.
    return time.time() - max(status.st_mtime, status.st_ctime + _POLL_SECONDS)


def remember(workers: list[int]) -> None:
    """Note workers that are about to be stopped, so that their /dev/shm files are removed later."""
    _dismissed.extend(workers)


def conclude(result: TuneRecord) -> NoReturn:
    with _conclusion:
        try:
            TUNE.write(context.job_folder().tune_result, result)
        except OSError as error:
            warn(f"cannot write {context.job_folder().tune_result}: {error.strerror}")
        if context.world_size() > 1 or _top() != os.getpid():
            # Let the other processes exit first, or they would handle this rank's exit as an error.
            time.sleep(5 * _POLL_SECONDS)
        _leave()


def _place_of_script() -> str:
    main = sys._current_frames()[threading.main_thread().ident or 0]
    return own_line(traceback.extract_stack(main))


def _is_users(pid: int) -> bool:
    """Return whether a process belongs to the user's command, and not to hpcfit's launchers."""
    words, plan = proc.command_line(pid), context.job_plan()
    starters = {os.environ.get(variables.LIBRARY), plan.starter if plan else None}
    if starters.intersection(words) or any(word.startswith("hpcfit_") for word in words[2:3]):
        return False
    folder = os.environ.get(variables.NODE_DIR)
    return folder is not None and proc.environment(pid).get(variables.NODE_DIR) == folder


def _top() -> int:
    """Return the id of the command's top process: this one, or a wrapper or spawner above it."""
    top = os.getpid()
    while _is_users(proc.status(top).parent):
        top = proc.status(top).parent
    return top


def _leave() -> NoReturn:
    """End this process with its workers, and with any wrapper that would go on after it."""
    family = [_top()]
    try:
        os.mkdir(context.job_folder().tune_ending(family[0]))
    except FileExistsError:
        # Another process is already ending them all, and the two must not stop each other.
        time.sleep(10)
    except OSError:
        pass
    parents = proc.parents()
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    # Spare Python's resource tracker, which ends by itself after removing the workers' semaphores.
    others = [
        pid
        for pid in family
        if pid != os.getpid() and "resource_tracker" not in "".join(proc.command_line(pid))
    ]
    ignore_dying_workers()
    _send(signal.SIGSTOP, others)  # Stop them all first, so that none sees another die.
    # Under the `file_system` sharing strategy, batches are files named after their worker.
    prefixes = tuple(f"torch_{pid}_" for pid in (*family, *_dismissed))
    for name in list_folder("/dev/shm"):
        if name.startswith(prefixes):
            with suppress(OSError):
                os.unlink(f"/dev/shm/{name}")
    _send(signal.SIGKILL, others[::-1])
    os._exit(0)


def _send(number: int, pids: list[int]) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
