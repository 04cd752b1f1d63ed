"""Finds the counters, logs and memos that a dataset updates as it is read.

They depend on what a process has read so far, so they are left out of the fingerprint.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Any

Variables = dict[Hashable, Callable[[], list[Any]]]
"""For each attribute, global and closure variable, a way to read its present values."""
Sizes = dict[Hashable, list[Any]]

# defaultdict is left out, since one that holds labels also grows when a missing key is read.
_GROWING = (dict, OrderedDict, list, set, deque)


def measure(variables: Variables) -> Sizes:
    """Return the value of each variable that is a number, and the size of each container."""
    return {key: list(map(_size, read())) for key, read in variables.items()}


def changed_since(before: Sizes, variables: Variables) -> set[Hashable]:
    return {
        key
        for key, sizes in measure(variables).items()
        for old, new in zip(before[key], sizes, strict=True)
        # Unlike `!=`, this is false for NaN.
        if old is not None and new is not None and abs(new - old) > 0
    }


def _size(value: Any) -> Any:
    if type(value) in (int, float):
        return value
    # Ignore an empty container: if it fills up, it may be a file list built on first use.
    return (len(value) or None) if type(value) in _GROWING else None
