"""Assign cores and GPUs to the processes on the described node."""

from hpcfit.core.divide import Core, divide
from hpcfit.model.node import Node
from hpcfit.model.plan import Placement


def described_cores(node: Node) -> list[Core]:
    """Return the node's cores. Without `numa`, they are numbered in order over equal domains."""
    numa = node.numa
    if not numa:
        domains = max(node.sockets, min(node.cores, max(node.gpu_numa, default=0) + 1))
        edges = [index * node.cores // domains for index in range(domains + 1)]
        numa = {index: tuple(range(edges[index], edges[index + 1])) for index in range(domains)}
    return [
        Core(position * node.sockets // len(numa), domain, (cpu,))
        for position, (domain, cpus) in enumerate(sorted(numa.items()))
        for cpu in cpus
    ]


def place(
    node: Node, gpus: int, processes: int, each: int, job_cores: int
) -> tuple[Placement, ...]:
    """Return the GPU and the cores of each process.

    A job on part of a node is shown on the node's first GPUs, though Slurm may give it others.
    """
    used = [process % gpus if gpus else None for process in range(processes)]
    gpu_numa_nodes = [
        node.gpu_numa[gpu] if node.gpu_numa and gpu is not None else None for gpu in used
    ]
    cores = described_cores(node)
    shares = divide(cores if gpus and node.gpu_numa else cores[:job_cores], gpu_numa_nodes, each)
    return tuple(Placement(gpu=gpu, cpus=cpus) for gpu, cpus in zip(used, shares, strict=True))
