"""Remarks for the user that are not errors."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple


class Note(NamedTuple):
    """A remark with a stable code that programs can match."""

    code: str
    level: Literal["info", "warning"]
    message: str


warning_keepers: list[Callable[[str], None]] = []
"""Callbacks that are called with every warning. They must not raise."""


def say(message: str) -> None:
    """Write a line to stderr in one piece, so that ranks do not interleave; never raises."""
    with suppress(OSError):
        os.write(2, f"hpcfit: {message}\n".encode(errors="replace"))


def warn(message: str) -> None:
    say(f"warning: {message}")
    for keep in warning_keepers:
        keep(message)
