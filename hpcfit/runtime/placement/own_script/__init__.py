"""Fitting each Python of a script that has `hpcfit env` and a launch line of its own."""

import fcntl
import os

from hpcfit.core.cpulist import format_cpus
from hpcfit.core.gpus import accessible_gpus, device_variables, listed_devices, visible_gpus
from hpcfit.core.notes import say
from hpcfit.core.topology import allowed_cpus, read_cores
from hpcfit.records import variables
from hpcfit.records.folder import USERS_LOCK
from hpcfit.records.plan import JobPlan
from hpcfit.runtime import context
from hpcfit.runtime.placement import pinning
from hpcfit.runtime.placement.locality import Binding, bind_processes
from hpcfit.runtime.placement.own_script.limits import apply_limits
from hpcfit.runtime.placement.own_script.masks import shared_cpus
from hpcfit.runtime.placement.own_script.places import BY_HAND, Place, find_place


def fit_process(plan: JobPlan) -> JobPlan:
    """Pin and limit this process, unless it is a launched process's helper. Return its plan."""
    _use_node_folder()
    place = find_place()
    above = os.environ.get(variables.PLACE)
    # A training may set torch's variables itself, and its workers then look like ranks.
    if above != _mark(place) and not (above and place and place.launcher is BY_HAND):
        os.environ[variables.PLACE] = _mark(place)
        os.environ.pop(variables.PINNED, None)
        plan = _fit_rank(plan, place) if place else _fit_alone(plan)
    return plan


def _use_node_folder() -> None:
    """Take a shared lock on the node folder, or stop using the folder if that fails.

    Nothing may be put in a folder that no process will clean up.
    """
    try:
        lock = os.open(os.path.join(os.environ[variables.NODE_DIR], USERS_LOCK), os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_SH)
    except (KeyError, OSError):
        os.environ.pop(variables.NODE_DIR, None)


def _mark(place: Place | None) -> str:
    """Return an id that a process shares with its helpers, and that differs between launches."""
    launch = [place.launcher.mark, place.local_rank, place.processes] if place else []
    return ":".join(map(str, [context.host(), os.environ.get("SLURM_STEP_ID", ""), *launch]))


def _node_cores(plan: JobPlan) -> int:
    return len(plan.own_script.splits) if plan.own_script else 1


def _refit(plan: JobPlan, processes: int, cores: int) -> JobPlan:
    plan = plan.refitted(
        processes, min(cores, len(read_cores(allowed_cpus())), plan.core_cap or cores)
    )
    os.environ[variables.SHARE] = f"{processes}:{plan.cores_per_process}"
    context.job_plan.cache_clear()
    apply_limits(plan)
    return plan


def _fit_alone(plan: JobPlan) -> JobPlan:
    """Set the thread limits of a process that no launcher started.

    It may be the training, a launcher or a utility, so it keeps its CPUs and logs nothing.
    """
    if tasks := context.number("SLURM_STEP_NUM_TASKS"):
        _note_ranks(context.number("SLURM_PROCID") or 0, 0, tasks)
    return _refit(
        plan, plan.processes_per_node, plan.own_script.cores_alone if plan.own_script else 1
    )


def _note_ranks(rank: int, local_rank: int, world_size: int) -> None:
    names = (variables.FOUND_RANK, variables.FOUND_LOCAL_RANK, variables.FOUND_WORLD_SIZE)
    os.environ.update(zip(names, map(str, (rank, local_rank, world_size)), strict=True))


def _fit_rank(plan: JobPlan, place: Place) -> JobPlan:
    _note_ranks(place.rank, place.local_rank, place.world_size)
    cpus = shared_cpus(place)
    binding = _binding(plan, place.local_rank, place.processes, cpus or allowed_cpus())
    if cpus:
        os.environ[variables.JOB_CPUS] = format_cpus(cpus)
    else:
        binding = binding._replace(cpus=allowed_cpus())
    pinning.hold(binding, place.local_rank)
    # If Slurm does not confine jobs, the affinity mask has more cores than the job was given.
    plan = _refit(plan, place.processes, _node_cores(plan) // place.processes)
    kept = "" if cpus else "; it came bound to these CPUs"
    say(f"rank {place.rank}: {pinning.describe(plan, binding)}{kept}")
    return plan


def _binding(plan: JobPlan, local_rank: int, processes: int, cpus: tuple[int, ...]) -> Binding:
    names = device_variables(plan.gpu_vendor, os.environ)
    devices = listed_devices(os.environ[names[-1]]) if names and plan.gpus_per_node else []
    gpus = len(devices or visible_gpus(accessible_gpus(), os.environ)) if plan.gpus_per_node else 0
    # Ranks that see different GPUs would divide the CPUs differently and overlap, so the GPUs only
    # count if there is one for every rank.
    shape = plan._replace(processes_per_node=processes, gpus_per_node=gpus * (gpus >= processes))
    binding = bind_processes(shape, cpus, os.environ).bindings[local_rank]
    if binding.gpu is None and devices:
        return binding._replace(gpu=0, device=",".join(devices))
    return binding


def pin_late(plan: JobPlan, rank: int, world_size: int) -> None:
    """Pin a rank that the program spawned itself, whose number is only known once it joins."""
    processes, uneven = divmod(world_size, plan.nodes)
    on_all_nodes = (context.number("SLURM_STEP_NUM_NODES") or 1) == plan.nodes
    unbound = len(read_cores(allowed_cpus())) >= _node_cores(plan)
    local_rank = context.number("LOCAL_RANK")
    local_rank = rank % max(1, processes) if local_rank is None else local_rank
    known = on_all_nodes and not uneven and local_rank < processes
    # Without a step to go by, more ranks than GPUs are probably on other machines.
    known &= not 0 < plan.gpus_per_node < processes
    if known and unbound and world_size > 1 and variables.PINNED not in os.environ:
        binding = _binding(plan, local_rank, processes, allowed_cpus())
        pinning.hold(binding, local_rank)
        say(f"rank {rank}: {pinning.describe(plan, binding)}")
