"""Telling processes that work without taking steps from those that only wait.

CPU time alone does not tell: a rank that waits for its GPU or for NCCL spins on a core.
"""

import os
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hpcfit.core import proc
from hpcfit.core.files import read_fields, read_text
from hpcfit.runtime.monitor.hangs.counters import Progress
from hpcfit.runtime.monitor.hangs.stacks import (
    Thread,
    Unreadable,
    is_python,
    read_threads,
    uses_gpu,
)

# These rates are well above those of threads that poll, log or record.
_BUSY_CORES, _BUSY_BYTES, _BUSY_FAULTS = 0.1, 100_000, 200
# In a large pool on a few cores, each process gets little CPU time, but it hardly ever sleeps.
_BUSY_RUNNABLE_SHARE = 0.8


class _Effort(NamedTuple):
    """A process's running totals, with those of its children that have ended."""

    cpu_seconds: float = 0
    page_faults: int = 0
    bytes_moved: int = 0
    runnable_seconds: float = 0
    """How long its own main thread has run or waited for a CPU."""
    parent: int = 0


def _effort(pid: int) -> _Effort:
    fields = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
    io = read_fields(f"/proc/{pid}/io")
    return _Effort(
        sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK"),
        sum(map(int, fields[7:11])),
        sum(int(io.get(name, 0)) for name in ("rchar", "wchar", "read_bytes")),
        sum(proc.scheduled_seconds(pid, pid)),
        int(fields[1]) if fields else 0,
    )


def _handed_up(before: dict[int, _Effort], now: dict[int, _Effort]) -> dict[int, _Effort]:
    """Add the earlier totals of ended processes to their parents', as the kernel has done since."""
    living = {pid for pid, effort in now.items() if effort.parent}
    found = {pid: effort for pid, effort in before.items() if pid in living}
    for pid in before.keys() - living:
        heir = before[pid].parent
        while heir in before and heir not in living:
            heir = before[heir].parent
        if heir in found:
            own, left = found[heir], before[pid]
            found[heir] = _Effort(own[0] + left[0], own[1] + left[1], own[2] + left[2], own[3])
    return found


class Activity:
    """Compares the processes of one training with how they were at the previous look."""

    def __init__(self, pids: Iterable[int], now: float) -> None:
        self.looked, self.efforts = now, {pid: _effort(pid) for pid in pids}
        self.running: dict[int, list[Thread]] = {}

    def working(
        self, pids: Iterable[int], ranks: Mapping[int, Progress], now: float, *, closely: bool
    ) -> list[int]:
        """Return the processes that have worked since the previous look.

        Unless `closely` is set, no stacks are read, and spinning counts as work.
        """
        seconds, before = now - self.looked, self.efforts
        self.looked, self.efforts = now, {pid: _effort(pid) for pid in pids}
        found, before = [], _handed_up(before, self.efforts)
        for pid, effort in self.efforts.items():
            pairs = zip(effort[:4], before.get(pid, _Effort())[:4], strict=True)
            cores, faults, moved, runnable = ((new - old) / seconds for new, old in pairs)
            if moved >= _BUSY_BYTES or (
                (cores >= _BUSY_CORES or runnable >= _BUSY_RUNNABLE_SHARE)
                and not (closely and faults < _BUSY_FAULTS and self._spins(pid, ranks.get(pid)))
            ):
                found.append(pid)
        return found

    def _spins(self, pid: int, rank: Progress | None) -> bool:
        """Return whether a process that uses a core stays inside one call of compiled code.

        Before its first step and without a GPU, one long call is more likely to be real work.
        """
        if not ((rank and rank.events) or (uses_gpu(pid) and is_python(pid))):
            return False
        try:
            now = [thread for thread in read_threads(pid) if thread.running]
        except Unreadable:
            return False
        before, self.running[pid] = self.running.get(pid, []), now
        if not (before and now):
            return True
        if not {each.frames for each in before} & {each.frames for each in now}:
            return False
        # A loop on one line of Python also keeps its stack. It holds the GIL, but shares it.
        holds_gil = all(any(each.has_gil for each in threads) for threads in (before, now))
        return not holds_gil or bool(rank and 0 < rank.alive_until < time.time())
