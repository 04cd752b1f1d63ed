"""Recording how long a rank waits for its loaders.

A thread of its own does the saving, so a slow or full disk never holds up a step.
"""

import os
import sys
import threading
from contextlib import suppress
from multiprocessing.util import Finalize
from time import perf_counter

from hpcfit.core.background import start_unlisted_thread
from hpcfit.core.cgroups import usable_cores
from hpcfit.core.cpulist import format_cpus
from hpcfit.core.gpus import device_variables, listed_devices
from hpcfit.core.notes import warn
from hpcfit.core.process_group import process_group
from hpcfit.core.topology import allowed_cpus
from hpcfit.records import variables
from hpcfit.records.measurements import RANK, RankRecord
from hpcfit.records.plan import JobPlan
from hpcfit.records.timeline import saving_period
from hpcfit.runtime import context
from hpcfit.runtime.loaders.base import Loader
from hpcfit.runtime.loaders.workers import workers_source
from hpcfit.runtime.monitor import progress
from hpcfit.runtime.monitor.phases import PhaseClock
from hpcfit.runtime.monitor.saving import location, record_path, unix_time
from hpcfit.runtime.monitor.steps import LoaderLog

_MOST_LOADERS = 8
# How long an ending process waits for a disk that does not answer.
_LAST_SAVE_SECONDS = 2.0


class Recorder:
    """One process's record."""

    def __init__(self, plan: JobPlan, clock: PhaseClock) -> None:
        self.plan, self.clock = plan, clock
        self.loaders: list[LoaderLog] = []
        self.error = ""
        self.name = ""
        self.gpu: int | None = None
        self.cpus, self.cores = allowed_cpus(), usable_cores()
        self.rank = context.rank()
        self.ending, self.ended = threading.Event(), threading.Event()
        start_unlisted_thread(self._keep_saving)
        # Unlike atexit, this also runs in ranks that multiprocessing has forked.
        Finalize(None, self._end, exitpriority=100)

    def log_for(self, loader: Loader, in_use: list[LoaderLog]) -> LoaderLog:
        """Return a log for the loader. A loader that is recreated every epoch continues one log."""
        for log in self.loaders:
            if log.traits == loader.traits and log not in in_use:
                return log
        if len(self.loaders) >= _MOST_LOADERS:
            self.loaders.remove(min(self.loaders, key=lambda log: log.totals.seconds))
        self.loaders.append(LoaderLog(loader.traits, workers_source(loader, self.plan)))
        return self.loaders[-1]

    def find_place(self) -> None:
        if (cpus := allowed_cpus()) != self.cpus:
            self.cpus, self.cores = cpus, usable_cores()
        if group := process_group():
            self.rank = group.get_rank()  # Ranks that a program started itself may have no RANK.
        progress.announce(self.rank)

    def _device(self) -> str | None:
        """Return the GPU that holds the rank's tensors, or the planned GPU until it has any."""
        cuda = sys.modules.get("torch.cuda")
        if self.gpu is None and cuda and cuda.is_initialized():
            held = [cuda.memory_reserved(index) for index in range(cuda.device_count())]
            self.gpu = held.index(max(held)) if any(held) else None
        index = self.gpu
        if index is None:
            if not self.plan.gpus_per_node:
                return None
            pinned = os.environ.get(variables.PINNED, "0").partition(":")[0]
            index = int(pinned) % self.plan.gpus_per_node
        names = device_variables(self.plan.gpu_vendor, os.environ)
        devices = listed_devices(os.environ[names[-1]]) if names else []
        return devices[index] if index < len(devices) else str(index)

    def _keep_saving(self) -> None:
        started, warned, ended = perf_counter(), False, False
        while not ended:
            progress.expect_to_run_within(period := saving_period(perf_counter() - started))
            ended = self.ending.wait(period)
            try:
                self._save()
            except Exception as error:
                if not warned and self.rank == 0:
                    warn(f"cannot record for `hpcfit report`; the training goes on: {error}")
                warned = True
        self.ended.set()

    def _save(self) -> None:
        now, run = perf_counter(), context.run_index()
        self.name = self.name or (f"rank-{self.rank}" if run is None else f"run-{run}")
        record = RankRecord(
            *location(),
            cpus=format_cpus(self.cpus),
            saved=round(unix_time(now), 3),
            rank=self.rank,
            run=run,
            cores=self.cores,
            gpu=self._device(),
            error=self.error,
            loaders=tuple(log.record(now) for log in list(self.loaders)),
            phases=self.clock.record(now),
        )
        RANK.write(record_path(self.name), record)

    def note_error(self, error: BaseException) -> None:
        """Record the end of an error's text, and of its cause's.

        torch reports a worker's signal as the cause, and a worker's exception after a long
        traceback.
        """
        with suppress(Exception):
            chain = filter(None, (error.__cause__ or error.__context__, error))
            self.error = "\n".join(f"{type(each).__name__}: {str(each)[-1000:]}" for each in chain)

    def _end(self) -> None:
        if error := getattr(sys, "last_value", None):
            self.note_error(error)
        self.ending.set()
        self.ended.wait(_LAST_SAVE_SECONDS)
