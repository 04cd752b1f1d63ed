"""Decoding each file once per node.

The hooks sit in the libraries that read files, below any transform, so augmentation stays random.
"""

import os
from typing import NamedTuple

from hpcfit.core.units import format_size
from hpcfit.records import variables
from hpcfit.runtime import context
from hpcfit.runtime.hooks.log import say_once


class DecodeStatistics(NamedTuple):
    """What the readers of all processes on a node have done, and what their store holds."""

    hits: int
    misses: int
    """Reads that were decoded, whether or not the result was stored."""
    cpu_seconds_saved: float
    """The time that the hits would have taken to decode, less that of fetching and storing."""
    entries: int
    stored_bytes: int
    full: bool
    given_back_bytes: int


def announce() -> None:
    if not os.environ.get(variables.NODE_DIR):
        state = "off, since the job has no folder in this node's /dev/shm"
    elif budget := context.number(variables.CACHE_BYTES):
        state = f"keeping decoded files in RAM, up to {format_size(budget)} a node"
    else:
        state = "off, since the plan leaves it no memory; see cache_size"
    say_once(f"boost decode: {state}")


def statistics(folder: str) -> DecodeStatistics | None:
    """Return the node's decode statistics, or None if no hooked reader has read anything."""
    from hpcfit.node_memory.store.entries import DecodedStore
    from hpcfit.runtime.hooks.counts import PASSED_ON, SERVED, read_counts

    counts = read_counts(folder).items()
    reads = {key: tally for key, tally in counts if key.hook.endswith((".decode", ".preprocess"))}
    hits = sum(tally.calls for key, tally in reads.items() if key.event == SERVED)
    misses = sum(tally.calls for key, tally in reads.items() if key.event == PASSED_ON)
    saved = sum(tally.nanoseconds for tally in reads.values()) / 1e9
    try:
        stored = DecodedStore(folder, 0).statistics()
    except OSError:
        return None
    return DecodeStatistics(hits, misses, saved, *stored) if hits or misses else None
