"""Pinning a rank to its CPUs."""

import os
from contextlib import suppress

from hpcfit.core import proc
from hpcfit.core.cpulist import format_cpus, parse_cpus
from hpcfit.core.notes import say, warn
from hpcfit.core.topology import allowed_cpus
from hpcfit.records.plan import JobPlan
from hpcfit.records.variables import JOB_CPUS, PINNED
from hpcfit.runtime.context import host
from hpcfit.runtime.placement.locality import Binding, bind_processes


def job_cpus() -> tuple[int, ...]:
    """Return the job's CPU affinity mask on this node, as the task's first Python found it."""
    return parse_cpus(os.environ.setdefault(JOB_CPUS, format_cpus(allowed_cpus())))


def describe(plan: JobPlan, binding: Binding) -> str:
    gpu = "no GPU" if binding.gpu is None else f"GPU {binding.device}"
    return (
        f"host {host()}, {gpu}, CPUs {format_cpus(binding.cpus)}, "
        f"workers {plan.workers}, threads {plan.threads_per_worker}"
    )


def pinned_here() -> bool:
    """Return whether this process is the pinned rank itself, and not one of its children."""
    return os.environ.get(PINNED, "").endswith(f":{os.getpid()}")


def pin(plan: JobPlan, local_rank: int, rank: int) -> None:
    if plan.runs or os.environ.get(PINNED, "").startswith(f"{local_rank}:"):
        return
    bindings, shortfalls = bind_processes(plan, job_cpus(), os.environ)
    if local_rank >= len(bindings):
        warn(f"rank {rank} is not pinned: the plan has {len(bindings)} processes per node")
        return
    hold(bindings[local_rank], local_rank)
    say(f"rank {rank}: {describe(plan, bindings[local_rank])}")
    for shortfall in shortfalls if local_rank == 0 else ():
        warn(f"{host()}: {shortfall}")


def hold(binding: Binding, local_rank: int) -> None:
    # Affinity belongs to threads, and a program that starts its own ranks already has several.
    for thread in proc.threads() or [0]:
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, binding.cpus)
    os.environ[PINNED] = f"{local_rank}:{os.getpid()}"
