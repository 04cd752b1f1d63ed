"""The job that the script runs in, and its part of this node."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from hpcfit.core import proc
from hpcfit.core.gpus import device_variables, listed_devices
from hpcfit.core.topology import allowed_cpus
from hpcfit.core.units import MIB
from hpcfit.hardware.machine import node_at_hand
from hpcfit.model.node import Node
from hpcfit.records import variables
from hpcfit.runtime.context import has_tag_of, number
from hpcfit.runtime.placement.own_script.masks import shared_cpus
from hpcfit.runtime.placement.own_script.places import count_on_this_node, find_place
from hpcfit.slurm.steps import refuse_login_shell

_FIRST_SPECIAL_STEP = 0xFFFFFFF0


class Allocation(NamedTuple):
    job_id: str | None
    """The Slurm job's id, or None outside Slurm."""
    name: str
    """The name of the job's folder."""
    tag: str
    nodes: int
    one_of_many: bool
    """Whether srun started the script on several nodes, so that each copy sets up its own node."""
    shell: int
    """The process that runs the script."""


def find_allocation() -> Allocation:
    shell, env = _reading_shell(), os.environ
    if not (job_id := env.get("SLURM_JOB_ID", "")).isdecimal():
        tag = env.get(variables.TAG, "")
        if not tag.startswith(f"local.{shell}."):
            tag = f"local.{shell}.{os.urandom(3).hex()}"
        name = f"local-{time.strftime('%Y%m%d-%H%M%S')}-{shell}"
        return Allocation(None, name, tag, 1, False, shell)
    refuse_login_shell("put the line in a script, and start that with srun or sbatch")
    array, element = number("SLURM_ARRAY_JOB_ID"), number("SLURM_ARRAY_TASK_ID")
    return Allocation(
        job_id,
        name=job_id if element is None else f"{array}_{element}",
        tag=f"{job_id}.{number('SLURM_RESTART_COUNT') or 0}",
        nodes=number("SLURM_JOB_NUM_NODES") or 1,
        one_of_many=in_step() and (number("SLURM_STEP_NUM_NODES") or 1) > 1,
        shell=shell,
    )


def in_step() -> bool:
    """Whether srun has started this shell."""
    step = number("SLURM_STEP_ID")
    return step is not None and step < _FIRST_SPECIAL_STEP


def in_generated_script() -> bool:
    """Return whether this is a script that hpcfit wrote, and not a job submitted from one."""
    env = os.environ
    job_id = env.get("SLURM_JOB_ID")
    return (variables.LIBRARY in env and variables.LIMITS not in env) and (
        variables.OWNER in env or not job_id or has_tag_of(job_id)
    )


def _reading_shell() -> int:
    """Return the pid of the shell that reads this process's output.

    It need not be the parent: subshells and wrappers such as `uv run` may lie between.
    """
    shell = pid = os.getppid()
    output = ""
    with suppress(OSError):
        output = os.readlink("/proc/self/fd/1")
    while output.startswith("pipe:") and pid > 1:
        if output in _open_files(pid):
            shell = pid
        pid = proc.status(pid).parent
    return shell


def _open_files(pid: int) -> list[str]:
    files = []
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
        for entry in entries:
            with suppress(OSError):
                files.append(os.readlink(entry.path))
    return files


def tasks_here() -> int:
    """Return how many tasks run `hpcfit env` on this node, or else how many the job requested."""
    if place := find_place():
        return place.processes
    # Slurm sets SLURM_TASKS_PER_NODE even for a job that requested no number of tasks.
    asked = "SLURM_NTASKS" in os.environ or "SLURM_NTASKS_PER_NODE" in os.environ
    return (asked and not in_step() and count_on_this_node("SLURM_TASKS_PER_NODE")) or 1


def allocated_node() -> Node:
    """Describe this machine, reduced to what Slurm has granted, as not every site confines jobs."""
    node = node_at_hand()
    cores, memory, gpus = node.cores, node.memory, node.gpus
    if (place := find_place()) and shared_cpus(place) is None:
        cores *= place.processes
    if cpus := number("SLURM_CPUS_ON_NODE"):
        threads = node.threads_per_core if cpus < len(allowed_cpus()) else 1
        cores = min(cores, -(-cpus // (number("SLURM_THREADS_PER_CORE") or threads)))
    if not gpus and {"SLURM_JOB_GPUS", "SLURM_STEP_GPUS"} & os.environ.keys():
        names = device_variables(node.vendor, os.environ)
        gpus = len(listed_devices(os.environ[names[-1]])) if names else 0
    granted = (
        number("SLURM_MEM_PER_NODE")
        or (number("SLURM_MEM_PER_CPU") or 0) * (cpus or 0)
        or (number("SLURM_MEM_PER_GPU") or 0) * (number("SLURM_GPUS_ON_NODE") or gpus)
    )
    memory = min(memory, granted * MIB or memory)
    # Leave out the NUMA layout, since each rank reads the real one on its own node.
    shape = {"cores": cores, "memory": memory, "gpus": gpus, "sockets": 1}
    return node.model_copy(update=shape | {"numa": {}, "gpu_numa": ()})
