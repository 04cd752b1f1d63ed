"""NUMBA_NUM_THREADS is a cap as well as a default, and `numba.set_num_threads` raises above it.

So the cap is lifted to what it would be without hpcfit, and the plan's number stays the default.
"""

import os
from types import ModuleType

from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.placement.pinning import job_cpus

_VARIABLE = "NUMBA_NUM_THREADS"
_planned: list[int] = []


def lift_cap(numba: ModuleType, hook: InstalledHook) -> None:
    plan = hook.plan
    threads, cap = plan.threads_per_worker, str(max(plan.threads_per_worker, len(job_cpus())))
    # Spawned workers inherit the lifted cap. Any value other than these three is the user's.
    ours = "1", str(threads), cap
    if _VARIABLE not in plan.own_variables and os.environ.get(_VARIABLE) in ours:
        _planned.append(1 if os.environ[_VARIABLE] == "1" else threads)
        os.environ[_VARIABLE] = cap


def adapt(parallel: ModuleType, hook: InstalledHook) -> None:
    launch = parallel._launch_threads

    @replacing(parallel, "_launch_threads")
    def launch_then_limit() -> None:
        launch()
        if _planned:
            parallel.set_num_threads(min(_planned.pop(), parallel.NUM_THREADS))
