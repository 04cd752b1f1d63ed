"""Loading the same batches with and without boost, to compare their bits and their CPU time.

Each pass is a new worker with the same seed, started from the script's own dataset. Boost has been
switched off until now, so its store is empty.
"""

import os
import statistics
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any, NamedTuple

from hpcfit.caching.identity.generators import global_generators, state_bytes
from hpcfit.node_memory.store.entries import DecodedStore
from hpcfit.records import variables
from hpcfit.records.tuning import BatchProfile, BoostOutcome, BoostTrial
from hpcfit.runtime import context
from hpcfit.runtime.hooks.counts import SERVED, read_counts
from hpcfit.runtime.hooks.switch import boost_switch
from hpcfit.runtime.tuning.digests import digest
from hpcfit.runtime.tuning.trials import Bench
from hpcfit.runtime.tuning.worker import cpu_seconds, wrap_batches

# A worker's first batch is not timed, so a pass needs at least one more.
_LEAST_BATCHES, _MOST_BATCHES = 2, 16
_PASSES = 5
# A pipeline may be unrepeatable in only a few samples, so boost is blamed only after this many
# passes without it have agreed.
_AGREEING_PASSES = 4


class _Loaded(NamedTuple):
    digest: str
    cpu: float
    drew_numbers: bool
    stored_bytes: int | None
    """The size of boost's store after this batch, or None once it is full."""


class _Digesting(NamedTuple):
    """A `worker_init_fn` that runs the script's own, and turns every batch into a `_Loaded`."""

    own: Any
    boosted: bool

    def __call__(self, worker_id: int) -> None:
        boost_switch.is_on = self.boosted
        if self.own:
            self.own(worker_id)
        wrap_batches(_load)


def _load(fetch: Callable[[], Any]) -> _Loaded:
    generators = global_generators()
    states, start = state_bytes(generators), cpu_seconds()
    batch = fetch()
    cpu = cpu_seconds() - start
    return _Loaded(digest(batch), cpu, state_bytes(generators) != states, _stored_bytes())


def _node_folder() -> str:
    return os.environ.get(variables.NODE_DIR, "")


def _stored_bytes() -> int | None:
    with suppress(OSError):
        store = DecodedStore(_node_folder(), 0).statistics()
        return None if store.full else store.stored_bytes
    return 0


def _served() -> dict[str, int]:
    counts = read_counts(_node_folder())
    return {key.hook: tally.calls for key, tally in counts.items() if key.event == SERVED}


