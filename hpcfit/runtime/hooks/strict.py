"""Deciding whether a hook that meets an error raises it, or turns itself off."""

import os

from hpcfit.core.errors import raise_if_from_signal_handler
from hpcfit.records import variables


def raise_if_strict(error: Exception) -> None:
    """Raise a signal handler's error, and in strict mode any error."""
    raise_if_from_signal_handler(error)
    if os.environ.get(variables.STRICT, "0") not in ("", "0"):
        raise error
