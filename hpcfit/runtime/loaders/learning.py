"""Noticing that a step updates the model, which tells a training loop from a validation."""

import sys
import threading
from collections.abc import Callable
from typing import Any


class _Counts:
    updates = 0
    """Optimizer steps and, where they are watched, backward calls."""
    thread: int | None = None
    """The thread that made the latest update."""
    optimizers = 0


counts = _Counts()
# Each of these is called with the optimizer, at every step that it takes.
before_optimizer_step: list[Callable[[Any], None]] = []
after_optimizer_step: list[Callable[[Any], None]] = []


def gradients_enabled() -> bool:
    torch = sys.modules.get("torch")
    return torch is None or bool(torch.is_grad_enabled())


def count_update(optimizer: Any) -> None:
    counts.updates, counts.thread = counts.updates + 1, threading.get_ident()
