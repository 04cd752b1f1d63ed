"""A node's record, and when each of its parts is sampled."""

import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread

from hpcfit.core.cpulist import format_cpus
from hpcfit.core.topology import allowed_cpus
from hpcfit.records.measurements import NODE, DecodeRecord, GpuRecord, HookRecord, NodeRecord
from hpcfit.records.plan import STORING_BOOST_PARTS, JobPlan
from hpcfit.records.timeline import GrowingTimeline, saving_period
from hpcfit.runtime import context
from hpcfit.runtime.boost import decode
from hpcfit.runtime.code.recording import note_first_batch
from hpcfit.runtime.monitor.cpu import CpuSampler
from hpcfit.runtime.monitor.gpus import GpuSampler
from hpcfit.runtime.monitor.hangs.counters import read_progress
from hpcfit.runtime.monitor.hangs.watch import HangWatch
from hpcfit.runtime.monitor.hooks import hook_records
from hpcfit.runtime.monitor.memory import MemorySampler, OomKills
from hpcfit.runtime.monitor.processes import JobProcesses
from hpcfit.runtime.monitor.saving import location, record_path, unix_time

# Each kind of sampling may use this share of the job's cores.
_COST_SHARE = 0.0015
_MOST_PAYING_CORES = 16
# Each may exceed that share by this many CPU seconds in all, so that short jobs get samples too.
_ALLOWANCE = 0.25


class Sampling:
    """Something to sample every `period` seconds, or less often if it proves expensive."""

    def __init__(self, sample: Callable[[float], None], period: float) -> None:
        self.sample, self.period, self.due = sample, period, 0.0
        self.share = _COST_SHARE * min(len(allowed_cpus()), _MOST_PAYING_CORES)
        self.allowance = _ALLOWANCE

    def tick(self, now: float, slowing: float = 1) -> bool:
        if now < self.due:
            return False
        before = time.process_time()
        self.sample(now)
        excess = max(0, time.process_time() - before - self.period * slowing * self.share)
        forgiven = min(excess, self.allowance)
        self.allowance -= forgiven
        self.due = now + self.period * slowing + (excess - forgiven) / self.share
        return True


class NodeWatch:
    def __init__(self, plan: JobPlan, job: JobProcesses, log: Callable[[str], None]) -> None:
        self.job, self.hangs = job, HangWatch(plan, job, log)
        # tune stops a training's workers on purpose, and has a deadline of its own.
        self.hang_sampling = None if plan.tuning else Sampling(self.hangs.tick, 0.9)
        self.store = job.folder if STORING_BOOST_PARTS.intersection(plan.boost) else None
        self.decoded: DecodeRecord | None = None
        self.hooks: tuple[HookRecord, ...] = ()
        self.cpu, self.memory = CpuSampler(self.job), MemorySampler(self.job)
        # Under `hpcfit env`, the training runs in other Slurm steps than its monitor.
        self.oom = OomKills(level="job" if plan.own_script else "step")
        self.gpus = GpuSampler(self.job, plan.gpus_per_node if plan.gpu_vendor != "amd" else 0)
        self.cpu_sampling = Sampling(self.cpu.sample, 1)
        self.memory_sampling = Sampling(self.memory.sample, 2)
        self.gpu_sampling = Sampling(self.gpus.sample, 1)
        self.timeline = GrowingTimeline()
        self.code_check: Thread | None = None
        if not (plan.runs or plan.snapshot or plan.tuning or context.number("SLURM_NODEID")):
            self.code_check = Thread(target=note_first_batch, args=(plan, log), daemon=True)
        self.started = self.save_due = time.perf_counter()

    def tick(self, now: float) -> None:
        # Sample less often over time, as the timeline gets coarser than the samples anyway. GPUs
        # are the exception, since NVML reports only the load of one moment.
        slowing = min(5, max(1, (now - self.started) / 20))
        self._read_node_folder()
        if self.code_check and any(each.events for each in read_progress(self.job.folder).values()):
            self.code_check.start()  # git may be slow, and must not hold up the sampling.
            self.code_check = None
        sampled = self.cpu_sampling.tick(now, slowing)
        self.memory_sampling.tick(now, slowing)
        self.gpu_sampling.tick(now)
        if sampled:
            self._add_point(now)
        # An OOM kill is saved at once: Slurm is about to end the job, and this process with it.
        if self.oom.rose() or now >= self.save_due:
            self.save_due = now + saving_period(now - self.started)
            self._save(now, ended=False)
        if self.hang_sampling:
            self.hang_sampling.tick(now)

    def end(self, now: float) -> None:
        self.oom.rose()
        self._read_node_folder()
        # Once the top processes have exited, their children's CPU time can no longer be read.
        if self.job.alive():
            self.cpu.sample(now)
            self._add_point(now)
        self._save(now, ended=True)
        self.hangs.end(now)

    def _read_node_folder(self) -> None:
        """Read the hook and decode counts.

        This runs at every tick, since the folder is removed as soon as the training ends.
        """
        self.hooks = hook_records(self.job.folder)
        if self.store and (found := decode.statistics(self.store)):
            saved = round(max(0.0, found.cpu_seconds_saved), 2)
            self.decoded = DecodeRecord(
                found.hits,
                found.misses,
                found.stored_bytes,
                saved,
                found.full,
                found.given_back_bytes,
            )

    def _add_point(self, now: float) -> None:
        parts = {**self.cpu.totals, **self.memory.levels(), **self.gpus.levels()}
        self.timeline.add({"time": unix_time(now), **parts})

    def _save(self, now: float, ended: bool) -> None:
        record = NodeRecord(
            *location(),
            cpus=format_cpus(allowed_cpus()),
            saved=round(unix_time(now), 3),
            ended=ended,
            oom_kills=self.oom.count,
            crowd=tuple(self.cpu.runnable_groups.values()),
            dev_shm_bytes=self.memory.shm_size,
            worker_growth=self.memory.growth,
            gpus=tuple(GpuRecord(gpu.device, gpu.memory) for gpu in self.gpus.gpus),
            timeline=self.timeline.finished(),
            worker_bytes=self.memory.worker_bytes,
            process_bytes=self.memory.process_bytes,
            decode=self.decoded,
            hooks=self.hooks,
            lone_work=tuple(self.hangs.lone_work.values()),
        )
        with suppress(OSError):  # The disk may have room again next time.
            NODE.write(record_path("node"), record)
