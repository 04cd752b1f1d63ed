"""The node's one budget, for `hpcfit.cache`, boost's store and the reused memory of batches."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

from hpcfit.core import proc
from hpcfit.core.cgroups import cgroup_folders, usable_memory
from hpcfit.core.files import list_folder, read_fields, read_text
from hpcfit.core.units import GIB, MIB, format_size
from hpcfit.node_memory.cache_dir import CacheDir
from hpcfit.node_memory.store import shards
from hpcfit.records import variables

_LEAST_RESERVE, _MOST_RESERVE = 512 * MIB, 16 * GIB
_FOR_CHECKPOINTS = GIB
_LARGEST_GRANT = 32 * MIB


class CacheFull(Exception):
    """The cache has no room for more. The message says why."""


def _free_beside_gpus(root: str) -> int:
    """Return the free bytes of NUMA nodes without CPUs, which on a GH200 are the GPUs' memory."""
    nodes, total = f"{root}/sys/devices/system/node", 0
    for name in (each for each in list_folder(nodes) if each.startswith("node")):
        if not read_text(f"{nodes}/{name}/cpulist"):
            found = re.search(r"MemFree: *(\d+)", read_text(f"{nodes}/{name}/meminfo"))
            total += int(found[1]) << 10 if found else 0
    return total


def free_memory(root: str = "") -> int:
    """Return the bytes that this process can still take, counting the page cache as free."""
    system = proc.system_memory(root)
    free = [system.get("MemAvailable", system["MemFree"]) - _free_beside_gpus(root)]
    for folder in cgroup_folders("memory", root):
        limit = read_text(f"{folder}/memory.max") or read_text(f"{folder}/memory.limit_in_bytes")
        if limit.isdigit():
            use = read_fields(f"{folder}/memory.stat", " ")
            names = ("anon", "shmem") if "anon" in use else ("total_rss", "total_shmem")
            free.append(int(limit) - sum(int(use.get(name, 0)) for name in names))
    return max(0, min(free))


class Headroom(NamedTuple):
    """The free bytes of the job's memory or of /dev/shm, and how many of them the training keeps.

    Nothing of hpcfit's grows into the reserve, and the store shrinks once the training needs it.
    """

    of: str
    free: int
    reserve: int

    @property
    def for_the_store(self) -> int:
        """The store stops short of the reserve, or any change in use would make it shrink."""
        return self.free - self.reserve * 3 // 2


def _reserve(total: int) -> int:
    return min(max(total // 10, _LEAST_RESERVE), _MOST_RESERVE, total // 2)


def _filesystem(where: str | int, *, in_ram: bool = True) -> Headroom:
    space = os.statvfs(where)
    free, total = space.f_bavail * space.f_frsize, space.f_blocks * space.f_frsize
    if not total:  # A tmpfs may have no limit.
        free = sys.maxsize
    if in_ram:
        return Headroom("/dev/shm", free, _reserve(total))
    return Headroom("the disk", free, min(total // 10, _FOR_CHECKPOINTS))


def headrooms(folder: str, memory: int) -> list[Headroom]:
    """Return the headroom in the job's `memory` and in the /dev/shm that has this folder."""
    return [Headroom("the job's memory", free_memory(), _reserve(memory)), _filesystem(folder)]


def free_shm() -> int:
    return _filesystem("/dev/shm").free


def shm_has_room(size: int) -> bool:
    room = _filesystem("/dev/shm")
    return room.free - size >= room.reserve


def _used(cache_dir: CacheDir) -> int:
    """Return the bytes that the caches of a folder, and the store beside a job's, have taken."""
    used = cache_dir.used()
    if cache_dir.kept:
        with suppress(FileNotFoundError):  # The job has no store.
            store = shards.store_folder(os.path.dirname(cache_dir.path))
            used += sum(header.taken_bytes for header in shards.read_headers(store))
    return used


def _cache_size_reached(limit: int) -> str:
    return f"the job's caches may take {format_size(limit)} (cache_size)"


class CacheBudget:
    """Limits writes to the free space of a filesystem and, in a CacheDir, to a share of RAM."""

    def __init__(self, cache_dir: CacheDir | None) -> None:
        self._cache_dir, self._limit, self._reason = cache_dir, 0, ""
        if not cache_dir:
            return
        if (given := os.environ.get(variables.CACHE_BYTES, "")).isdigit():
            self._limit, self._reason = int(given), _cache_size_reached(int(given))
        else:
            # Leave the other half for the model, the workers and their batches, which come later.
            half = free_memory() // 2
            self._limit = _used(cache_dir) + half
            self._reason = f"it may take half of the free memory, {format_size(half)}"

    @contextmanager
    def spending(self, fd: int, size: int) -> Iterator[None]:
        """Raise CacheFull unless `size` more bytes may be written to the file within the block."""
        with self._cache_dir.locked() if self._cache_dir else nullcontext():
            if self._cache_dir and _used(self._cache_dir) + size > self._limit:
                raise CacheFull(self._reason)
            room = _filesystem(fd, in_ram=bool(self._cache_dir))
            if room.free - size < room.reserve:
                left = format_size(room.reserve)
                raise CacheFull(f"{room.of} is full but for {left} left to the training")
            yield


@contextmanager
def store_grant(cache_dir: CacheDir, limit: int, least: int) -> Iterator[int]:
    """Yield how many bytes a shard may take, which it must note in its header within the block.

    That is more than `least`, so that it need not ask for every record. Raises CacheFull.
    """
    room = min(headrooms(cache_dir.path, usable_memory()), key=lambda each: each.for_the_store)
    if room.for_the_store < least:
        raise CacheFull(f"the training needs the rest of {room.of}")
    with cache_dir.locked_soon():
        if (left := limit - _used(cache_dir)) < least:
            raise CacheFull(_cache_size_reached(limit))
        yield min(least + min(limit // 128, _LARGEST_GRANT), left, room.for_the_store)
