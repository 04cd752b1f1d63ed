"""Choosing who listens to the events of a job's loaders."""

from hpcfit.records.plan import JobPlan
from hpcfit.runtime import context
from hpcfit.runtime.loaders.events import events
from hpcfit.runtime.loaders.unknown import watch_optimizers
from hpcfit.runtime.loaders.workers import WorkersCheck


def add_listeners(plan: JobPlan) -> None:
    if plan.tuning or plan.monitor or plan.requeuing.restarts or plan.boost:
        watch_optimizers()
    if "allocator" in plan.boost:
        from hpcfit.runtime.boost.release import Releasing

        events.add(Releasing())
    if plan.tuning:
        return  # tune measures the script unchanged.
    if "workers" in plan.boost:
        from hpcfit.runtime.boost.workers import AdaptingWorkers

        events.add(AdaptingWorkers(plan))
    elif plan.override_workers:
        from hpcfit.runtime.loaders.override import WorkersOverride

        events.add(WorkersOverride(plan))
    events.add(WorkersCheck(plan))
    if context.world_size() > 1 and context.rank() == 0 and not plan.own_script:
        from hpcfit.runtime.placement.group_check import GroupCheck

        events.add(GroupCheck())
    if plan.requeuing.is_on or plan.runs:
        _watch_attempts(plan)
    if plan.monitor:
        from hpcfit.runtime.monitor.listener import Recording

        events.add(Recording(plan))


def _watch_attempts(plan: JobPlan) -> None:
    from hpcfit.runtime.requeue import attempts

    if plan.requeuing.restarts:
        events.add(attempts.Restart())
    if plan.requeuing.is_on:
        attempts.watch_progress()
    if plan.first_run_alone and plan.runs:
        events.add(attempts.FirstBatch())
