"""Comparing the training's loaders with the plan."""

import weakref

from hpcfit.core.notes import warn
from hpcfit.core.words import count
from hpcfit.records.plan import JobPlan, WorkersSource
from hpcfit.runtime import context, loaders
from hpcfit.runtime.hooks.log import say_once
from hpcfit.runtime.loaders.base import BatchStream, Loader
from hpcfit.runtime.loaders.events import Listener


def workers_source(loader: Loader, plan: JobPlan) -> WorkersSource:
    traits, planned = loader.traits, plan.loader
    if loader.workers_set_by:
        return loader.workers_set_by
    if loader.follows_variable:
        return "variable"
    if traits.kind == "dali":
        arrived = traits.workers == max(1, plan.workers) * plan.threads_per_worker
        return "loader_kwargs" if arrived and loaders.arguments_handed_out else "script"
    if traits.workers != planned.num_workers:
        return "script"
    if loaders.arguments_handed_out and traits.prefetch == planned.prefetch_factor:
        return "loader_kwargs"
    return "command" if plan.passes_workers else "script"


class WorkersCheck(Listener):
    purpose = "checking the number of workers"

    def __init__(self, plan: JobPlan) -> None:
        self.plan = plan
        self.streams: weakref.WeakSet[BatchStream] = weakref.WeakSet()

    def epoch_started(self, stream: BatchStream, seconds: float) -> None:
        if stream.loader.traits.kind != "torch" or stream.loader.workers_set_by == "boost":
            return
        own, planned = stream.loader.traits.workers, self.plan.workers
        # Boost's `workers` part logs its own reason.
        if own < planned and "workers" not in self.plan.boost:
            number = context.placeholder("{workers}")
            fix = f"pass {number} to the script or use hpcfit.loader_kwargs()"
            fixed = stream.loader.why_workers_are_fixed(self.plan.workers_are_safe)
            fix += "" if fixed or self.plan.override_workers else ", or add --override-workers"
            say_once(
                f"a DataLoader has {count(own, 'worker')}, and the plan "
                f"has {planned}, so the GPU may wait for data; {fix}",
                how=warn,
            )
        self.streams.add(stream)

    def batch_asked(self, stream: BatchStream) -> None:
        """Warn of too many workers at the first batch, when all concurrent loaders have started."""
        if stream.batches or stream not in self.streams:
            return
        planned, cores = self.plan.workers, self.plan.cores_per_process
        loading = (each for each in self.streams if each is stream or each.is_loading())
        busy = sorted((each.loader.traits.workers for each in loading), reverse=True)
        if sum(busy) > max(planned, cores):
            say_once(
                f"DataLoaders run {' + '.join(map(str, busy))} workers at once on "
                f"{count(cores, 'core')}; the plan has {planned} for all of them",
                how=warn,
            )
