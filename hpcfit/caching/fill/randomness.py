"""Refuses a random dataset unless `epochs` is given, since a cache would freeze its draws."""

import random
import sys
import time
from typing import Any

from hpcfit.caching.identity.generators import generators_kept, state_bytes
from hpcfit.caching.identity.seeded import SeededDataset
from hpcfit.caching.identity.spot_checks import fields
from hpcfit.core.errors import InputError

_REDRAWS = 8
# Rereading samples may take `_SECONDS` in all, plus `_SHARE` of the fill's elapsed time.
_SECONDS, _SHARE = 1.0, 0.05


def frozen_error(key: str, dataset: Any, what: str = "the dataset is random") -> InputError:
    fix = "move its random steps to transform="
    transform = getattr(dataset, "transform", None)
    if transform is not None and not hasattr(transform, "_fingerprint_as"):
        fix = "pass before_transform=True to apply its .transform on every read"
    return InputError(
        f"cache {key!r}: {what}, and every epoch would see the same samples",
        f"{fix}, store several draws with epochs=, or pass epochs=1 if one is meant",
    )


class RandomnessCheck:
    """Computes a fill's samples, and rereads with other seeds any that used random numbers."""

    def __init__(self, key: str, seeded: SeededDataset, held: tuple[Any, ...]) -> None:
        self._key, self._seeded, self._held = key, seeded, held
        self._started, self._spent = time.monotonic(), 0.0

    def compute(self, slot: int) -> Any:
        seeded, held_states = self._seeded, self._held and state_bytes(self._held)
        sample = seeded.compute(slot)
        following = _next_numbers()
        seeded.seed(slot)
        if following != _next_numbers() or (self._held and held_states != state_bytes(self._held)):
            self._read_again(slot, sample)
        return sample

    def _read_again(self, slot: int, sample: Any) -> None:
        seeded, began = self._seeded, time.monotonic()
        if self._spent > _SECONDS + _SHARE * (began - self._started):
            return
        expected = fields(sample)
        with generators_kept(self._held):
            for attempt in range(_REDRAWS):
                if fields(seeded.reseeded(attempt).compute(slot)) != expected:
                    raise frozen_error(self._key, seeded.dataset, f"dataset[{slot}] is random")
        self._spent += time.monotonic() - began


def _next_numbers() -> tuple[object, ...]:
    """Draw from each global generator, which is far quicker than reading its state."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    from_torch = torch and torch.rand((), dtype=torch.float64, device="cpu").item()
    return random.random(), numpy and numpy.random.random(), from_torch
