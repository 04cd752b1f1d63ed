"""The solver's entry point, which turns a Node and a Job into a Plan."""

import re
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from hpcfit.core.divide import loader_arguments
from hpcfit.core.errors import InputError
from hpcfit.model.command import Command
from hpcfit.model.job import Job
from hpcfit.model.node import Node
from hpcfit.model.plan import EarlierJob, Plan
from hpcfit.solver import advice, memory, schedule, threads
from hpcfit.solver.invocation import invocation, shows_no_workers
from hpcfit.solver.placement import place
from hpcfit.solver.programs import known_program, program_pools, with_program
from hpcfit.solver.request import Schedule, slurm_request
from hpcfit.solver.shape import find_shape
from hpcfit.solver.training import timing


def solve(node: Node, job: Job, earlier: EarlierJob | None = None) -> Plan:
    """Fit a job, which already includes the node file's `job:` keys, to a node."""
    try:
        plan = _fit(node, job, job.run_count)
        if earlier is not None:
            plan = _fewer_runs(plan, earlier).replace(earlier=earlier)
        return plan.replace(notes=advice.notes(plan))
    except InputError as error:
        error.where = error.where or job.origin(error.key)
        raise


def revised(plan: Plan, **keys: Any) -> Plan:
    """Return a plan for the same runs and shape, with new values for some of the job's keys."""
    runs = plan.job.run_count if plan.resumed_runs is None else len(plan.resumed_runs)
    job = plan.job.replace(name=plan.name, **keys)
    kept = ("asked", "earlier", "notes", "memory", "preload", "tuning")
    return _fit(plan.node, job, runs).replace(**{name: getattr(plan, name) for name in kept})


def _fewer_runs(whole: Plan, earlier: EarlierJob) -> Plan:
    """Plan a sweep's remaining runs on the fewest GPUs whose memory share still holds the data."""
    # Another number of runs must not change the workers, which seeded augmentations depend on.
    job, runs = whole.job, len(earlier.left)
    is_own = earlier.workers is None or job.workers not in (None, earlier.workers)
    job = job.replace(
        workers=whole.workers if is_own else earlier.workers,
        threads_per_worker=whole.threads_per_worker
        if is_own
        else job.threads_per_worker or earlier.threads,
    )
    for gpus in (whole.job.gpus_per_node, *range(runs + 1, whole.gpus_per_node)):
        with suppress(InputError):
            plan = _fit(whole.node, job.replace(gpus_per_node=gpus), runs)
            if plan.preload.mode == whole.preload.mode:
                return plan
    return _fit(whole.node, job.replace(gpus_per_node=whole.gpus_per_node), runs)


def _fit(node: Node, given: Job, runs: int) -> Plan:
    program, known = known_program(node, given)
    job = with_program(node, given, program, known) if program and known else given
    _check(job)
    shape = find_shape(node, job, runs)
    processes, cores, gpu = shape.processes, shape.cores_per_process, shape.gpus > 0
    holds = memory.workers_that_fit(job, shape.memory, processes)
    # A node without GPUs does not make it a CPU job: a training may call `loader_kwargs` unseen.
    computes = job.gpus_per_node == 0 and not known and shows_no_workers(job)
    split = threads.split_cores(job, cores, gpu, holds, computes=computes)
    budget, preload = memory.budget(
        node, job, shape.memory, shape.whole_memory, processes, split.workers
    )
    limit = schedule.time_limit(node, job)
    warning = schedule.requeue_warning(node, job, limit)
    launcher = schedule.launcher(node, job, shape.nodes * processes, gpu)
    invoked = invocation(node, job, split.workers, split.threads)
    name = job.name or _default_name(invoked.command)
    return Plan(
        node=node,
        job=given,
        known=known,
        program=program,
        requeue=schedule.requeue_mode(job),
        invocation=invoked,
        request=slurm_request(node, job, name, shape, launcher, Schedule(limit, warning)),
        name=name,
        launcher=launcher.name,
        nodes=shape.nodes,
        gpus_per_node=shape.gpus,
        cores_per_node=shape.cores,
        processes_per_gpu=shape.processes_per_gpu,
        processes_per_node=processes,
        cores_per_process=cores,
        workers=split.workers,
        threads_per_worker=split.threads,
        trainer_threads=split.trainer_threads,
        time_seconds=limit,
        requeue_warning_seconds=warning,
        reasons=shape.reasons | split.reasons | _program_reasons(given, job, program),
        env=threads.limits(job, split, cores)
        | program_pools(known, split.workers)
        | node.site.env
        | job.env,
        loader=loader_arguments(split.workers, gpu=gpu, prefetch=job.prefetch_factor),
        placement=place(node, shape.gpus, processes, cores, shape.cores),
        memory=budget,
        preload=preload,
        packing=shape.packing,
        training=timing(job, 1 if runs else shape.nodes * processes),
        notes=(),
    )


def _program_reasons(given: Job, job: Job, program: str | None) -> dict[str, str]:
    if job.processes_per_node == given.processes_per_node:
        return {}
    return {"processes_per_node": f"what this command of {program} starts"}


def _check(job: Job) -> None:
    if job.loader == "dali" and job.workers:
        fix = "remove it; `threads_per_worker` sets the pipeline's threads"
        raise InputError("a DALI pipeline has no workers", fix, key="workers")


def _default_name(command: Command | None) -> str:
    if command is None:
        return "job"
    words = command.typed[-len(command.words) :]
    script = next((word for word in words if word.endswith((".py", ".sh"))), words[0])
    name = words[0] if command.kind == "module" else PurePath(script).stem
    name = re.sub(r"[^\w.+-]+", "_", name, flags=re.ASCII).strip("_.-")[:60]
    # Lightning takes a job with one of these names for an interactive one.
    return "job" if name in ("", "bash", "interactive") else name
