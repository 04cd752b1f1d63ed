"""Computing a few samples in the calling process, to compare with others."""

import hashlib
import json
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from hpcfit.caching.codec.encoding import encode
from hpcfit.caching.identity.generators import generators_kept
from hpcfit.caching.identity.seeded import SeededDataset

Fields = dict[str, bytes]
"""A digest for each part of a sample, by a path such as `[0]['image']`."""

_GOLDEN_RATIO = 0.6180339887


def spread(slots: int, number: int) -> list[int]:
    """Pick the first slot, the last, and others at uneven gaps.

    Even gaps could line up with the stride of a dataset's folds or shards.
    """
    if slots <= 2:
        return list(range(slots))
    picks = [
        0,
        slots - 1,
        *(int(step * _GOLDEN_RATIO % 1 * slots) for step in range(1, 4 * number)),
    ]
    return list(dict.fromkeys(picks))[:number]


def fields(sample: Any, path: str = "") -> Fields:
    kind = type(sample)
    if kind is dict or (kind in (tuple, list) and len(sample) <= 16):
        found = {path: kind.__name__.encode()}
        for name, member in sample.items() if kind is dict else enumerate(sample):
            found |= fields(member, f"{path}[{name!r}]")
        return found
    skeleton, payload = encode(sample, 0)
    digest = hashlib.sha256(json.dumps(skeleton).encode())
    digest.update(payload)
    return {path: digest.digest()}


def differing(one: Fields, other: Fields) -> set[str]:
    return {path for path, _ in one.items() ^ other.items()}


@contextmanager
def as_in_a_worker(seeded: SeededDataset) -> Iterator[None]:
    """Run the block with one torch thread, and restore the training's generators afterwards.

    A worker also has one thread, and torch's sums depend on the number of threads.
    """
    torch = sys.modules.get("torch")
    threads = torch.get_num_threads() if torch else 1
    with generators_kept(seeded.generators):
        if torch and threads > 1:
            torch.set_num_threads(1)
        try:
            yield
        finally:
            if torch and threads > 1:
                torch.set_num_threads(threads)


def read_fields(seeded: SeededDataset, slot: int) -> Fields:
    sample = seeded.compute(slot)
    # If this fails, its error names the part that cannot be stored.
    encode(sample, slot % seeded.length)
    return fields(sample)


def read_slots(seeded: SeededDataset, slots: Iterable[int]) -> dict[int, Fields]:
    with as_in_a_worker(seeded):
        return {slot: read_fields(seeded, slot) for slot in slots}


def within(seconds: float, numbers: Iterable[int], least: int = 1) -> Iterator[int]:
    """Yield `least` of the numbers, and more of them while the time lasts."""
    deadline = time.monotonic() + seconds
    for done, number in enumerate(numbers):
        if done >= least and time.monotonic() > deadline:
            return
        yield number
