"""Which of a project's files a job reads from its snapshot."""

import io
import os
import zlib
from contextlib import suppress
from typing import Any

from hpcfit.records.plan import Snapshot
from hpcfit.runtime import context

# Files of these kinds are code or configuration, even before they are added to git.
CODE_SUFFIXES = (".py", ".yaml", ".yml", ".toml", ".gin")
# A link has no copy. It is listed after this, so that the file behind it is known by its name too.
LINK_PREFIX = "/"
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_stat = os.stat  # This is taken before the job's `os.stat` answers from the snapshot.


def _content(path: str, most: int = -1) -> bytes:
    """This must not call `open`, which would read the copy in the file's place."""
    with io.FileIO(path) as file:
        return file.read(most)


def _touch(path: str) -> None:
    with suppress(OSError):  # It may exist, and a job must not fail over its records.
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))


class FrozenFiles:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self._records = snapshot, context.job_folder().code
        self._start = f"{self._records}/written/since.{context.run_index()}"
        listed = set(map(os.fsdecode, _content(snapshot.file_list).split(b"\0"))) - {""}
        self.names = {name for name in listed if not name.startswith(LINK_PREFIX)}
        # Most files that a training opens are data, and are told apart by their last part alone.
        self._parts = {part for name in listed for part in name.split(os.sep)}
        self._compared: dict[tuple[str, int, int], bool] = {}

    def note_start(self) -> None:
        """The start is kept as a file's time, since a file server has a clock of its own."""
        _touch(self._start)

    def relative(self, path: str) -> str | None:
        """Return the path from the top of the project, or None for one outside it."""
        relative = os.path.relpath(os.path.realpath(path), self.snapshot.project)
        return None if relative.split(os.sep)[0] == ".." else relative

    def _name(self, path: Any, follow_link: bool = True) -> str | None:
        with suppress(TypeError, ValueError, OSError):  # `open` also takes a descriptor.
            text = os.fsdecode(path).rstrip(os.sep)
            if os.path.basename(text) in self._parts and (follow_link or not os.path.islink(text)):
                return self.relative(text)
        return None

    def _mark(self, name: str) -> str:
        checksum = zlib.crc32(os.fsencode(name))
        return f"{self._records}/written/{checksum:08x}-{os.path.basename(name)[:60]}"

    def copy_of(self, path: Any, follow_link: bool = True) -> str | None:
        """Return the file to read in this one's place, unless the job itself has written to it."""
        name = self._name(path, follow_link)
        if name is None or name not in self.names or os.path.exists(self._mark(name)):
            return None
        return os.path.join(self.snapshot.copy, name)

    def _original(self, copy: str) -> str:
        return self.snapshot.project + copy.removeprefix(self.snapshot.copy)

    def has_changed(self, copy: str) -> bool:
        original = self._original(copy)
        try:
            status = _stat(original)
            if (key := (copy, status.st_size, status.st_ctime_ns)) not in self._compared:
                resized = status.st_size != _stat(copy).st_size
                self._compared[key] = resized or _content(original) != _content(copy)
        except OSError:
            return True
        return self._compared[key]

    def is_output(self, copy: str) -> bool:
        """Return whether this is a table or a binary file that has changed during the run.

        Python cannot see a compiled library write, as in `torch.save`. For such a file, that is
        far more likely than an edit.
        """
        with suppress(OSError):
            if _stat(self._original(copy)).st_ctime_ns >= _stat(self._start).st_mtime_ns:
                return copy.endswith(_TABLE_SUFFIXES) or b"\0" in _content(copy, 8000)
        return False

    def _kept(self, copy: str) -> str:
        changed = _stat(self._original(copy)).st_mtime_ns
        return f"{self._records}/newer/{changed}{copy.removeprefix(self.snapshot.copy)}"

    def keep_newer(self, copy: str) -> None:
        """Save the project's version, which a job that has read the copy may write over."""
        with suppress(OSError):
            if not os.path.exists(kept := self._kept(copy)):
                import shutil

                os.makedirs(f"{self._records}/newer", 0o700, exist_ok=True)
                os.makedirs(os.path.dirname(kept), exist_ok=True)
                with io.FileIO(self._original(copy)) as newer, open(kept, "xb") as file:
                    shutil.copyfileobj(newer, file)

    def kept_newer(self, path: Any) -> str | None:
        """Return where `keep_newer` has saved what the file now holds, if it has."""
        with suppress(OSError):
            if (copy := self.copy_of(path)) and os.path.exists(kept := self._kept(copy)):
                return kept
        return None

    def note_write(self, path: Any, follow_link: bool = True) -> None:
        """Stop freezing a file, or all the files in a folder."""
        if name := self._name(path, follow_link):
            inside = (each for each in self.names if each.startswith(name + os.sep))
            for each in [name] if name in self.names else inside:
                _touch(self._mark(each))
