"""One memory budget for a node: processes, workers, batches, staged data and the cache."""

from hpcfit.core.errors import InputError
from hpcfit.core.units import GIB, MIB, format_size
from hpcfit.model.job import Job
from hpcfit.model.node import Node
from hpcfit.model.plan import Memory, Preload

# Spec sheets overstate what Slurm gives out: a "512G" node may offer 480G.
USABLE = 0.9
# These guesses apply until the job or `hpcfit tune` gives real figures.
PROCESS_MEMORY = 4 * GIB
WORKER_MEMORY = 512 * MIB
BATCH_MEMORY = 64 * MIB
# The guesses may be low, so a cache without `cache_size` takes only this share of free memory.
CACHE_SHARE = 0.8


def available_memory(node: Node, job: Job, share: float) -> int:
    if job.memory is None:
        safe = int(node.memory * share * USABLE)
        unit = GIB if safe >= 16 * GIB else MIB
        return max(MIB, safe // unit * unit)
    if job.memory > node.memory:
        cause = f"the job asks for {format_size(job.memory)}; a node has {format_size(node.memory)}"
        raise InputError(
            cause, "ask for less, or leave it out to get the GPUs' share", key="memory"
        )
    return job.memory


def process_memory(job: Job, available: int, processes: int) -> int:
    return job.memory_per_process or max(1, min(PROCESS_MEMORY, available // (2 * processes)))


def _batches_in_flight(job: Job) -> int:
    """Return the bytes that one worker's prefetched batches take.

    Batches for a GPU are pinned, and torch rounds pinned memory up to a power of two.
    """
    size = int(job.measured.batch_memory or BATCH_MEMORY)
    return job.prefetch_factor * (size if job.gpus_per_node == 0 else 1 << (size - 1).bit_length())


def worker_memory(job: Job) -> int:
    return (job.memory_per_worker or WORKER_MEMORY) + _batches_in_flight(job)


def set_aside(job: Job) -> int:
    """Return the memory that the job explicitly reserves for its cache and for data in RAM."""
    return (job.cache_size or 0) + ((job.data.size or 0) if job.data.preload == "ram" else 0)


def workers_that_fit(job: Job, available: int, processes: int) -> int:
    free = available - set_aside(job) - processes * process_memory(job, available, processes)
    return max(0, free // (processes * worker_memory(job)))


def budget(
    node: Node, job: Job, available: int, whole: bool, processes: int, workers: int
) -> tuple[Memory, Preload]:
    needs = {
        "processes": processes * process_memory(job, available, processes),
        "workers": processes * workers * (job.memory_per_worker or WORKER_MEMORY),
        "batches": processes * workers * _batches_in_flight(job),
        "data": 0,
        "cache": job.cache_size or 0,
    }
    if needs["processes"] > available:
        cause = (
            f"{processes} × {format_size(needs['processes'] // processes)} = "
            f"{format_size(needs['processes'])}; the job has {format_size(available)}"
        )
        raise InputError(
            cause, "ask for more `memory` or fewer processes", key="memory_per_process"
        )
    shm = node.site.shm_size or node.memory // 2
    if job.cache_size and (problem := _misfit(needs, available, shm)):
        fix = "make it smaller, or keep the cache on disk with `folder=`"
        raise InputError(problem, fix, key="cache_size")
    preload = _preload(node, job, _misfit({**needs, "data": job.data.size or 0}, available, shm))
    if preload.mode == "ram":
        needs["data"] = job.data.size or 0
    free = min(available - sum(needs.values()), shm - needs["batches"] - needs["data"])
    cache = job.cache_size or max(0, int(free * CACHE_SHARE))
    memory = Memory(
        available_bytes=available, whole_node=whole, needs_bytes=needs, cache_bytes=cache
    )
    return memory, preload


def _misfit(needs: dict[str, int], available: int, shm: int) -> str | None:
    """Return the sum that exceeds the job's memory or /dev/shm as text, or None if all fits."""
    shared = {use: needs[use] for use in ("batches", "data", "cache")}
    for parts, room, holder in ((needs, available, "the job has"), (shared, shm, "/dev/shm holds")):
        if sum(parts.values()) > room:
            terms = " + ".join(f"{format_size(size)} {use}" for use, size in parts.items() if size)
            return f"{terms} = {format_size(sum(parts.values()))}, and {holder} {format_size(room)}"
    return None


def _preload(node: Node, job: Job, ram_problem: str | None) -> Preload:
    data, site = job.data, node.site
    if data.path is None:
        if data.preload in ("ram", "disk"):
            raise InputError("there is no data to preload", "add --data PATH", key="data.preload")
        return Preload(mode="off", reason="the job names no data")

    disk_problem = None
    if site.scratch is None:
        disk_problem = "the node file names no `site.scratch`"
    elif data.size and site.scratch_size and data.size > site.scratch_size:
        sizes = format_size(data.size), format_size(site.scratch_size)
        disk_problem = "the data is {}, and the local scratch holds {}".format(*sizes)

    if data.preload == "ram" and ram_problem and data.size:
        fix = "use `preload: auto` or `disk`, or ask for more of the node"
        raise InputError(f"the data does not fit in RAM: {ram_problem}", fix, key="data.preload")
    if data.preload == "disk" and disk_problem:
        fix = "name a large enough local disk as `site.scratch`, or use `preload: auto`"
        raise InputError(disk_problem, fix, key="data.preload")
    if data.preload != "auto":
        return Preload(mode=data.preload, reason="set by the job", size_bytes=data.size)
    if data.size and not ram_problem:
        return Preload(mode="ram", reason="it fits in RAM", size_bytes=data.size)
    why = f"not in RAM: {ram_problem}" if data.size else "not in RAM: its size is unknown"
    if disk_problem:
        return Preload(mode="off", reason=f"{why}; {disk_problem}", size_bytes=data.size)
    return Preload(mode="disk", reason=why, size_bytes=data.size)
