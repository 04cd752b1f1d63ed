"""The job's own CPU time, run-queue delay and I/O, apart from what others do on its CPUs."""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import psutil

from hpcfit.core import proc
from hpcfit.core.cgroups import cpu_quota
from hpcfit.core.threads import POOLS
from hpcfit.core.topology import allowed_cpus, read_cores
from hpcfit.records.measurements import RunnableGroup
from hpcfit.runtime.monitor.processes import JobProcesses, Member

_MOST_GROUPS = 12
_TOTALS = (
    "cpu_seconds delay_seconds others_cpu_seconds offered_cpu_seconds offered_core_seconds "
    "disk_wait_seconds read_bytes written_bytes"
)


class CpuReading(NamedTuple):
    own_cpu: float
    sums: tuple[float, int, int]
    """CPU seconds, bytes read and bytes written, with those of the children that have ended."""
    delays: dict[int, float]
    mask: frozenset[int]
    on_disk: bool


def _read(process: psutil.Process) -> CpuReading:
    with process.oneshot():
        times, status = process.cpu_times(), process.status()
    read = written = 0
    with suppress(psutil.Error, AttributeError):  # Not every kernel counts I/O.
        io = process.io_counters()
        read, written = io.read_chars, io.write_chars
    pid = process.pid
    delays = {thread: proc.scheduled_seconds(pid, thread)[1] for thread in proc.threads(pid)}
    own = times.user + times.system
    sums = (own + times.children_user + times.children_system, read, written)
    mask = frozenset(os.sched_getaffinity(process.pid))
    return CpuReading(own, sums, delays, mask, status == psutil.STATUS_DISK_SLEEP)


@lru_cache(64)
def _core_count(cpus: frozenset[int]) -> int:
    return len(read_cores(cpus))


def _pools(process: psutil.Process) -> dict[str, int | None]:
    """Return the limit that the process was started with, for each thread pool it has loaded."""
    mapped, env = proc.mappings(process.pid), proc.environment(process.pid)
    loaded = (pool for pool in POOLS if any(library in mapped for library in pool.libraries))
    limits = {pool.variable: env.get(pool.variable, "") for pool in loaded}
    return {name: int(text[:6]) if text.isdecimal() else None for name, text in limits.items()}


class CpuSampler:
    def __init__(self, job: JobProcesses) -> None:
        self.job = job
        self.totals: dict[str, float] = dict.fromkeys(_TOTALS.split(), 0.0)
        self.readings: dict[psutil.Process, CpuReading] = {}
        self.busy: dict[int, float] = {}
        self.sampled: float | None = None
        self.in_use = frozenset(allowed_cpus())
        self.quota = cpu_quota() or float("inf")
        self.runnable_groups: dict[tuple[str, bool], RunnableGroup] = {}

    def sample(self, now: float) -> None:
        members, readings = self.job.refresh(), {}
        for member in members:
            with suppress(psutil.Error, OSError):
                readings[member.process] = _read(member.process)
        busy = proc.busy_seconds()
        if self.sampled is not None:
            self._add(now - self.sampled, members, readings, busy)
        self.sampled, self.readings, self.busy = now, readings, busy

    def _add(
        self,
        seconds: float,
        members: list[Member],
        readings: dict[psutil.Process, CpuReading],
        busy: dict[int, float],
    ) -> None:
        runnable: dict[Member, float] = {}
        by_mask: dict[frozenset[int], float] = defaultdict(float)
        own_cpu = delay = 0.0
        for member in (each for each in members if each.process in readings):
            new, old = readings[member.process], self.readings.get(member.process)
            delays = old.delays if old else {}
            queued = sum(max(0, total - delays.get(task, 0)) for task, total in new.delays.items())
            ran = new.own_cpu - (old.own_cpu if old else 0)
            runnable[member] = ran + queued
            by_mask[new.mask] += ran + queued
            own_cpu, delay = own_cpu + ran, delay + queued
        # A parent inherits the sums of a child that ends, so short-lived workers are not lost.
        cpu, read, written = (
            sum(each.sums[part] for each in readings.values())
            - sum(each.sums[part] for each in self.readings.values())
            for part in range(3)
        )
        cpu = max(cpu, own_cpu)
        # Pinned processes cannot use the CPUs of an idle rank or of an empty slot.
        if most := max(by_mask.values(), default=0):
            masks = (mask for mask, load in by_mask.items() if load >= most / 10)
            self.in_use = frozenset().union(*masks)
        everyone = sum(busy.get(each, 0) - self.busy.get(each, 0) for each in self.in_use)
        offered = min(self.quota, len(self.in_use)) * seconds
        for name, amount in {
            "cpu_seconds": cpu,
            "delay_seconds": delay,
            "others_cpu_seconds": everyone - cpu,
            "offered_cpu_seconds": offered,
            "offered_core_seconds": min(self.quota, _core_count(self.in_use)) * seconds,
            "disk_wait_seconds": sum(each.on_disk for each in readings.values()) * seconds,
            "read_bytes": read,
            "written_bytes": written,
        }.items():
            self.totals[name] += max(0, amount)
        if own_cpu + delay > offered:
            self._group_runnable(seconds, runnable)

    def _group_runnable(self, seconds: float, runnable: dict[Member, float]) -> None:
        """Record which processes were runnable during an interval with too few CPUs."""
        # A process that is ending has no name any more.
        active = {
            who: load for who, load in runnable.items() if who.program and load > seconds / 10
        }
        sizes = Counter((member.program, member.worker) for member in active)
        groups = self.runnable_groups
        for member, load in active.items():
            key = member.program, member.worker
            if key not in groups and len(groups) >= _MOST_GROUPS:
                del groups[min(groups, key=lambda key: groups[key].runnable_seconds)]
            old = groups.get(key) or RunnableGroup(*key, 0, 0, 0, {})
            groups[key] = RunnableGroup(
                *key,
                processes=max(old.processes, sizes[key]),
                process_seconds=round(old.process_seconds + seconds, 3) or seconds,
                runnable_seconds=round(old.runnable_seconds + load, 3),
                pools=old.pools or (_pools(member.process) if load > 1.3 * seconds else {}),
            )
