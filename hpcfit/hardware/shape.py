"""Work out a Slurm node's cores from its partial and overlapping counts."""

from typing import NamedTuple

from hpcfit.hardware.facts import Processor, SlurmNode


class CpuLayout(NamedTuple):
    cores: int
    """The number of physical cores, including reserved ones."""
    threads: int | None
    """The number of CPUs that Slurm counts per core."""
    sockets: int | None
    reserved: int = 0
    doubtful: bool = False
    """True if the cores may really be hardware threads."""


def slurm_shape(node: SlurmNode, processor: Processor | None = None) -> CpuLayout | None:
    """Return the node's CPU layout, using `processor` to correct threads counted as cores."""
    shape = _configured(node)
    if shape is None:
        return None
    threads = shape.threads or 1
    reserved = node.reserved_cores or len(_reserved_places(node))
    if not reserved and node.cpus and node.effective_cpus:
        reserved = max(0, node.cpus - node.effective_cpus) // threads
    if processor and processor.cores and fits(shape, processor):
        real = max(1, shape.cores * threads // processor.cores)
        reserved = -(-reserved * threads // real)
        return CpuLayout(processor.cores, real, processor.sockets or shape.sockets, reserved)
    return shape._replace(reserved=reserved)


def fits(shape: CpuLayout, processor: Processor) -> bool:
    """Return whether Slurm's and the kernel's CPU counts can describe the same machine."""
    return shape.cores * (shape.threads or 1) in (processor.cpus, processor.cores)


def _configured(node: SlurmNode) -> CpuLayout | None:
    threads = node.threads or 1
    if node.sockets and node.cores_per_socket:
        cores = node.sockets * node.cores_per_socket
        if node.cpus == cores:  # The site schedules whole cores.
            return CpuLayout(cores, 1, node.sockets, doubtful=cores == node.sockets > 8)
        if node.cpus:
            cores = min(cores, max(1, node.cpus // threads))
        counted = node.threads or (node.cpus // cores if node.cpus else None)
        return CpuLayout(cores, counted, min(node.sockets, cores))
    if not node.cpus:
        return None
    cores = max(1, node.cpus // threads)
    sockets = node.sockets or (cores // node.cores_per_socket if node.cores_per_socket else None)
    return CpuLayout(
        cores, node.threads, min(sockets or 0, cores) or None, doubtful=not node.threads
    )


def _reserved_places(node: SlurmNode) -> set[int]:
    return {cpu // (node.threads or 1) for cpu in node.reserved_cpus or ()}


def without_reserved(
    domains: dict[int, tuple[int, ...]], node: SlurmNode, shape: CpuLayout
) -> dict[int, tuple[int, ...]]:
    """Return each domain's cores, without those that Slurm reserves."""
    places = _reserved_places(node)
    if not places:
        # Slurm reserves the highest core of each socket in turn, starting at the last socket.
        sockets = shape.sockets or 1
        turns = (divmod(turn, sockets) for turn in range(shape.reserved))
        places = {(sockets - back) * (shape.cores // sockets) - 1 - lap for lap, back in turns}
    ordered = [cpu for cpus in domains.values() for cpu in cpus]
    gone = {cpu for place, cpu in enumerate(ordered) if place in places}
    kept = {name: tuple(cpu for cpu in cpus if cpu not in gone) for name, cpus in domains.items()}
    return {domain: cpus for domain, cpus in kept.items() if cpus}
