"""Noticing that two packed runs write to the same file."""

import os
import sys
import threading
from contextlib import suppress
from typing import Any

from hpcfit.core.errors import raise_if_from_signal_handler
from hpcfit.core.notes import warn
from hpcfit.records import variables
from hpcfit.runtime import context

# Each tracked file costs a write to the job's folder, and a run's first few files are enough.
_MOST_FILES, _MOST_IN_A_FOLDER = 64, 4
_OVERWRITES = os.O_TRUNC | os.O_CREAT
# Runs share these on purpose.
_SHARED = ("/.", "/__pycache__/", "/torchinductor_", "/site-packages/")


class _Claims:
    def __init__(self, index: int) -> None:
        self.index, self.folder = index, context.job_folder()
        own = (os.path.dirname(os.environ[variables.RUN_DIR]), self.folder.path)
        self.exempt = ("/dev/", "/proc/", "/sys/", *(f"{os.path.realpath(each)}/" for each in own))
        self.seen: dict[str, set[str]] = {}
        self.left = _MOST_FILES
        self.busy = threading.Lock()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            flags = arguments[2]
            if flags & _OVERWRITES == _OVERWRITES and not flags & (os.O_APPEND | os.O_EXCL):
                self.written(arguments[0])
        elif event == "os.rename":
            self.written(arguments[1])

    def written(self, path: Any) -> None:
        if self.left and not isinstance(path, int) and self.busy.acquire(blocking=False):
            try:
                self._claim(os.path.abspath(os.fsdecode(path)))
            except Exception as error:
                raise_if_from_signal_handler(error)
            finally:
                self.busy.release()

    def _claim(self, path: str) -> None:
        parent, name = os.path.split(path)
        names = self.seen.setdefault(parent, set())
        if name in names or len(names) >= _MOST_IN_A_FOLDER or name.endswith((".lock", ".cache")):
            return
        if any(part in path.removeprefix(os.getcwd()) for part in _SHARED):
            return
        names.add(name)
        if (path := os.path.realpath(path)).startswith(self.exempt):
            return
        from hashlib import sha256

        self.left -= 1
        link = self.folder.writer(sha256(os.fsencode(path)).hexdigest()[:24])
        os.makedirs(os.path.dirname(link), exist_ok=True)
        with suppress(FileExistsError):
            os.symlink(str(self.index), link)
        if (first := os.readlink(link)) != str(self.index):
            self.left = 0
            warn(
                f"runs {first} and {self.index} both write {path}, so one result replaces the "
                "other; give each run its own folder with {run_dir}"
            )


_claims: list[_Claims] = []


def watch_writes() -> None:
    _claims.append(_Claims(context.run_index() or 0))
    sys.addaudithook(_claims[0].audit)


def note_write(path: Any) -> None:
    for claims in _claims:
        claims.written(path)
