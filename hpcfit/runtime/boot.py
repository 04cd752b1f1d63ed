"""What every Python in the job does as it starts.

Thread pools are never touched here: the script has limited them through the environment, and
resizing one after a fork hangs.
"""

import os
import sys
from functools import cache, partial
from importlib import import_module
from types import ModuleType

from hpcfit.core.cpulist import format_cpus
from hpcfit.core.notes import say, warn
from hpcfit.core.topology import allowed_cpus
from hpcfit.records import variables
from hpcfit.records.inheritance import is_of_another_job, set_by_hpcfit
from hpcfit.records.plan import STORING_BOOST_PARTS, JobPlan
from hpcfit.runtime import context, integrations, messages, system_limits
from hpcfit.runtime.hooks.imports import after_import
from hpcfit.runtime.monitor import startup
from hpcfit.runtime.placement import pinning


@cache  # Boot only once: a job started from inside another also runs that job's sitecustomize.
def boot() -> None:
    if is_of_another_job(os.environ):
        # The `hpcfit` command keeps the inherited variables, since it has to remove them from the
        # shell or from the next job.
        for name in () if _is_hpcfit() else set_by_hpcfit(os.environ):
            del os.environ[name]
        return
    plan = context.job_plan()
    if plan is None or (plan.own_script and _is_hpcfit()):
        return
    messages.keep_messages()
    if "allocator" in plan.boost:
        from hpcfit.runtime.boost.allocator import start_allocator

        start_allocator()
    if variables.ALL_SIGNALLED in os.environ:
        # Install the signal hook even if the training never imports `signal`.
        import_module("signal")
    integrations.install(integrations.PROCESS_HOOKS, plan)
    first = variables.JOB_CPUS not in os.environ
    if plan.monitor:
        startup.time_imports()
        startup.let_the_monitor_read_stacks()
    cpus = pinning.job_cpus()
    if first:
        system_limits.allow_more_open_files()
    alone = plan.processes_per_node == 1 and not plan.starter
    local_rank = 0 if alone else context.local_rank()
    if plan.own_script:
        from hpcfit.runtime.placement.own_script import fit_process

        plan = fit_process(plan)
    elif local_rank is not None:
        pinning.pin(plan, local_rank, context.rank())
    elif not plan.program_starts_ranks:
        startup.note_launcher()
        return  # This process is the launcher itself.
    elif first:
        where = f"host {context.host()}, CPUs {format_cpus(cpus)}"
        say(f"{where}: each rank is pinned when it joins the process group")

    if plan.monitor and pinning.pinned_here():
        from hpcfit.runtime.monitor.progress import announce as announce_rank

        announce_rank(context.rank())
    if pinning.pinned_here() or plan.runs or first:
        after_import("torch", partial(_check_mask, allowed_cpus()))
    if not plan.program_starts_ranks:
        outer = f"{context.world_size()}:{os.environ.get('MASTER_PORT', '')}"
        os.environ.setdefault(variables.OUTER_GROUP, outer)
    listen_once = cache(partial(_listen, plan))
    for module in (module for hook in integrations.LOADER_HOOKS for module in hook.modules):
        after_import(module, lambda _: listen_once())
    integrations.install(integrations.HOOKS, plan)
    if "allocator" in plan.boost:
        after_import("torch", lambda _: _return_freed_memory())
    if STORING_BOOST_PARTS.intersection(plan.boost) and not plan.tuning:
        from hpcfit.runtime.boost.decode import announce

        announce()
    if plan.requeuing.saves_trainer:
        from hpcfit.runtime.requeue.stopping import take_warning_signal

        take_warning_signal()
    if integrations.watches_writes(plan):
        from hpcfit.runtime.packing.collisions import watch_writes

        watch_writes()
    if plan.tuning:
        from hpcfit.runtime.tuning.probe import start_tuning

        start_tuning(plan, plan.tuning)


def _listen(plan: JobPlan) -> None:
    """Load the listeners only once the training has imported a loader."""
    from hpcfit.runtime.listeners import add_listeners

    add_listeners(plan)


def _return_freed_memory() -> None:
    from hpcfit.runtime.boost.release import begin_setting_up

    begin_setting_up()


def _is_hpcfit() -> bool:
    """Return whether this is the `hpcfit` command, which must see the allocation unchanged."""
    words = sys.orig_argv[1:3]
    return words == ["-m", "hpcfit"] or list(map(os.path.basename, words[:1])) == ["hpcfit"]


def _check_mask(before: tuple[int, ...], torch: ModuleType) -> None:
    if len(after := allowed_cpus()) < len(before):
        warn(
            f"CPUs {format_cpus(before)} shrank to {format_cpus(after)} on `import torch`, and "
            "workers inherit that; unset OMP_PROC_BIND, OMP_PLACES, KMP_AFFINITY and "
            "GOMP_CPU_AFFINITY"
        )
