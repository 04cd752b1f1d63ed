"""Which of a project's files a job reads from its snapshot."""

import os
import zlib
from contextlib import suppress
from typing import Any

from hpcfit.records.plan import Snapshot
from hpcfit.runtime import context


class FrozenFiles:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self._written = snapshot, f"{context.job_folder().code}/written"
        with open(snapshot.file_list, "rb") as file:
            self.names = set(map(os.fsdecode, file.read().split(b"\0")))
        # Most files that a training opens are data, and are told apart by their last part alone.
        self._last_parts = set(map(os.path.basename, self.names))

    def relative(self, path: str) -> str | None:
        """Return the path from the top of the project, or None for one outside it."""
        relative = os.path.relpath(os.path.realpath(path), self.snapshot.project)
        return None if relative.split(os.sep)[0] == ".." else relative

    def _name(self, path: Any) -> str | None:
        with suppress(TypeError, ValueError, OSError):  # `open` also takes a descriptor.
            if os.path.basename(text := os.fsdecode(path)) in self._last_parts:
                return name if (name := self.relative(text)) in self.names else None
        return None

    def _mark(self, name: str) -> str:
        return f"{self._written}/{zlib.crc32(os.fsencode(name)):08x}-{os.path.basename(name)[:99]}"

    def copy_of(self, path: Any) -> str | None:
        """Return the file to read in this one's place, unless the job itself has written to it."""
        name = self._name(path)
        if name is None or os.path.exists(self._mark(name)):
            return None
        return os.path.join(self.snapshot.copy, name)

    def note_write(self, path: Any) -> None:
        if name := self._name(path):
            os.makedirs(self._written, exist_ok=True)
            os.close(os.open(self._mark(name), os.O_WRONLY | os.O_CREAT, 0o666))
