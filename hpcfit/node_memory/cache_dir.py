"""The node's folder of RAM caches and of locks.

A file is in use while a process holds a flock on it. The lock is released however that process
ends. Files are opened and removed only under the lock of the folder itself.
"""

import fcntl
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from hpcfit.core.errors import InputError
from hpcfit.core.files import list_folder
from hpcfit.node_memory.locks import in_use, remove, try_lock, try_to_lock, unlock
from hpcfit.records import variables

SUFFIX = ".cache"
_thread = threading.local()


class CacheDir(NamedTuple):
    """A folder in RAM. A job's own is `kept`: it and its caches stay until the job ends."""

    path: str
    kept: bool

    @contextmanager
    def locked(self) -> Iterator[None]:
        _thread.depth = getattr(_thread, "depth", 0) + 1
        try:
            fd = self._enter()
            try:
                yield
            finally:
                unlock(fd)
        finally:
            _thread.depth -= 1

    @contextmanager
    def locked_soon(self) -> Iterator[None]:
        """Lock the existing folder or raise BlockingIOError, so a stopped holder blocks nobody."""
        for _ in range(20):
            if (fd := try_to_lock(self.path, os.O_RDONLY)) is not None:
                try:
                    yield
                finally:
                    unlock(fd)
                return
            time.sleep(0.0002)
        raise BlockingIOError("the budget is locked")

    def is_filling(self) -> bool:
        """Return whether `hpcfit.cache` is filling a cache here."""
        if not (locks := [name for name in list_folder(self.path) if name.endswith(".fill-lock")]):
            return False
        with self.locked_soon():  # Or testing a fill's lock could stop the fill from getting it.
            return any(in_use(f"{self.path}/{name}") for name in locks)

    def claim(self, name: str) -> int | None:
        """Lock the named file and return its descriptor, or None if it is already locked."""
        with self.locked():
            fd = os.open(f"{self.path}/{name}", os.O_RDWR | os.O_CREAT, 0o600)
            if try_lock(fd, fcntl.LOCK_EX):
                return fd
        os.close(fd)
        return None

    def used(self) -> int:
        total = 0
        for name in list_folder(self.path):
            with suppress(FileNotFoundError):
                total += os.stat(f"{self.path}/{name}").st_size
        return total

    def sweep(self, others: Sequence[str] = ()) -> None:
        """Remove unused files, here and among `others`, and then an empty folder not `kept`."""
        # The garbage collector can get here in a thread that holds the lock.
        if getattr(_thread, "depth", 0) or not (others or os.path.isdir(self.path)):
            return
        with suppress(OSError, InputError), self.locked():
            names = [n for n in list_folder(self.path) if not (self.kept and n.endswith(SUFFIX))]
            for path in [*others, *(f"{self.path}/{name}" for name in names)]:
                if not in_use(path):
                    remove(path)
            if not self.kept:
                os.rmdir(self.path)

    def _enter(self) -> int:
        while True:
            with suppress(FileExistsError):
                os.mkdir(self.path, 0o700)
            # The folder's last user has just removed it, so try again.
            with suppress(FileNotFoundError):
                if os.lstat(self.path).st_uid != os.geteuid():
                    raise InputError(f"{self.path} belongs to another user", "have it removed")
                fd = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    fcntl.flock(fd, fcntl.LOCK_EX)
                    if os.path.samestat(os.fstat(fd), os.lstat(self.path)):
                        return os.dup(fd)
                finally:
                    os.close(fd)


def user_cache_dir() -> CacheDir:
    """Return the folder of this user's processes that run outside hpcfit's jobs."""
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp"
    return CacheDir(f"{parent}/hpcfit-cache-{os.geteuid()}", kept=False)


def job_cache_dir(node_folder: str) -> CacheDir:
    return CacheDir(f"{node_folder}/cache", kept=True)


def find_cache_dir() -> CacheDir:
    node = os.environ.get(variables.NODE_DIR, "")
    return job_cache_dir(node) if os.path.isdir(node) else user_cache_dir()
