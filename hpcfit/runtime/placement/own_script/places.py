"""Finding which launcher started this process, with its rank and the ranks on its node."""

import os
import re
from typing import NamedTuple

from hpcfit.runtime.context import number


class RankVariables(NamedTuple):
    mark: str
    """A variable that only this launcher sets."""
    local_rank: str
    processes: str
    rank: str
    world_size: str


def _open_mpi_names(*names: str) -> list[str]:
    return [f"OMPI_COMM_WORLD_{name}" for name in names]


# `accelerate launch` calls torchrun.
TORCHRUN = RankVariables(
    "TORCHELASTIC_RUN_ID", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE"
)
DEEPSPEED = RankVariables("CROSS_RANK", "LOCAL_RANK", "LOCAL_SIZE", "RANK", "WORLD_SIZE")
OPEN_MPI = RankVariables(*_open_mpi_names("RANK", "LOCAL_RANK", "LOCAL_SIZE", "RANK", "SIZE"))
MPICH = RankVariables(
    "MPI_LOCALNRANKS", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE"
)
SRUN = RankVariables(
    "SLURM_STEP_ID",
    "SLURM_LOCALID",
    "SLURM_STEP_TASKS_PER_NODE",
    "SLURM_PROCID",
    "SLURM_STEP_NUM_TASKS",
)
BY_HAND = TORCHRUN._replace(mark="LOCAL_WORLD_SIZE")
# Each launcher may run inside a later one, and then inherits its variables. BY_HAND comes last,
# since its variables may be copies of srun's.
_LAUNCHERS = (TORCHRUN, DEEPSPEED, OPEN_MPI, MPICH, SRUN, BY_HAND)


class Place(NamedTuple):
    launcher: RankVariables
    local_rank: int
    processes: int
    """The number of processes on this node."""
    rank: int
    world_size: int


def count_on_this_node(name: str) -> int | None:
    """Return this node's count from a variable in Slurm's format, such as `4(x2),3`."""
    node = number("SLURM_NODEID") or 0
    for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(name, "")):
        if (node := node - int(times or 1)) < 0:
            return int(count)
    return None


def find_place() -> Place | None:
    """Return this process's launcher and ranks, or None if it seems to be alone on its node."""
    for launcher in (each for each in _LAUNCHERS if each.mark in os.environ):
        read = count_on_this_node if launcher is SRUN else number
        local_rank, processes = number(launcher.local_rank), read(launcher.processes) or 0
        # A node's only task is often the launcher of its ranks.
        least = 1 if launcher in (TORCHRUN, DEEPSPEED) else 2
        if local_rank is None or local_rank >= processes or processes < least:
            continue
        rank, world_size = number(launcher.rank) or 0, number(launcher.world_size) or processes
        if launcher is TORCHRUN and world_size == processes * (number("GROUP_WORLD_SIZE") or 0):
            local_rank = rank % processes  # With --virtual-local-rank, LOCAL_RANK is always 0.
        return Place(launcher, local_rank, processes, rank, world_size)
    return None
