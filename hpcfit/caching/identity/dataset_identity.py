"""Which dataset this is: a fingerprint of its state, and a few of its samples.

The fingerprint notices small differences, such as one entry of a file list. The samples notice
what the state does not show, such as the contents of the files.
"""

import hashlib
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from hpcfit.caching.identity.bookkeeping import changed_since, measure
from hpcfit.caching.identity.fingerprint import fingerprint, survey
from hpcfit.caching.identity.generators import (
    get_states,
    global_generators,
    set_states,
    state_bytes,
)
from hpcfit.caching.identity.seeded import SeededDataset
from hpcfit.caching.identity.spot_checks import (
    Fields,
    as_in_a_worker,
    differing,
    read_fields,
    read_slots,
    spread,
    within,
)

_SAMPLES = 4
_REDRAWS = 24
_SECONDS = 1.0
_UNREPEATABLE = "differs between two reads with the same seeds, so forks cannot be checked"


class DatasetIdentity(NamedTuple):
    digest: bytes
    seeded: SeededDataset
    samples: dict[int, Fields]
    unrepeatable: frozenset[str]
    """The fields that differ between two reads with the same seeds."""
    draws: bool
    """Whether reading takes random numbers, which need not show in the sample."""
    idle_generators: tuple[Any, ...]
    """The generators that the dataset holds, but was not seen to draw from for each sample."""
    held_states: bytes
    """The states of the dataset's own generators, if it draws from them for each sample."""
    unforkable: str
    """Why only the calling process can fill the cache, if that is known beforehand."""
    counters: set[Hashable]
    """The variables that reading itself changes."""
    may_be_random: bool = True
    with_any_draws: "DatasetIdentity | None" = None
    """The identity before `with_own_draws` was applied, which is what format-1 caches match."""


def identify(seeded: SeededDataset, depends_on: object = None) -> DatasetIdentity:
    dataset, slots = seeded.dataset, spread(seeded.slots, _SAMPLES)
    unread = survey(dataset)
    unread_states = get_states(unread.generators)
    if depends_on is None and unread.generators:
        unread = fingerprint(dataset)

    # Read samples before fingerprinting, since that triggers the dataset's lazy set-up. Its own
    # generators are not reseeded yet, as they may only serve a split or a shuffle.
    samples = read_slots(seeded, slots[:-1])
    before = measure(unread.variables)
    samples |= read_slots(seeded, slots[-1:])
    counters = changed_since(before, unread.variables)
    if depends_on is None:
        state, held, *_ = fingerprint(dataset, counters)
    else:
        state, held = fingerprint(depends_on, every_attribute=True).digest, unread.generators

    held_states = state_bytes(held)
    again, draws = _read_again(seeded, slots)
    draws_from_held = state_bytes(held) != held_states
    if draws_from_held:
        set_states(unread.generators, unread_states)
        if depends_on is None and unread.generators:
            # Use the digest from before reading, since random transforms keep their last draw.
            state = unread.digest
    if draws_from_held or seeded.epochs:
        seeded, held = seeded._replace(generators=held), ()

    unrepeatable: frozenset[str] = frozenset()
    if draws_from_held or not again.items() <= samples.items():
        samples, again = read_slots(seeded, slots), read_slots(seeded, slots)
        unrepeatable = unrepeatable.union(*(differing(samples[at], again[at]) for at in slots))
    repeatable = [
        sorted(item for item in sample.items() if item[0] not in unrepeatable)
        for sample in samples.values()
    ]
    digest = hashlib.sha256(seeded.seeds + state + repr(repeatable).encode()).digest()
    return DatasetIdentity(
        digest=digest,
        seeded=seeded,
        samples=samples,
        unrepeatable=unrepeatable,
        draws=draws or draws_from_held,
        idle_generators=held,
        held_states=held_states if draws_from_held else b"",
        unforkable=f"dataset[i]{min(unrepeatable)} {_UNREPEATABLE}" if unrepeatable else "",
        counters=counters,
    )


def with_own_draws(identity: DatasetIdentity) -> DatasetIdentity:
    """Return the identity for reading the dataset in order, without reseeding its own generators.

    The generators' states join the digest, so datasets that differ only in their seed, as training
    and validation sets may, get different caches.
    """
    return identity._replace(
        digest=hashlib.sha256(identity.digest + identity.held_states).digest(),
        seeded=identity.seeded._replace(generators=()),
        idle_generators=identity.seeded.generators,
        with_any_draws=identity,
        unforkable="each sample depends on what the dataset's own generator gave before",
    )


def redrawn_fields(identity: DatasetIdentity) -> Iterator[set[str]]:
    """Read the known samples with other seeds, and yield the fields that change each time."""
    slots = list(identity.samples)
    for attempt in within(_SECONDS, range(_REDRAWS if identity.draws else 0), least=_SAMPLES):
        slot = slots[attempt % len(slots)]
        redrawn = read_slots(identity.seeded.reseeded(attempt), [slot])
        yield differing(redrawn[slot], identity.samples[slot])


def _read_again(seeded: SeededDataset, slots: list[int]) -> tuple[dict[int, Fields], bool]:
    """Read the slots again. Return their fields, and whether the global generators were used."""
    samples, draws = {}, False
    with as_in_a_worker(seeded):
        for slot in within(_SECONDS, slots):
            seeded.seed(slot)
            before = state_bytes(global_generators())
            samples[slot] = read_fields(seeded, slot)
            draws |= state_bytes(global_generators()) != before
    return samples, draws
