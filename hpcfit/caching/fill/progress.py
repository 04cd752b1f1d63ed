"""A fill's progress bar: redrawn on a terminal, and a line now and then in a log."""

import os
import time
from contextlib import suppress

from hpcfit.core.notes import say
from hpcfit.core.units import format_size, format_time

_WIDTH = 20


class ProgressBar:
    def __init__(self, label: str, done: int, total: int) -> None:
        self._label, self._first, self._total = label, done, total
        self._terminal = os.isatty(2)
        self._start = time.monotonic()
        self._due = 0.2 if self._terminal else 2.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def show(self, computed: int, size: int) -> None:
        """Show the progress if it is due. `computed` counts the samples of this fill only."""
        if (seconds := self.seconds) < self._due:
            return
        self._due = seconds + (0.2 if self._terminal else min(seconds, 60))
        done = self._first + computed
        bar = ("#" * (_WIDTH * done // self._total)).ljust(_WIDTH, "-")
        text = f"{self._label} [{bar}] {done:,}/{self._total:,}, {format_size(size)}"
        if computed:
            text += f", {format_time(round(seconds * (self._total - done) / computed) or 1)} left"
        if self._terminal:
            self._redraw(f"hpcfit: {text}")
        else:
            say(text)

    def clear(self) -> None:
        if self._terminal:
            self._redraw("")

    def _redraw(self, text: str) -> None:
        with suppress(OSError):
            columns = os.get_terminal_size(2).columns or 80
            os.write(2, f"\r{text[: columns - 1]}\x1b[K".encode(errors="replace"))
