"""Strict mode, in which a hook that fails raises instead of turning itself off."""

import os

from hpcfit.records import variables


def raise_if_strict(error: Exception) -> None:
    if os.environ.get(variables.STRICT, "0") not in ("", "0"):
        raise error
