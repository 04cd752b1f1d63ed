"""How hooks reach a rank's clock, without loading it in a process that reads no loader."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from hpcfit.runtime.monitor.phases import PhaseClock

Span = Literal["validation", "checkpoint"]

phase_clock: "PhaseClock | None" = None
"""This process's clock, once it has started to read a loader."""


@contextmanager
def spent_on(part: Span) -> Iterator[None]:
    """Book the time of a call that holds up the training. Work in the background does not."""
    clock = phase_clock
    if clock is None or clock.span or clock.waiting or clock.thread != threading.get_ident():
        yield
        return
    clock.span = part, (began := perf_counter())
    try:
        yield
    finally:
        clock.end_span(part, began)
