"""The plan as arguments for a training's data loader."""

import os
import sys
from typing import Any

from hpcfit.core.divide import default_workers, loader_arguments
from hpcfit.core.notes import warn
from hpcfit.core.process_group import process_group
from hpcfit.records import variables
from hpcfit.runtime import context, loaders
from hpcfit.runtime.hooks.imports import after_import
from hpcfit.runtime.integrations.torch.exiting import end_workers_at_exit


def _without_plan() -> tuple[int, bool]:
    """Return this process's share of the cores, and whether it has a GPU."""
    from hpcfit.core.cgroups import usable_cores
    from hpcfit.core.gpus import accessible_gpus, visible_gpus

    torch = sys.modules.get("torch")
    gpu = bool(torch.cuda.device_count() if torch else visible_gpus(accessible_gpus(), os.environ))
    if not hasattr(os, "sched_getaffinity"):  # macOS and Windows have no affinity masks.
        return os.cpu_count() or 1, gpu
    # torchrun's ranks share one mask; srun's tasks have their own, or SLURM_CPUS_PER_TASK of it.
    cores = usable_cores()
    if os.environ.get("SLURM_CPUS_PER_TASK", "").isdigit():
        cores = min(cores, int(os.environ["SLURM_CPUS_PER_TASK"]))
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1))), gpu


def _workers_and_threads() -> tuple[int, int, bool]:
    """Return the workers, the threads per worker, and whether there is a GPU.

    A script that was copied without its runtime has no plan file, so its variables are read
    instead.
    """
    if plan := context.job_plan():
        return plan.workers, plan.threads_per_worker, plan.gpus_per_node > 0
    cores, gpu = _without_plan()
    workers = context.number(variables.WORKERS) if variables.JOB_DIR in os.environ else None
    if workers is None:
        return default_workers(cores, gpu=gpu), 1, gpu
    return workers, context.number(variables.THREADS) or 1, gpu


def loader_kwargs() -> dict[str, Any]:
    """`num_workers`, `pin_memory`, `persistent_workers` and `prefetch_factor` for a DataLoader.

    They are the plan's in an hpcfit job, and otherwise derived from the CPUs at hand.
    """
    loaders.arguments_handed_out = True
    if plan := context.job_plan():
        return {name: value for name, value in plan.loader._asdict().items() if value is not None}
    workers, _, gpu = _workers_and_threads()
    after_import("torch.utils.data.dataloader", end_workers_at_exit)  # In a job, a hook does this.
    return loader_arguments(workers, gpu=gpu)


def dali_kwargs() -> dict[str, Any]:
    """`num_threads` and `device_id` for a DALI pipeline; `shard_id` and `num_shards` for its
    reader. `device_id` is None without a GPU."""
    loaders.arguments_handed_out = True
    workers, threads, gpu = _workers_and_threads()
    rank, local_rank, world_size = _ranks()
    return {
        "num_threads": max(1, workers) * threads,
        "device_id": local_rank if gpu else None,
        "shard_id": rank,
        "num_shards": world_size,
    }


def _ranks() -> tuple[int, int, int]:
    """Return the rank, local rank and world size, even if the program started its own ranks."""
    plan, local_rank, world_size = context.job_plan(), context.local_rank(), context.world_size()
    own_ranks = plan is not None and plan.program_starts_ranks and not plan.runs
    if group := process_group():
        rank, world_size = group.get_rank(), group.get_world_size()
        per_node = max(1, world_size // plan.nodes) if plan else world_size
        return rank, rank % per_node if local_rank is None else local_rank, world_size
    if "RANK" not in os.environ and local_rank is not None and "WORLD_SIZE" in os.environ:
        # Lightning gives its ranks only a node rank and a local rank.
        per_node = world_size // (plan.nodes if plan else context.number("SLURM_NNODES") or 1)
        return (context.number("NODE_RANK") or 0) * per_node + local_rank, local_rank, world_size
    if plan and own_ranks and world_size < plan.nodes * plan.processes_per_node:
        warn("dali_kwargs() gives shard 0 of 1 here; call it once the process group is formed")
    return context.rank(), local_rank or 0, world_size
