"""Setting thread limits without overriding those that the user has set."""

import os
from collections.abc import Mapping

from hpcfit.core.threads import pool_limits
from hpcfit.records import variables
from hpcfit.records.plan import JobPlan

_OMP = "OMP_NUM_THREADS"
# When unset, these follow OMP_NUM_THREADS. Setting them to hpcfit's number would override the
# user's OMP_NUM_THREADS.
_FOLLOWERS = ("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS")


def planned_limits(plan: JobPlan) -> dict[str, str]:
    assert plan.own_script is not None
    split = plan.own_script.splits[plan.cores_per_process - 1]
    cores, workers = plan.cores_per_process, split.workers
    pools = pool_limits(cores, workers, split.trainer_threads, split.loader_threads)
    return pools | {
        variables.WORKERS: str(workers),
        variables.THREADS: str(split.threads_per_worker),
    }


def _recorded(env: Mapping[str, str]) -> dict[str, str]:
    pairs = (each.partition("=") for each in env.get(variables.LIMITS, "").split())
    return {name: value for name, _, value in pairs}


def users_limits(plan: JobPlan, env: Mapping[str, str]) -> dict[str, str]:
    recorded, public = _recorded(env), (variables.WORKERS, variables.THREADS)
    names = (name for name in planned_limits(plan) if name not in public)
    return {name: env[name] for name in names if env.get(name) and env[name] != recorded.get(name)}


def limits_to_set(
    plan: JobPlan, kept: Mapping[str, str], absent: frozenset[str] = frozenset()
) -> dict[str, str]:
    """Return the planned limits that the user has not set, and the variable that lists them."""
    limits = planned_limits(plan)
    if (threads := kept.get(_OMP, "").partition(",")[0]).isdecimal():
        limits |= dict.fromkeys(_FOLLOWERS, threads)
    own = {name: value for name, value in limits.items() if name not in {*kept, *absent}}
    return own | {variables.LIMITS: " ".join(f"{name}={value}" for name, value in own.items())}


def apply_limits(plan: JobPlan) -> None:
    """Set the limits, before Python loads any thread pool. Those the script unset stay unset."""
    absent = frozenset(name for name in planned_limits(plan) if not os.environ.get(name))
    os.environ.update(limits_to_set(plan, users_limits(plan, os.environ), absent))
