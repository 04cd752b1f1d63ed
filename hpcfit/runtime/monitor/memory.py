"""The job's memory, its workers' growth, and OOM kills."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

import psutil

from hpcfit.core import proc
from hpcfit.core.cgroups import cgroup_folders
from hpcfit.core.files import read_text
from hpcfit.records.measurements import Growth
from hpcfit.runtime.monitor.processes import JobProcesses

# A new worker's imports and first batches do not count as growth.
_SETTLING_SECONDS = 2
# A single jump does not count either, since a leak sets new highs again and again.
_RISE, _LEAST_RISES = 1.02, 3


class History(NamedTuple):
    since: float
    first: int
    highest: int
    rises: int


class MemorySampler:
    def __init__(self, job: JobProcesses) -> None:
        self.job = job
        self.latest = {"peak_memory_bytes": 0, "peak_shared_bytes": 0, "peak_trainer_bytes": 0}
        self.unreported: dict[str, int] = {}
        self.met: dict[psutil.Process, float] = {}
        self.workers: dict[psutil.Process, History] = {}
        self.growth: Growth | None = None
        self.shm_size = self.worker_bytes = self.process_bytes = 0

    def sample(self, now: float) -> None:
        memory = shared = trainer = 0
        met, workers = {}, {}
        for process, _, worker in self.job.members.values():
            sizes = proc.process_memory(process.pid)
            memory += sizes.get("Pss", 0)
            shared += sizes.get("Pss_Shmem", 0)
            met[process] = self.met.get(process, now)
            # Pages copied on write show here, and not in the resident size.
            private = sizes.get("Pss_Anon", sizes.get("Private_Dirty", 0))
            if worker:
                self.worker_bytes = max(self.worker_bytes, private)
            else:
                trainer = max(trainer, sizes.get("Anonymous", private))
            if worker and sizes and now - met[process] >= _SETTLING_SECONDS:
                workers[process] = self._follow(self.workers.get(process), private, now)
        self.met, self.workers = met, workers
        self.process_bytes = max(self.process_bytes, trainer)
        self.latest = dict(zip(self.latest, (memory, shared, trainer), strict=True))
        self.unreported = self._peaks()

    def _follow(self, history: History | None, size: int, now: float) -> History:
        history = history or History(now, size, size, 0)
        if size > history.highest * _RISE:
            history = history._replace(highest=size, rises=history.rises + 1)
            record = self.growth.to_bytes - self.growth.from_bytes if self.growth else 0
            if history.rises >= _LEAST_RISES and size - history.first > record:
                self.growth = Growth(history.first, size, round(now - history.since))
        return history

    def _peaks(self) -> dict[str, int]:
        return {name: max(size, self.unreported.get(name, 0)) for name, size in self.latest.items()}

    def levels(self) -> dict[str, int]:
        """Return the peaks since the last call.

        The figure for /dev/shm includes staged data, and may include files of other jobs.
        """
        peaks, self.unreported, used = self._peaks(), {}, 0
        with suppress(OSError):
            shm = psutil.disk_usage("/dev/shm")
            self.shm_size, used = shm.total, shm.used
        return {**peaks, "peak_dev_shm_bytes": used}


class OomKills:
    """Counts OOM kills in the cgroup of a Slurm step or job.

    Other cgroups are ignored, since they may include other jobs.
    """

    def __init__(self, root: str = "", level: str = "step") -> None:
        groups = cgroup_folders("memory", root)
        # The job's group is the one above its steps'. From Slurm 26.05 on, it is not named `job_`.
        steps = [each for each in groups if "/step_" in each[len(root) :]]
        jobs = [os.path.dirname(each) for each in steps]
        folders = steps if level == "step" else [*steps, *jobs]
        names = ("memory.events", "memory.oom_control")
        paths = (f"{folder}/{name}" for folder in folders for name in names)
        self.files = list(filter(os.path.exists, paths))
        self.earlier, self.count = self._read(), 0

    def _read(self) -> int:
        text = "\n".join(map(read_text, self.files))
        return max(map(int, re.findall(r"^oom_kill (\d+)", text, re.MULTILINE)), default=0)

    def rose(self) -> bool:
        before, self.count = self.count, max(self.count, self._read() - self.earlier)
        return self.count > before
