"""The plan for a script whose launch line hpcfit does not know."""

import os
from typing import NamedTuple

from hpcfit.core.notes import Note
from hpcfit.core.units import MIB, format_size
from hpcfit.core.words import count
from hpcfit.env.allocation import Allocation, tasks_here
from hpcfit.model.job import Job
from hpcfit.model.launchers import NONE
from hpcfit.model.node import Node
from hpcfit.model.plan import Plan
from hpcfit.records.plan import CoreSplit, JobPlan, OwnScript
from hpcfit.render.job_plan import job_plan
from hpcfit.solver.memory import workers_that_fit
from hpcfit.solver.solve import solve
from hpcfit.solver.threads import loader_threads, split_cores

# The script's own directives and launch line decide these job keys.
_SETTLED = (
    "command python launcher runs processes_per_gpu time memory account partition qos constraint "
    "setup sbatch srun requeue resume_args requeue_warning "
    "container container_runtime container_options container_binds"
).split()
# Ignoring these keys changes what a job file does, so they get a warning.
_MISSED = ("setup", "container", "runs", "requeue", "snapshot")
_NOTES = ("oversubscribed", "memory-exceeded", "archive-not-unpacked")


class Fit(NamedTuple):
    plan: Plan
    in_job: JobPlan
    warnings: list[str]


def fit(node: Node, asked: Job, allocation: Allocation, held_bytes: int = 0) -> Fit:
    """Make the plan for this allocation.

    `held_bytes` is the node's memory taken by data that an earlier `hpcfit env` call staged.
    """
    gpus = node.gpus if asked.gpus_per_node is None else min(node.gpus, asked.gpus_per_node)
    tasks = tasks_here()
    # A task that was given one GPU cannot see the GPUs of the other tasks.
    guess = max(gpus, tasks) if gpus and "SLURM_STEP_GPUS" in os.environ else gpus or tasks
    processes = asked.processes_per_node or guess
    warnings = list(_warnings(node, asked, processes))
    # The solver refuses ranks that share a core or a GPU. This script will start them anyway, so
    # pretend that there are enough.
    cores, each = max(node.cores, processes), asked.cores_per_process
    shape = {"cores": cores, "gpus": gpus and max(gpus, processes)}
    shape["memory"] = max(MIB, node.memory - held_bytes)
    job = asked.replace(
        **dict.fromkeys(_SETTLED) | {"launcher": NONE.name},
        nodes=allocation.nodes,
        gpus_per_node=shape["gpus"],
        processes_per_node=processes,
        cores_per_process=each and min(each, cores // processes),
    )
    plan = solve(node.model_copy(update=shape), job).replace(asked=asked)
    # Requested tasks may never be started, so they do not limit a lone process's cores.
    alone = plan.cores_per_process if gpus or asked.processes_per_node else cores
    own = OwnScript(_splits(plan, cores), alone, job.prefetch_factor)
    in_job = job_plan(plan, local=allocation.job_id is None)
    in_job = in_job._replace(launcher="own", gpus_per_node=gpus, whole_nodes=False, own_script=own)
    # The allocation does not show how many GPUs the whole node has.
    in_job = in_job._replace(held_gpus=node.gpus, node_gpus=None)
    if allocation.job_id:  # The report matches the folder to Slurm's job by this name.
        in_job = in_job._replace(name=os.environ.get("SLURM_JOB_NAME", in_job.name))
    if "memory" in plan.reasons["workers"]:
        room = f"{format_size(plan.memory.available_bytes)} of memory"
        fix = "ask for more, or set `memory_per_worker` and `memory_per_process` in a job file"
        warnings.append(f"{room} holds only {count(plan.workers, 'worker')} a process; {fix}")
    return Fit(plan, in_job, [*warnings, *(note.message for note in plan.notes if _matters(note))])


def _matters(note: Note) -> bool:
    return note.level == "warning" and note.code in _NOTES


def _warnings(node: Node, asked: Job, processes: int) -> list[str]:
    found = [
        f"the job's `{key}` is left out: it needs a script that hpcfit writes"
        for key in _MISSED
        if getattr(asked, key)
    ]
    if node.cores < processes:
        share = f"{count(processes, 'process')} share {count(node.cores, 'core')}"
        found.append(f"{share}; ask for more with #SBATCH --cpus-per-task")
    return found


def _splits(plan: Plan, node_cores: int) -> tuple[CoreSplit, ...]:
    job, splits = plan.job, []
    for cores in range(1, node_cores + 1):
        own = cores == plan.cores_per_process
        processes = plan.processes_per_node if own else node_cores // cores
        holds = workers_that_fit(job, plan.memory.available_bytes, processes)
        split = split_cores(job, cores, plan.gpus_per_node > 0, holds)
        splits.append(
            CoreSplit(
                split.workers, split.threads, split.trainer_threads, loader_threads(job, split)
            )
        )
    return tuple(splits)
