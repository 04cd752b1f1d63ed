"""Keeping the script from replacing or deleting files that were there before it.

A write to such a file goes to a copy in the job's folder, which the script then reads back. A
removal does nothing. New files are really written.
"""

import builtins
import functools
import hashlib
import io
import os
import shutil
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hpcfit.core.notes import say, warn
from hpcfit.core.units import MIB
from hpcfit.records import variables
from hpcfit.runtime import context, writes
from hpcfit.runtime.hooks.wrapping import hidden

# A dataset may be opened for update only to be read, as np.memmap does by default.
_LARGEST_COPY = 256 * MIB
_WRITING = os.O_WRONLY | os.O_RDWR
_open, _os_open = io.open, os.open


class _Function:
    """Like the built-in that it replaces, and unlike a function, it never becomes a method."""

    def __init__(self, original: Callable[..., Any], guarded: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._original, self._guarded = original, guarded

    @hidden
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._guarded(self._original, *args, **kwargs)


def _full_path(path: Any, dir_fd: int | None = None, *, follow: bool = False) -> str:
    start = "" if dir_fd is None else os.readlink(f"/dev/fd/{dir_fd}")
    folder, name = os.path.split(os.path.join(start, os.fsdecode(path)).rstrip("/"))
    full = os.path.join(os.path.realpath(folder), name)
    return os.path.realpath(full) if follow else full


class _Guard:
    def __init__(self) -> None:
        folder = context.job_folder()
        self.shadows = folder.tune_shadows
        own = (folder.path, os.environ.get(variables.NODE_DIR, "/proc"))
        self.exempt = ("/proc/", "/sys/", *(f"{os.path.realpath(each)}/" for each in own))
        self.copies: dict[str, str] = {}
        self.removed: set[str] = set()
        self.told = False
        os.makedirs(self.shadows, exist_ok=True)

    def _name_for(self, path: str) -> str:
        return os.path.join(self.shadows, hashlib.sha256(os.fsencode(path)).hexdigest()[:24])

    def note_new(self, path: str) -> None:
        """In a file, since the script's other processes have to know too."""
        if not path.startswith(self.exempt):
            with suppress(OSError):
                os.close(_os_open(f"{self._name_for(path)}.new", os.O_CREAT | os.O_WRONLY))

    def was_there(self, path: str) -> bool:
        try:
            mode = os.lstat(path).st_mode
        except OSError:
            return False
        ordinary = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
        # Python's and torch's own files in /dev/shm are made by compiled code.
        transient = "/__pycache__/" in path or path.startswith(("/dev/shm/torch_", "/dev/shm/psm_"))
        if not ordinary or transient or path.startswith(self.exempt):
            return False
        return not os.path.exists(f"{self._name_for(path)}.new")

    def spare(self, path: str) -> None:
        if not (self.told or path.endswith(".lock")):
            self.told = True
            say(f"tune leaves {path} as it is, and any other file that was there before")

    def to_write(self, path: str, keeps_content: bool = False) -> str | None:
        """The copy to write to, or None if the file itself may be written."""
        if not self.was_there(path) or os.path.isdir(path):
            if not os.path.lexists(path):
                self.note_new(path)
            return None
        copy = self._name_for(path) + os.path.splitext(path)[1]
        if keeps_content and path not in self.removed and not os.path.exists(copy):
            if os.path.getsize(path) > _LARGEST_COPY:
                return None
            with _open(path, "rb") as source, _open(copy, "wb") as target:
                shutil.copyfileobj(source, target)
        self.spare(path)
        self.copies[path] = copy
        return copy

    def _opened(
        self, path: Any, writes: bool, keeps: bool, appends: bool, dir_fd: int | None
    ) -> Any:
        if isinstance(path, int) or not (writes or self.copies):
            return path
        full = _full_path(path, dir_fd, follow=True)
        if not writes:
            return self.copies.get(full, path)
        copy = self.to_write(full, keeps)
        if copy is None and keeps and os.path.isfile(full) and self.was_there(full):
            if appends:
                return os.devnull
            warn(f"{full} is open for writing, and too large for tune to guard")
        return copy or path

    def open(self, original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        # With an opener, the name means what that says; and "x" never touches an existing file.
        if not (kwargs.get("opener") or ("x" in mode and not self._was_removed(file))):
            writes, keeps = bool({*mode} & {*"wax+"}), not {*mode} & {*"wx"}
            file = self._opened(file, writes, keeps, "a" in mode, None)
        return original(file, mode, *args, **kwargs)

    def os_open(self, original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        dir_fd = kwargs.get("dir_fd")
        if flags & os.O_EXCL and not os.path.lexists(full := _full_path(path, dir_fd)):
            self.note_new(full)
        elif not flags & os.O_EXCL:
            writes, keeps = bool(flags & _WRITING), not flags & os.O_TRUNC
            new = self._opened(path, writes, keeps, bool(flags & os.O_APPEND), dir_fd)
            flags, path = flags | (os.O_CREAT if writes and new is not path else 0), new
        return original(path, flags, *args, **kwargs)

    def _was_removed(self, path: Any) -> bool:
        if isinstance(path, int):
            return False
        if not os.path.lexists(path):
            self.note_new(_full_path(path))
        return _full_path(path) in self.removed

    def remove(self, original: Any, path: Any, *, dir_fd: int | None = None) -> None:
        full = _full_path(path, dir_fd)
        if not self.was_there(full):
            original(path, dir_fd=dir_fd)
            return
        self.spare(full)
        self.removed.add(full)

    def truncate(self, original: Any, path: Any, length: int) -> None:
        original(self._opened(path, True, True, False, None), length)

    def make_folder(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if (full := _full_path(path, kwargs.get("dir_fd"))) not in self.removed:
            original(path, *args, **kwargs)
            self.note_new(full)

    def link(self, original: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        full = _full_path(dst, kwargs.get("dir_fd", kwargs.get("dst_dir_fd")))
        if full not in self.removed:
            original(src, dst, *args, **kwargs)
            if os.path.islink(full):  # A hard link is the old file under another name.
                self.note_new(full)

    def rename(self, original: Any, src: Any, dst: Any, **folders: int | None) -> None:
        source = _full_path(src, folders.get("src_dir_fd"))
        target = _full_path(dst, folders.get("dst_dir_fd"))
        if not (self.was_there(source) or self.was_there(target)):
            original(src, dst, **folders)
            self.note_new(target)
            return
        if os.path.isfile(source) and os.path.getsize(source) <= _LARGEST_COPY:
            # As when a checkpoint takes the place of the last, or that becomes a backup.
            content, copy = self.copies.get(source, source), self.to_write(target) or target
            with _open(content, "rb") as old, _open(copy, "wb") as new:
                shutil.copyfileobj(old, new)
        self.spare(source if self.was_there(source) else target)
        if self.was_there(source):
            self.removed.add(source)
        elif not os.path.isdir(source):
            os.remove(source)


def guard_files() -> None:
    guard = _Guard()
    replacements: dict[str, Callable[..., Any]] = {
        "open": guard.os_open,
        "remove": guard.remove,
        "unlink": guard.remove,
        "rmdir": guard.remove,
        "truncate": guard.truncate,
        "mkdir": guard.make_folder,
        "symlink": guard.link,
        "link": guard.link,
        "rename": guard.rename,
        "replace": guard.rename,
    }
    for name, guarded in replacements.items():
        setattr(os, name, _Function(getattr(os, name), guarded))
    vars(builtins)["open"] = vars(io)["open"] = _Function(_open, guard.open)
    # Python 3.10's pathlib keeps the functions that it found.
    if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):
        for name in replacements.keys() & vars(accessor).keys():
            setattr(accessor, name, getattr(io if name == "open" else os, name))
    writes.watchers.append(lambda path: guard.to_write(_full_path(path, follow=True)) or path)
