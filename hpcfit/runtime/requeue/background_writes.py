"""Waiting for a checkpoint that a background thread or process is still writing."""

import os
import stat
import sys
import threading
import time
from contextlib import suppress

from hpcfit.core import proc
from hpcfit.core.files import list_folder, read_fields
from hpcfit.records import variables

# A file that is open, but has not been written to for this long, is a log and no checkpoint.
_STALE_SECONDS = 20
# A checkpoint may consist of several files, with pauses between them.
_QUIET_SECONDS = 1.0
# A thread that is in one of these functions is idle, waiting for work.
_IDLE = {"thread.py": "_worker", "queue.py": "get", "selectors.py": "select"}


def wait_for_writers(most_seconds: float) -> bool:
    """Wait until no file is being written. Return False if the time runs out first."""
    deadline, busy_at = time.monotonic() + most_seconds, time.monotonic()
    while time.monotonic() < busy_at + _QUIET_SECONDS:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
        if _a_thread_works() or any(map(_is_writing, _training_processes())):
            busy_at = time.monotonic()
    return True


def _a_thread_works() -> bool:
    """Return whether another thread is busy.

    Daemon threads do not count, since Python itself would not wait for them at exit.
    """
    frames = sys._current_frames()
    for thread in threading.enumerate():
        frame = frames.get(thread.ident or 0)
        if thread.daemon or thread is threading.current_thread():
            continue
        while frame and os.path.basename(frame.f_code.co_filename) == "threading.py":
            frame = frame.f_back
        if frame and _IDLE.get(os.path.basename(frame.f_code.co_filename)) != frame.f_code.co_name:
            return True
    return False


def _training_processes() -> list[int]:
    """List this node's ranks of the training, with all that they have started."""
    names = variables.JOB_DIR, variables.INDEX
    own = [os.environ.get(name) for name in names]
    found = {pid: proc.environment(pid) for pid in proc.parents()}
    return [pid for pid, env in found.items() if [env.get(name) for name in names] == own]


def _is_writing(pid: int) -> bool:
    for fd in (each for each in list_folder(f"/proc/{pid}/fd") if int(each) > 2):
        with suppress(OSError, KeyError):
            status = os.stat(link := f"/proc/{pid}/fd/{fd}")
            if stat.S_ISREG(status.st_mode) and status.st_mtime > time.time() - _STALE_SECONDS:
                flags = int(read_fields(f"/proc/{pid}/fdinfo/{fd}")["flags"], 8)
                passing = not status.st_nlink or os.readlink(link).startswith("/dev/shm/")
                if flags & os.O_ACCMODE and not (passing or flags & os.O_APPEND):
                    return True
    return False
