"""Time and batch arithmetic, and what measurements say about feeding a GPU."""

import math
from collections.abc import Iterator

from hpcfit.core.errors import InputError
from hpcfit.core.feeding import BatchCosts
from hpcfit.core.notes import Note
from hpcfit.core.units import format_time
from hpcfit.core.words import count
from hpcfit.model.job import Job
from hpcfit.model.plan import Plan, Timing
from hpcfit.solver.remedies import cheaper_loading

# A slowdown below this factor is within the noise of a measurement.
_SLOWER = 1.05


def timing(job: Job, ranks: int) -> Timing:
    training = job.training
    if training.batch_size is None:
        return Timing()
    batch = training.batch_size * ranks
    if training.global_batch and training.global_batch % batch:
        below = max(1, training.global_batch // batch) * batch
        cause = f"{training.global_batch} is no multiple of {training.batch_size} × {ranks} ranks"
        fix = f"write {below} or {below + batch}, or change `batch_size`"
        raise InputError(cause, fix, key="training.global_batch")
    steps = math.ceil(training.samples / batch) if training.samples else None
    epoch = steps * training.step_time if steps and training.step_time else None
    return Timing(
        steps_per_epoch=steps,
        epoch_seconds=epoch,
        total_seconds=epoch * training.epochs if epoch and training.epochs else None,
        accumulation_steps=training.global_batch // batch if training.global_batch else None,
    )


def duration_notes(plan: Plan) -> Iterator[Note]:
    needed = plan.training.total_seconds or plan.training.epoch_seconds
    if not (needed and plan.time_seconds):
        return
    turns = math.ceil(plan.packing.limits["runs"] / plan.processes_per_node) if plan.packing else 1
    jobs = math.ceil(needed * turns / plan.time_seconds)
    if jobs > (plan.job.max_requeues + 1 if plan.job.requeue else 1):
        fix = "raise `max_requeues`" if plan.job.requeue else "add --requeue"
        yield Note(
            "exceeds-time-limit",
            "warning",
            f"The training needs {format_time(needed * turns)}, which is {jobs:,} jobs of "
            f"{format_time(plan.time_seconds)}. Use more GPUs, make the step faster, or {fix}.",
        )


def feeding_notes(plan: Plan) -> Iterator[Note]:
    measured, cores = plan.job.measured, plan.cores_per_process
    cpu, step = measured.batch_cpu_time, measured.compute_time
    if cpu is None or not step:
        return
    wall = max(measured.batch_wall_time or 0, cpu)
    costs = BatchCosts(cpu, wall, 0, step)
    starved = costs.period(plan.workers, cores) > costs.period(math.inf, cores) * _SLOWER
    needed = costs.loading_cores_needed() + 1 if cpu + step > step * _SLOWER else 1
    fed = "A GPU" if plan.gpus_per_node else "A process"
    text = (
        f"{fed} needs {count(needed, 'core')} and has {cores}: a batch takes {format_time(cpu)} "
        f"of CPU, a step {format_time(step)}, and the trainer one core."
    )
    if needed > cores:
        yield Note("too-few-cores", "warning", f"{text} {cheaper_loading(plan.job)}")
    elif starved:
        workers = count(costs.workers_needed(), "worker")
        advice = f"It takes {workers} to keep up, and the plan has {plan.workers}."
        yield Note("too-few-workers", "warning", f"{text} {advice}")
    else:
        yield Note("enough-cores", "info", f"{text} Caching would not make it faster.")

    if plan.preload.mode != "off":
        return  # tune timed the preloaded copy, which says nothing about reading the original.
    waiting = 1 - cpu / wall if wall else 0
    share = f"Loading waits on I/O for {waiting:.0%} of its time"
    if waiting < 0.25:
        yield Note("preload-useless", "info", f"{share}, so preloading would not help.")
    elif starved:
        yield Note("preload-helps", "info", f"{share}, so preloading (--data) could help.")
    elif plan.workers > cores:
        advice = "The workers hide that; with preloading (--data), fewer would do."
        yield Note("preload-helps", "info", f"{share}. {advice}")
    else:
        yield Note("preload-useless", "info", f"{share}, but the workers hide that.")
