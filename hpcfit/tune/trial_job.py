"""The short job that stands for the real one while it is measured."""

import math
from typing import Any

from hpcfit.core.quantities import InSeconds
from hpcfit.core.units import MIB
from hpcfit.model.plan import EarlierJob, Plan
from hpcfit.records.folder import TUNE_FOLDER
from hpcfit.records.plan import EXACT_BOOST_PARTS, TuneConfig
from hpcfit.solver.solve import solve

# This is the value of {workers} during the trial. It is not 0, nor a number such as 2 or 4 that
# scripts often hard-code.
TRIAL_WORKERS = 3
_START_SECONDS = 300
_STAGING_BYTES_A_SECOND = 20 * MIB
_STAGING_SECONDS_IF_UNKNOWN = 3600


def compared_parts(plan: Plan) -> tuple[str, ...]:
    """Return the parts of boost that tune compares: the job's own, or else all that it can."""
    # The allocator is chosen as Python starts, so it cannot be switched within one script.
    switchable = tuple(part for part in EXACT_BOOST_PARTS if part != "allocator")
    return tuple(part for part in switchable if part in plan.job.boost) or switchable


def time_limit(plan: Plan, budget: float) -> int:
    """Return the trial's time limit, a backstop for a hang that the probe cannot see or end."""
    seconds = _START_SECONDS + 4 * budget
    if plan.preload.mode != "off":
        size = plan.preload.size_bytes
        seconds += size / _STAGING_BYTES_A_SECOND if size else _STAGING_SECONDS_IF_UNKNOWN
    return 60 * math.ceil(seconds / 60)


def trial_plan(plan: Plan, budget: float) -> Plan:
    """Return the trial's plan: one node with all its ranks, or one packed run on its own cores."""
    job, dali = plan.job, plan.job.loader == "dali"
    needs = plan.memory.needs_bytes
    free = plan.memory.available_bytes - needs["processes"] - needs["data"] - needs["cache"]
    limit = time_limit(plan, budget)
    if plan.time_seconds and plan.time_seconds == plan.node.site.max_time:
        limit = min(limit, plan.time_seconds)
    parts = compared_parts(plan)
    changes: dict[str, Any] = {
        "name": f"{plan.name[:190]}-tune",
        "nodes": 1,
        "workers": None if dali else TRIAL_WORKERS,
        "threads_per_worker": TRIAL_WORKERS if dali else 1,
        "monitor": False,
        "snapshot": False,
        "requeue": False,
        "launcher": plan.launcher,
        "output_dir": f"{job.output_dir}/{TUNE_FOLDER}",
        "training": None,
        "boost": (*job.boost, *parts),
        # The next two keys are restored from the real plan below, so that they do not depend on the
        # guessed memory of the trial's workers.
        "data": {"path": job.data.path, "size": job.data.size, "preload": "off"},
        "cache_size": None,
        "time": InSeconds.of(limit),
    }
    if job.runs:
        changes |= _one_run(plan)
    trial = solve(plan.node, job.replace(**changes), EarlierJob((0,)) if job.runs else None)
    each_rank = max(0, free) // plan.processes_per_node
    return trial.replace(
        preload=plan.preload,
        memory=trial.memory.replace(cache_bytes=plan.memory.cache_bytes),
        tuning=TuneConfig(budget, each_rank, job.memory_per_worker, parts[0] in job.boost),
    )


def _one_run(plan: Plan) -> dict[str, Any]:
    job = plan.job
    # A single run still needs the memory for all the data that the runs share.
    shared = (plan.preload.mode == "ram" or job.cache_size) and not plan.node.site.whole_nodes
    return {
        "memory": plan.memory.available_bytes if shared else job.memory,
        "gpus_per_node": None if plan.gpus_per_node else 0,
        "processes_per_node": 1,
        "processes_per_gpu": None,
        "cores_per_process": plan.cores_per_process,
    }
