"""Finding out whether a rank shares its CPUs with the other ranks, or is already bound."""

import os
import sys

from hpcfit.core import proc
from hpcfit.core.topology import allowed_cpus
from hpcfit.runtime.placement.own_script.places import OPEN_MPI, SRUN, Place

# What --bind-to, --map-by, --cpu-set, --rankfile and their like leave in a rank's environment.
_OPEN_MPI_CHOICES = ("OMPI_MCA_hwloc_base_", "OMPI_MCA_rmaps_", "OMPI_MCA_orte_rankfile")
_OPEN_MPI_NO_CHOICES = ("oversubscribe", "use_hwthreads_as_cpus")


def shared_cpus(place: Place) -> tuple[int, ...] | None:
    """Return the CPUs to divide among this node's ranks, or None if the rank keeps its own."""
    own = allowed_cpus()
    if place.launcher is SRUN:
        return own if own == _step_cpus(own) else None
    offered = _launcher_cpus(place.launcher.local_rank) or own
    if place.launcher is OPEN_MPI and _bound_by_default():
        return offered
    return own if own == offered else None


def _step_cpus(own: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the Slurm step's CPUs, or None if srun has bound each task to CPUs of its own."""
    masks = set(filter(None, os.environ.get("SLURM_CPU_BIND_LIST", "").split(",")))
    if len(masks) > 1:
        return None
    if masks and "mask" in os.environ.get("SLURM_CPU_BIND_TYPE", ""):
        mask = int(masks.pop(), 16)
        return tuple(cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1)
    # The kernel cuts a request for every CPU down to those of the step's control group.
    try:
        os.sched_setaffinity(0, {*own, *range(os.cpu_count() or 1)})
        return allowed_cpus()
    finally:
        os.sched_setaffinity(0, own)


def _launcher_cpus(variable: str) -> tuple[int, ...] | None:
    """Return the launcher's CPUs. It is the nearest ancestor that was not started as this rank."""
    pid = os.getppid()
    while pid > 1 and proc.environment(pid).get(variable) == os.environ[variable]:
        pid = proc.status(pid).parent
    try:
        return tuple(sorted(os.sched_getaffinity(pid))) if pid > 1 else None
    except OSError:
        return None


def _bound_by_default() -> bool:
    """Return whether Open MPI bound this rank without being asked to.

    By default, Open MPI 4 gives a rank and its workers one core, or a socket that other ranks
    share.
    """
    chosen = any(
        name.startswith(_OPEN_MPI_CHOICES) and not name.endswith(_OPEN_MPI_NO_CHOICES)
        for name in os.environ
    )
    # A program between mpirun and Python, such as numactl, may have bound it again.
    direct = os.environ.get("OMPI_COMMAND", "") in map(os.path.basename, sys.orig_argv[:2])
    return "OMPI_MCA_orte_bound_at_launch" in os.environ and direct and not chosen
