"""How much memory the store must leave to the training."""

import os
from typing import NamedTuple

from hpcfit.core.units import GIB, MIB
from hpcfit.node_memory.budget import free_memory

_LEAST_RESERVE, _MOST_RESERVE = 512 * MIB, 16 * GIB


class Headroom(NamedTuple):
    of: str
    free: int
    reserve: int
    """With less than this free, the store gives memory back."""

    @property
    def spare(self) -> int:
        """The bytes that the store may take. A margin above the reserve allows for varying use."""
        return self.free - self.reserve * 3 // 2


def _reserve(total: int) -> int:
    return min(max(total // 10, _LEAST_RESERVE), _MOST_RESERVE)


def headrooms(folder: str, memory: int) -> list[Headroom]:
    """Return the headroom in the job's `memory` and in the folder's filesystem.

    The filesystem matters because workers also pass their batches through it.
    """
    found = [Headroom("the job's memory", free_memory(), _reserve(memory))]
    space = os.statvfs(folder)
    if space.f_blocks:  # A tmpfs may have no limit.
        free, total = space.f_bavail * space.f_frsize, space.f_blocks * space.f_frsize
        found.append(Headroom("/dev/shm", free, _reserve(total)))
    return found
