"""The store's share of the job's cache budget, which `hpcfit.cache` also uses.

`hpcfit.cache` measures usage by the sizes of the files in the job's CacheDir. So the store keeps a
sparse file there, which takes no memory and whose size is the total granted to the store.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hpcfit.core.cgroups import usable_memory
from hpcfit.core.files import list_folder
from hpcfit.core.units import MIB, format_size
from hpcfit.node_memory.budget import CacheFull
from hpcfit.node_memory.cache_dir import SUFFIX, CacheDir
from hpcfit.node_memory.locks import in_use, unlock
from hpcfit.node_memory.store.headroom import headrooms
from hpcfit.node_memory.store.shards import try_to_lock

_GRANTED = f"decoded{SUFFIX}"
_LARGEST_STEP = 32 * MIB


class SharedBudget:
    def __init__(self, node_folder: str, limit: int) -> None:
        self._cache_dir, self._limit = CacheDir(f"{node_folder}/cache", kept=True), limit
        self._granted = f"{self._cache_dir.path}/{_GRANTED}"

    def create(self) -> None:
        with self._cache_dir.locked():
            os.close(os.open(self._granted, os.O_WRONLY | os.O_CREAT, 0o600))

    def grant(self, least: int) -> int:
        """Reserve at least `least` bytes and return how many, or raise CacheFull.

        Extra bytes are granted so that the caller need not ask for every record.
        """
        room = min(headrooms(self._cache_dir.path, usable_memory()), key=lambda each: each.spare)
        if room.spare < least:
            raise CacheFull(f"the training needs the rest of {room.of}")
        with self._locked():
            if (left := self._limit - self._cache_dir.used()) < least:
                raise CacheFull(
                    f"the job's caches may take {format_size(self._limit)} (cache_size)"
                )
            size = min(least + min(self._limit // 128, _LARGEST_STEP), left, room.spare)
            os.truncate(self._granted, os.stat(self._granted).st_size + size)
        return size

    def cache_is_filling(self) -> bool:
        """Return whether `hpcfit.cache` is filling, and so already stores what is being read."""
        folder = self._cache_dir.path
        if not (locks := [name for name in list_folder(folder) if name.endswith(".fill-lock")]):
            return False
        with self._locked():  # Without this, testing a fill lock could stop a fill from getting it.
            return any(in_use(f"{folder}/{name}") for name in locks)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Take the CacheDir's lock, but give up soon, so a stopped holder cannot block the
        training.
        """
        for _ in range(20):
            if (fd := try_to_lock(self._cache_dir.path, os.O_RDONLY)) is not None:
                try:
                    yield
                finally:
                    unlock(fd)
                return
            time.sleep(0.0002)
        raise BlockingIOError("the budget is locked")