class BoostBench:
    def __init__(self, bench: Bench, readers: int) -> None:
        """`readers` is the number of ranks whose samples come to share a node's store."""
        self.bench, self.readers = bench, readers
        self.batches = 0
        self.indices: list[Any] | None = None
        self.stored: list[_Loaded] = []
        """The leading batches of the first pass with boost, as far as the store had room."""
        self.hooks: set[str] = set()

    def choose_batches(self, profile: BatchProfile, seconds: float, most_seconds: float) -> bool:
        """Choose batches that take about `seconds`. Return whether all passes fit in the time."""
        wall = max(profile.wall + profile.queued, 1e-6)
        fitting = int((most_seconds / _PASSES - profile.startup) / wall) - 1
        wanted = min(max(int(seconds / wall), 3), fitting, _MOST_BATCHES)
        self.batches = max(_LEAST_BATCHES, min(wanted, self.bench.epoch or wanted))
        recipe = self.bench.recipe
        if recipe.indices is not None:
            # Take the start of an epoch, so that no sample is read twice.
            chosen = list(islice(recipe.sampler or recipe.indices, self.batches))
            # Load the first batch again at the end. If it is random, boost must leave it so.
            self.batches, self.indices = len(chosen), [*chosen, chosen[0]]
        return fitting >= _LEAST_BATCHES

    def _pass(self, *, boosted: bool, otherwise: bool = False) -> list[_Loaded]:
        """Load the batches. With `otherwise`, do it with another seed and in reverse order."""
        indices = self.indices[::-1] if otherwise and self.indices else self.indices
        start = _Digesting(self.bench.recipe.worker_options.get("worker_init_fn"), boosted)
        before = _served()
        loaded = self.bench.seeded_pass(indices, self.batches + 1, start, seed=int(otherwise))
        served = {hook for hook, calls in _served().items() if calls > before.get(hook, 0)}
        if served and not boosted:
            raise RuntimeError(f"the hook {min(served)} could not be switched off")
        self.hooks |= served
        return loaded

    def fill_store(self) -> list[_Loaded]:
        loaded = self._pass(boosted=True)
        has_room = takewhile(lambda each: each.stored_bytes is not None, loaded[: self.batches])
        self.stored = list(has_room)
        return loaded

    def stored_share(self) -> float:
        """Return the share of an epoch's batches whose files would fit in the store."""
        if not self.stored or not (size := self.stored[-1].stored_bytes):
            return 0.0
        epoch = self.bench.epoch or self.batches
        needed = size / len(self.stored) * epoch * self.readers
        return min(1.0, (context.number(variables.CACHE_BYTES) or 0) / needed)

    def imitate_later_epoch(self) -> float:
        """Make the trials read stored batches as often as a later epoch. Return that share."""
        if self.indices is None or not self.bench.epoch:
            return 0.0
        self.bench.indices.repeat(self.indices[: len(self.stored)], share := self.stored_share())
        return share

    def compare(self) -> BoostTrial:
        cold = self._pass(boosted=False)
        first = self.fill_store()
        later = self._pass(boosted=True)
        # The first pass has filled the page cache for all the others, so time this one.
        plain = self._pass(boosted=False)
        outcome = self._outcome([cold, plain], [first, later])
        timed = slice(1, max(2, self.batches))
        plain_cpu, first_cpu = _mean_cpu(plain[timed]), _mean_cpu(first[timed])
        later_cpu, share = _mean_cpu(later[timed]), self.stored_share()
        if first[-1].stored_bytes == 0:
            # Without a store all epochs are alike, but the first pass had the kernels' own checks.
            first_cpu = later_cpu
        else:
            # A batch that does not fit in the store costs what it did in the first epoch.
            hits = slice(1, max(2, len(self.stored)))
            scale = _mean_cpu(later[hits]) / _mean_cpu(plain[hits])
            later_cpu = share * scale * plain_cpu + (1 - share) * first_cpu
        return BoostTrial(
            outcome=outcome,
            batches=self.batches,
            hooks=tuple(sorted(self.hooks)),
            plain_cpu=plain_cpu,
            first_cpu=first_cpu,
            later_cpu=later_cpu,
            stored_share=round(share, 2),
            cacheable=outcome != "unrepeatable" and self._is_cacheable(plain),
        )

    def _outcome(self, plain: list[list[_Loaded]], boosted: list[list[_Loaded]]) -> BoostOutcome:
        expected = _digests(plain[0])
        if all(_digests(each) == expected for each in (*plain, *boosted)):
            return "equal"
        while all(_digests(each) == expected for each in plain):
            if len(plain) == _AGREEING_PASSES:
                return "different"
            plain = [*plain, self._pass(boosted=False)]
        return "unrepeatable"

    def _is_cacheable(self, plain: list[_Loaded]) -> bool:
        """Return whether `hpcfit.cache` could keep whole samples without freezing any draw."""
        if self.indices is None or "hpcfit.caching.api" in sys.modules:
            return False
        if any(each.drew_numbers for each in plain):
            return False
        # A generator of the dataset's own shows only in the samples.
        return _digests(self._pass(boosted=False, otherwise=True))[::-1] == _digests(plain)


def _digests(loaded: list[_Loaded]) -> list[str]:
    return [each.digest for each in loaded]


def _mean_cpu(loaded: list[_Loaded]) -> float:
    return max(1e-6, statistics.fmean(each.cpu for each in loaded))
