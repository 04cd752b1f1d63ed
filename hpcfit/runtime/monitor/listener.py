"""Passing a rank's loader events on to its record, which is only loaded once a loader is read."""

import os
import weakref
from typing import TYPE_CHECKING

from hpcfit.core.steps import Step
from hpcfit.records.plan import JobPlan
from hpcfit.runtime.loaders.base import BatchStream, Loader
from hpcfit.runtime.loaders.events import Listener
from hpcfit.runtime.loaders.learning import after_optimizer_step
from hpcfit.runtime.monitor import spans

if TYPE_CHECKING:
    from hpcfit.runtime.monitor.recorder import Recorder
    from hpcfit.runtime.monitor.steps import LoaderLog


class Recording(Listener):
    purpose = "recording for `hpcfit report`"

    def __init__(self, plan: JobPlan) -> None:
        self.plan = plan
        self.recorder: Recorder | None = None
        self.logs: weakref.WeakKeyDictionary[Loader, LoaderLog] = weakref.WeakKeyDictionary()
        os.register_at_fork(after_in_child=self._start_afresh)
        after_optimizer_step.append(self._optimizer_stepped)

    def _start_afresh(self) -> None:
        self.recorder, self.logs = None, weakref.WeakKeyDictionary()
        spans.phase_clock = None

    def _optimizer_stepped(self, optimizer: object) -> None:
        if spans.phase_clock:
            spans.phase_clock.updated()

    def epoch_started(self, stream: BatchStream, seconds: float) -> None:
        if self.recorder is None:
            from hpcfit.runtime.monitor.phases import PhaseClock
            from hpcfit.runtime.monitor.recorder import Recorder

            spans.phase_clock = PhaseClock()
            self.recorder = Recorder(self.plan, spans.phase_clock)
        self.recorder.find_place()
        loader, log = stream.loader, self.logs.get(stream.loader)
        if log is None or (log.traits != loader.traits and log.source != "boost"):
            log = self.logs[loader] = self.recorder.log_for(loader, list(self.logs.values()))
        log.batch_size = loader.batch_size
        log.add_restart(seconds)
        self.recorder.clock.epoch_started(log, seconds)

    def step_ended(self, loader: Loader, step: Step) -> None:
        if log := self.logs.get(loader):
            log.add_step(step, loader.traits.workers)

    def batch_asked(self, stream: BatchStream) -> None:
        if self.recorder and (log := self.logs.get(stream.loader)):
            self.recorder.clock.asked(log, log.asked(stream))

    def batch_received(self, stream: BatchStream, wait: float) -> None:
        if self.recorder and (log := self.logs.get(stream.loader)):
            self.recorder.clock.received(wait)
            log.received(wait)
            if not stream.batches:
                log.add_restart(wait)

    def epoch_ended(self, stream: BatchStream, seconds: float) -> None:
        if self.recorder and (log := self.logs.get(stream.loader)):
            self.recorder.clock.epoch_ended()
            log.add_restart(seconds)

    def batch_failed(self, stream: BatchStream, error: BaseException) -> None:
        self.epoch_ended(stream, 0.0)
        if self.recorder and isinstance(error, Exception):
            self.recorder.note_error(error)
