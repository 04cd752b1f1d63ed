"""Surviving the SIGTERM with which Slurm begins a preempted job's grace time.

The task's shell asks Slurm what each SIGTERM means, and turns a preemption notice into the usual
time-limit warning. If Slurm signals every process of a task, the other processes have to wait for
the shell's answer.
"""

import os
import signal
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from hpcfit.core.files import read_text
from hpcfit.records import variables
from hpcfit.records.folder import PREEMPTED_SUFFIX, TERM_MARKS
from hpcfit.runtime import context

# How long to wait for the shell to show that it got the signal too, and for Slurm to answer it.
_SECONDS_TO_ASK, _SECONDS_TO_ANSWER = 1, 12
# Apptainer and `uv run` forward their own copy of the signal, so it can arrive again.
_SECONDS_OF_ECHOES = 3


def _marked(*marks: str) -> bool:
    folder = os.environ.get(variables.NODE_DIR)
    return any(folder and os.path.exists(f"{folder}/{TERM_MARKS[mark]}") for mark in marks)


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


class GraceNotice:
    """Recognises the SIGTERM that begins the grace time.

    Slurm sends it once, to the processes that exist at that time.
    """

    def __init__(self) -> None:
        self.expect()

    def expect(self) -> None:
        self.possible = variables.ALL_SIGNALLED in os.environ and not _marked("grace")
        self.echoes_until = 0.0

    def just_came(self) -> bool:
        """Return whether the SIGTERM that just arrived was the preemption notice."""
        if self.possible and _within(_SECONDS_TO_ASK, lambda: _marked("asked")):
            _within(_SECONDS_TO_ANSWER, lambda: _marked("grace", "final"))
            self.possible, self.echoes_until = False, time.monotonic() + _SECONDS_OF_ECHOES
        # Once the training has asked for its requeue, a SIGTERM is meant to end it.
        saved = context.requeue_asked()
        early = time.monotonic() < self.echoes_until and not saved
        return early and _marked("grace") and not _marked("final")


def seconds_of_grace() -> float | None:
    """Return the seconds of grace time left, or None if there is no known preemption deadline."""
    end = read_text(os.environ.get(variables.STOP_FILE, "") + PREEMPTED_SUFFIX)
    return max(0, int(end) - time.time()) if end.isdecimal() else None


class Shield:
    """The real SIGTERM handler.

    It ignores the preemption notice, and passes any other SIGTERM to the training's handler.
    """

    def __init__(self, set_handler: Callable[[int, Any], Any]) -> None:
        self.notice, self._set_handler = GraceNotice(), set_handler
        self.handler: Any = signal.getsignal(signal.SIGTERM)
        self.set(self.handler)
        os.register_at_fork(after_in_child=self.notice.expect)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.notice.just_came():
            return
        if callable(self.handler):
            self.handler(number, frame)
        else:
            self._set_handler(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

    def set(self, handler: Any) -> Any:
        covered = handler == signal.SIG_DFL or callable(handler)
        self._set_handler(signal.SIGTERM, self if covered else handler)
        previous, self.handler = self.handler, handler
        return previous
