"""The rules that divide cores. The solver applies them to the described node, the runtime to
the real affinity mask."""

from collections.abc import Sequence
from typing import NamedTuple

MAX_WORKERS = 32
MOST_IO_WORKERS = 2 * MAX_WORKERS
"""The limit on workers that mostly wait for storage."""


class Core(NamedTuple):
    """A physical core. Cores sort by socket and NUMA domain, whatever their CPU ids."""

    socket: int
    domain: int
    cpus: tuple[int, ...]


def default_workers(cores: int, *, gpu: bool) -> int:
    """Return the default number of DataLoader workers for a process with this many cores."""
    if not gpu:
        return min(cores // 4, MAX_WORKERS)
    return min(cores - 1 if cores >= 4 else cores, MAX_WORKERS)


def divide(
    cores: Sequence[Core], gpu_numa_nodes: Sequence[int | None], each: int | None = None
) -> list[tuple[int, ...]]:
    """Give every process an equal number of cores, and return the CPU ids of each.

    `gpu_numa_nodes` has the NUMA domain of each process's GPU, or None. `each` caps the cores of
    one process. With fewer cores than processes, neighbours share a core.
    """
    ordered = sorted(cores)
    share = max(1, min(len(ordered) // len(gpu_numa_nodes), each or len(ordered)))
    domains = {core.domain for core in ordered}
    if len(ordered) < len(gpu_numa_nodes) or not domains.intersection(gpu_numa_nodes):
        starts = (
            index * len(ordered) // len(gpu_numa_nodes) for index in range(len(gpu_numa_nodes))
        )
        shares = [ordered[start : start + share] for start in starts]
    else:
        shares = _near_gpus(ordered, gpu_numa_nodes, share)
    return [tuple(sorted(cpu for core in share for cpu in core.cpus)) for share in shares]


def _near_gpus(
    cores: list[Core], gpu_numa_nodes: Sequence[int | None], share: int
) -> list[list[Core]]:
    free: dict[int, list[Core]] = {}
    for core in cores:
        free.setdefault(core.domain, []).append(core)
    sockets = {domain: members[0].socket for domain, members in free.items()}
    shares: list[list[Core]] = [[] for _ in gpu_numa_nodes]

    def take(process: int, domain: int, most: int) -> None:
        number = min(most, share - len(shares[process]))
        shares[process] += free[domain][:number]
        del free[domain][:number]

    for domain, members in free.items():
        local_processes = [
            process for process, numa_node in enumerate(gpu_numa_nodes) if numa_node == domain
        ]
        even = len(members) // max(1, len(local_processes))
        for process in local_processes:
            take(process, domain, even)

    def distance(numa_node: int | None, domain: int) -> tuple[int, int]:
        if numa_node is None:
            return 2, domain
        # Domains are numbered like the leaves of a tree, so XOR pairs 2 with 3, not with 1.
        return int(sockets.get(numa_node) != sockets[domain]), numa_node ^ domain

    # Assign the nearest pairs first, so that no process takes cores that are nearer to another.
    pairs = sorted(
        (distance(numa_node, domain), process, domain)
        for process, numa_node in enumerate(gpu_numa_nodes)
        for domain in free
        if len(shares[process]) < share
    )
    for _, process, domain in pairs:
        take(process, domain, share)
    return shares


def loader_arguments(workers: int, *, gpu: bool, prefetch: int = 2) -> dict[str, int]:
    """Return a DataLoader's keyword arguments.

    A DataLoader without workers refuses a prefetch factor, so that is left out.
    """
    arguments = {"num_workers": workers, "pin_memory": gpu, "persistent_workers": workers > 0}
    return {**arguments, "prefetch_factor": prefetch} if workers else arguments
