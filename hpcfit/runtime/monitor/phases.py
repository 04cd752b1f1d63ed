"""Dividing a rank's time into computing, waiting for data, validation and checkpoints.

Time is booked in stretches: the batches that one loader gives in a row. Only at its end is it
certain whether a stretch was training or validation. This runs in the training loop.
"""

import threading
from collections import deque
from time import perf_counter
from typing import TYPE_CHECKING

from hpcfit.records.measurements import PhaseRecord
from hpcfit.records.timeline import GrowingTimeline
from hpcfit.runtime import context
from hpcfit.runtime.loaders.learning import gradients_enabled
from hpcfit.runtime.monitor import progress, startup
from hpcfit.runtime.monitor.progress import EVENTS, STEPS
from hpcfit.runtime.monitor.saving import unix_time
from hpcfit.runtime.monitor.spans import Span

if TYPE_CHECKING:
    from hpcfit.runtime.monitor.steps import LoaderLog

_PARTS = ("compute", "data_wait", "validation", "checkpoint")
# Loaders that are read together, as in zip(first, second), take turns after this many batches.
_IN_TURN = 2
# The first optimizer step ends the start, unless this many batches have led up to it.
_MOST_ACCUMULATED = 64


class _Stretch:
    __slots__ = ("batches", "ended", "gradients", "learned", "log", "wait", "work", "worked_on")

    def __init__(self, log: "LoaderLog | None") -> None:
        self.log, self.gradients = log, gradients_enabled()
        self.wait = self.work = 0.0
        self.batches = self.worked_on = 0
        self.learned = self.ended = False


class PhaseClock:
    def __init__(self) -> None:
        self.stretch = _Stretch(None)
        self.thread = threading.get_ident()
        self.waiting = self.has_updated = self.has_trained = self.counts_steps = False
        self.span: tuple[Span, float] | None = None
        self.checkpoints, self.saved_at = 0, 0.0
        self.peer_waits: deque[float] = deque(maxlen=64)
        """How long some recent steps waited for the other ranks' gradients."""
        self.staging = startup.staging_seconds()
        self._begin(perf_counter())

    def _begin(self, now: float) -> None:
        """End the start here. What was booked before, such as a sanity check, is part of it."""
        self.began = self.booked_until = self.updated_at = self.span_ended = now
        self.totals = dict.fromkeys(_PARTS, 0.0)
        self.stretch.wait = self.stretch.work = self.stretch.worked_on = 0
        self.imports = startup.import_seconds()
        timeline = GrowingTimeline()
        timeline.add({"time": unix_time(now), **self.totals})
        self.timeline = timeline

    def epoch_started(self, log: "LoaderLog", seconds: float) -> None:
        now = perf_counter()
        seconds = min(seconds, now - self.booked_until)
        self._switch(log, now - seconds)
        self.stretch.wait, self.booked_until = seconds, now

    def asked(self, log: "LoaderLog", now: float) -> None:
        stretch = self.stretch
        if stretch.log is log and not stretch.ended:
            stretch.work += now - self.booked_until
            stretch.worked_on += stretch.batches > 0
        else:
            self._switch(log, now)
        self.booked_until, self.waiting = now, True

    def received(self, wait: float) -> None:
        stretch, numbers = self.stretch, progress.own.numbers
        stretch.wait += wait
        stretch.batches += 1
        self.booked_until += wait
        self.waiting = False
        numbers[EVENTS] += 1
        numbers[STEPS] += self.counts_steps

    def epoch_ended(self) -> None:
        now = perf_counter()
        self.stretch.wait += now - self.booked_until if self.waiting else 0
        self.stretch.ended, self.booked_until, self.waiting = True, now, False

    def updated(self) -> None:
        """Note an optimizer step."""
        stretch, self.updated_at = self.stretch, perf_counter()
        progress.own.numbers[EVENTS] += 1
        if not stretch.learned and stretch.log:
            stretch.learned = stretch.log.learns = self.has_trained = self.counts_steps = True
            self.thread = threading.get_ident()
            if not self.has_updated and stretch.batches <= _MOST_ACCUMULATED:
                self._begin(self.updated_at)
            self.has_updated, startup.import_clock.running = True, False

    def _switch(self, log: "LoaderLog", now: float) -> None:
        self._book(self.totals, self._last_work(now, over=True))
        self.stretch = stretch = _Stretch(log)
        self.has_trained |= stretch.gradients
        self.counts_steps = stretch.gradients and (log.learns or not self.has_updated)

    def _is_training(self) -> bool:
        stretch = self.stretch
        if stretch.learned or not self.has_trained:
            return True
        # Transformers reads its validation data with gradients on, so they alone do not decide.
        learns = not self.has_updated or bool(stretch.log and stretch.log.learns)
        return stretch.gradients and (learns or stretch.batches <= _IN_TURN)

    def _last_work(self, now: float, *, over: bool) -> float:
        """Return the seconds spent on the stretch's last batch, whose end no event shows.

        It is taken to need as long as the others. The rest of the pause belongs to no step.
        """
        stretch, pause = self.stretch, max(0, now - self.booked_until)
        if over and stretch.worked_on < _IN_TURN and not stretch.ended:
            return pause
        usual = stretch.work / max(1, stretch.worked_on)
        # A loader that is read ahead runs out before its last step, which the optimizer then shows.
        usual *= not (stretch.ended and self._is_training())
        return min(pause, max(usual, self.updated_at - self.booked_until))

    def _book(self, totals: dict[str, float], last_work: float, last_wait: float = 0) -> None:
        training = self._is_training()
        totals["data_wait" if training else "validation"] += self.stretch.wait + last_wait
        totals["compute" if training else "validation"] += self.stretch.work + last_work

    def end_span(self, part: Span, began: float) -> None:
        now = perf_counter()
        seconds = max(0, now - max(began, self.booked_until))
        self.span, self.span_ended = None, now
        self.totals[part] += seconds
        # Take the span out of the step that it has interrupted.
        self.booked_until += seconds
        self.updated_at += seconds
        progress.own.numbers[EVENTS] += 1
        if part == "checkpoint":
            self.checkpoints, self.saved_at = self.checkpoints + 1, now

    def record(self, now: float) -> PhaseRecord:
        """Return the record so far. This is called outside the training's thread."""
        totals, span, booked = dict(self.totals), self.span, self.booked_until
        if self.waiting:
            self._book(totals, 0, max(0, now - booked))
            until = now
        else:
            self._book(totals, work := self._last_work(span[1] if span else now, over=False))
            until = now if span else max(booked + work, self.span_ended)
        if span:
            totals[span[0]] += max(0, now - max(span[1], booked))
        timeline, waits = self.timeline, sorted(self.peer_waits)
        if unix_time(until) > timeline.points[-1]["time"]:
            timeline.add({"time": unix_time(until), **{k: max(0, v) for k, v in totals.items()}})
        return PhaseRecord(
            python_started=round(context.PYTHON_STARTED, 3),
            staging_seconds=round(self.staging, 3),
            import_seconds=round(self.imports, 3),
            timeline=timeline.finished(),
            checkpoints=self.checkpoints,
            last_checkpoint=round(unix_time(self.saved_at), 3) if self.saved_at else None,
            peer_wait_seconds=round(waits[len(waits) // 2], 5) if len(waits) > 2 else None,
        )
