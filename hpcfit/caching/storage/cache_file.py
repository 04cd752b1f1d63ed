"""The files of one cache: their names, the lock that permits a fill, and their removal.

A cache for `folder=` is filled under a temporary name that only one CacheDir's processes use, and
gets its final name once it is complete. So locks on a shared filesystem save duplicate work, but
correctness does not depend on them.
"""

import fcntl
import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from hpcfit.caching.storage.layout import FileLayout, read_state
from hpcfit.core import proc
from hpcfit.core.files import list_folder
from hpcfit.node_memory.cache_dir import SUFFIX, CacheDir
from hpcfit.node_memory.locks import remove, try_lock

_PARTIAL = re.compile(r".*-[0-9a-f]{16}\.v\d+\.([0-9a-f]{8})-[0-9a-f]{8}\.partial")
_ABANDONED_SECONDS = 3600


def _short(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:8]


def _this_boot() -> str:
    return _short(proc.boot_id() or os.uname().nodename)


class CacheFile(NamedTuple):
    key: str
    epochs: int | None
    layout: FileLayout
    cache_dir: CacheDir
    folder: str | None

    @property
    def name(self) -> str:
        version = self.layout.version
        prefix = self._label if version == 1 else self._prefix
        return f"{prefix}-{self.layout.digest[:8].hex()}.v{version}"

    @property
    def path(self) -> str:
        return f"{self.folder or self.cache_dir.path}/{self.name}{SUFFIX}"

    @property
    def filling_path(self) -> str:
        if not self.folder:
            return self.path
        # Slurm can give each job a /dev/shm of its own, in which the same path is another folder.
        cache_dir = _short(
            self.cache_dir.path, os.stat(os.path.dirname(self.cache_dir.path)).st_dev
        )
        return f"{self.folder}/{self.name}.{_this_boot()}-{cache_dir}.partial"

    def open(self) -> int | None:
        """Open the file, complete or not, and lock it against removal.

        Return None if there is no valid file.
        """
        if (fd := self.open_published()) is not None:
            return fd
        if not os.path.exists(self.filling_path):
            return None
        with self.cache_dir.locked():
            return self._open(self.filling_path, os.O_RDONLY)

    def open_published(self) -> int | None:
        """Open the finished file in `folder`. Return None if it is missing or damaged."""
        return self._open(self.path, os.O_RDONLY, whole=True) if self.folder else None

    def others_under_the_key(self, seeds: bytes) -> list[str]:
        """List other datasets' cache files with this key. `seeds` gives the name in format 1."""
        old = self._replace(layout=FileLayout(seeds, self.layout.slots, version=1))
        return [
            name
            for name in list_folder(self.folder or self.cache_dir.path)
            if name.startswith((f"{self._prefix}-", old.name))
            and name.endswith((SUFFIX, ".partial"))
            and not name.startswith(self.name)
        ]

    @contextmanager
    def fill_lock(self) -> Iterator[int | None]:
        """Yield the lock that permits a fill, or None if it is taken. Forks inherit it."""
        with ExitStack() as files:
            fill_lock = self.cache_dir.claim(f"{self.name}.{_short(self.folder)}.fill-lock")
            if fill_lock is not None:
                files.callback(os.close, fill_lock)
            if fill_lock is not None and self.folder:
                with suppress(OSError):
                    among_nodes = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o666)
                    files.callback(os.close, among_nodes)
                    fill_lock = fill_lock if try_lock(among_nodes, fcntl.LOCK_EX) else None
            yield fill_lock

    def open_to_fill(self) -> int:
        """Open the file for filling, and return its descriptor.

        In RAM, a killed fill is resumed. On disk it starts over, since its writes were never
        verified.
        """
        with self.cache_dir.locked():
            if not self.folder and (fd := self._open(self.path, os.O_RDWR)) is not None:
                return fd
            # Create a new file, so that a process that has mapped a damaged one never sees it
            # change.
            remove(self.filling_path)
            fd = os.open(self.filling_path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            try:
                try_lock(fd, fcntl.LOCK_SH)
                from hpcfit.caching.storage.writing import write_header

                write_header(fd, self.layout)
            except OSError:
                os.close(fd)
                remove(self.filling_path)
                raise
            return fd

    def publish(self) -> None:
        """Give a complete cache on disk its final name."""
        if not self.folder:
            return
        try:
            # Link rather than rename, which would replace another node's copy while it is being
            # read.
            os.link(self.filling_path, self.path)
        except OSError:
            if (fd := self.open_published()) is None:
                os.replace(self.filling_path, self.path)
            else:
                os.close(fd)
        remove(self.filling_path)
        remove(self._lock_path)

    def sweep(self) -> None:
        """Remove what finished or killed processes left."""
        abandoned = []
        for name in list_folder(self.folder) if self.folder else ():
            if not (match := _PARTIAL.fullmatch(name)):
                continue
            path = f"{self.folder}/{name}"
            with suppress(OSError):
                # Another node's lock may be invisible here, so judge its file by the last write.
                old = time.time() - os.stat(path).st_mtime > _ABANDONED_SECONDS
                if old or match[1] == _this_boot():
                    abandoned.append(path)
        self.cache_dir.sweep(abandoned)

    @property
    def _label(self) -> str:
        return re.sub(r"[^A-Za-z0-9]+", "-", self.key)[:40].strip("-") or "cache"

    @property
    def _prefix(self) -> str:
        return f"{self._label}-{_short(self.key, self.epochs)}"

    @property
    def _lock_path(self) -> str:
        return f"{self.folder}/{self.name}.lock"

    def _open(self, path: str, mode: int, whole: bool = False) -> int | None:
        try:
            fd = os.open(path, mode)
        except FileNotFoundError:
            return None
        if not (state := read_state(fd, self.layout)) or (whole and not state.whole):
            os.close(fd)
            return None
        try_lock(fd, fcntl.LOCK_SH)
        return fd
