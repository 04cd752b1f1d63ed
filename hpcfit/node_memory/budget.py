"""How far a cache may grow."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from hpcfit.core import proc
from hpcfit.core.cgroups import cgroup_folders
from hpcfit.core.files import list_folder, read_fields, read_text
from hpcfit.core.units import GIB, format_size
from hpcfit.node_memory.cache_dir import CacheDir
from hpcfit.records import variables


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


class CacheBudget:
    """Limits writes to the free space of a filesystem and, in a CacheDir, to a share of RAM."""

    def __init__(self, cache_dir: CacheDir | None) -> None:
        self._cache_dir, self._limit, self._reason = cache_dir, 0, ""
        if not cache_dir:
            return
        if (given := os.environ.get(variables.CACHE_BYTES, "")).isdigit():
            self._limit = int(given)
            self._reason = f"the job's caches may take {format_size(self._limit)} (cache_size)"
        else:
            # Leave the other half for the model, the workers and their batches, which come later.
            half = free_memory() // 2
            self._limit = cache_dir.used() + half
            self._reason = f"it may take half of the free memory, {format_size(half)}"

    @contextmanager
    def spending(self, fd: int, size: int) -> Iterator[None]:
        """Raise CacheFull unless `size` more bytes may be written to the file within the block."""
        with self._cache_dir.locked() if self._cache_dir else nullcontext():
            if self._cache_dir and self._cache_dir.used() + size > self._limit:
                raise CacheFull(self._reason)
            space = os.fstatvfs(fd)
            # Keep a reserve, since workers pass batches through /dev/shm and checkpoints need the
            # disk.
            reserve = min(space.f_blocks * space.f_frsize // 10, GIB)
            if space.f_blocks and space.f_bavail * space.f_frsize - size < reserve:
                where = "/dev/shm" if self._cache_dir else "the disk"
                raise CacheFull(
                    f"{where} is full but for {format_size(reserve)} left to the training"
                )
            yield
