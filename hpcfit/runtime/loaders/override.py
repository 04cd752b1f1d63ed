"""Giving a loader another number of workers than its script did, as far as that is safe."""

import weakref
from typing import Literal

from hpcfit.core.words import count
from hpcfit.node_memory.budget import free_memory, free_shm
from hpcfit.records.plan import JobPlan
from hpcfit.runtime.hooks.log import say_once
from hpcfit.runtime.loaders.base import Loader, NoMoreWorkers, WorkerCost
from hpcfit.runtime.loaders.events import Listener

# The rest of the free memory is left for batches larger than the trial's, and for other loaders.
_SHARE_OF_FREE = 2 / 3
# The training holds a batch while it takes the next.
_HELD_BATCHES = 2


def workers_that_fit(cost: WorkerCost, memory: int, shm: int) -> tuple[int, str]:
    """Return how many workers these free bytes hold, and the name of what limits them."""
    in_memory = cost.shared_bytes + cost.piped_bytes + cost.pinned_bytes
    by_memory = (memory - _HELD_BATCHES * in_memory) // max(
        1, cost.private_bytes + cost.batches_ahead * in_memory
    )
    by_shm = (shm - _HELD_BATCHES * cost.shared_bytes) // max(
        1, cost.batches_ahead * cost.shared_bytes
    )
    return min((by_memory, "memory"), (by_shm, "/dev/shm"))


def _free_for_one_process(plan: JobPlan) -> tuple[int, int]:
    share = _SHARE_OF_FREE / plan.processes_per_node
    return int(share * free_memory()), int(share * free_shm())


class WorkersOverride(Listener):
    """Gives loaders the planned number of workers.

    It only sets `num_workers` before an epoch, so the epoch is exactly what PyTorch gives with that
    number.
    """

    purpose = "--override-workers"
    log_prefix = ""
    source: Literal["override", "boost"] = "override"

    def __init__(self, plan: JobPlan) -> None:
        # Never 0: the script's worker_init_fn and prefetch_factor need workers.
        self.plan, self.planned = plan, max(1, plan.workers)
        self.limits: weakref.WeakKeyDictionary[Loader, int] = weakref.WeakKeyDictionary()
        """The most workers that a loader may have, once a trial has shown a limit."""

    def wanted(self, loader: Loader) -> int:
        return self.planned

    def why_left_alone(self, loader: Loader) -> str | None:
        return loader.why_workers_are_fixed(self.plan.workers_are_safe)

    def say(self, message: str) -> None:
        say_once(self.log_prefix + message)

    def loader_made(self, loader: Loader) -> None:
        if loader.follows_variable or loader.traits.kind == "unknown":
            return
        if reason := self.why_left_alone(loader):
            self.say(f"left {reason}")
        elif loader.traits.workers > self.planned:
            self._set(loader, self.planned)  # Lower it now, before torch warns of too many workers.

    def epoch_coming(self, loader: Loader) -> None:
        if self.why_left_alone(loader):
            return
        wanted = self.wanted(loader)
        wanted = min(wanted, self.limits.get(loader, wanted))
        if wanted > loader.traits.workers:
            wanted = self._as_many_as_fit(loader, wanted)
        if wanted != loader.traits.workers:
            self._set(loader, wanted)

    def _as_many_as_fit(self, loader: Loader, wanted: int) -> int:
        present = loader.traits.workers
        try:
            most, scarce = workers_that_fit(
                loader.try_a_worker(), *_free_for_one_process(self.plan)
            )
            reason = f"{scarce} has no room for the batches of more"
        except NoMoreWorkers as error:
            most, reason = present, str(error)
        if most < wanted:
            wanted = self.limits[loader] = max(present, most)
            self.say(f"a DataLoader gets no more than {count(wanted, 'worker')}: {reason}")
        return wanted

    def _set(self, loader: Loader, workers: int) -> None:
        self.say(f"gave a DataLoader {count(workers, 'worker')} instead of {loader.traits.workers}")
        loader.set_workers(workers)
        loader.workers_set_by = self.source
