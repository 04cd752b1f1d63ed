"""Split a process's cores into workers and threads, and set the thread pool limits to match."""

from typing import NamedTuple

from hpcfit.core.divide import MAX_WORKERS, default_workers
from hpcfit.core.threads import pool_limits
from hpcfit.core.words import count
from hpcfit.model.job import Job
from hpcfit.records import variables


class Split(NamedTuple):
    workers: int
    threads: int
    trainer_threads: int
    reasons: dict[str, str]


def split_cores(
    job: Job, cores: int, gpu: bool, memory_holds: int, *, computes: bool = False
) -> Split:
    if job.loader == "dali":
        return _dali(job, cores, gpu)
    if computes:
        reasons = {
            "workers": "a CPU job whose command takes no {workers}",
            "threads_per_worker": "without workers, the process has all its cores",
        }
        return Split(0, cores, cores, reasons)
    workers, why_workers = _workers(job, cores, gpu, memory_holds)
    if job.threads_per_worker:
        threads, why = job.threads_per_worker, "set by the job"
    elif not gpu:
        threads, why = 1, "without GPUs, the trainer gets the other cores"
    elif workers:
        threads = max(1, cores // workers)
        why = f"{count(cores, 'core')} / {count(workers, 'worker')}"
        why += ", and at least 1" if workers > cores else ""
    else:
        threads, why = cores, "without workers, the process loads with all its cores"
    trainer = threads if gpu else max(1, cores - workers * threads)
    return Split(workers, threads, trainer, {"workers": why_workers, "threads_per_worker": why})


def _workers(job: Job, cores: int, gpu: bool, memory_holds: int) -> tuple[int, str]:
    workers = default_workers(cores, gpu=gpu)
    if job.workers is not None:
        return job.workers, f"set by the job; the rule of thumb gives {workers}"
    if workers == MAX_WORKERS:
        why = "rule of thumb: one trainer cannot take batches from more"
    elif not gpu:
        why = "rule of thumb: a quarter of the cores load, and the rest train"
    elif workers < cores:
        why = "rule of thumb: one per core, less one core for the trainer"
    else:
        why = "rule of thumb: one per core"
    if job.threads_per_worker and workers * job.threads_per_worker > cores:
        workers = max(1, cores // job.threads_per_worker)
        why = f"{count(cores, 'core')} / {count(job.threads_per_worker, 'thread')}"
    if workers > memory_holds:
        return memory_holds, "what the memory holds"
    return workers, why


def _dali(job: Job, cores: int, gpu: bool) -> Split:
    threads = job.threads_per_worker or max(1, default_workers(cores, gpu=gpu))
    reasons = {
        "workers": "DALI loads in threads, not in workers",
        "threads_per_worker": "the threads of the process's DALI pipeline",
    }
    return Split(0, threads, 1 if gpu else max(1, cores - threads), reasons)


def loader_threads(job: Job, split: Split) -> int:
    """Return the size of the libraries' thread pools. With DALI it is 1: DALI has its own pool."""
    return 1 if job.loader == "dali" else split.threads


def limits(job: Job, split: Split, cores: int) -> dict[str, str]:
    """Return the environment variables that must be set before Python starts."""
    pools = pool_limits(cores, split.workers, split.trainer_threads, loader_threads(job, split))
    return pools | {variables.WORKERS: str(split.workers), variables.THREADS: str(split.threads)}


def other_splits(cores: int, workers: int) -> list[tuple[int, int]]:
    """Return other (workers, threads) pairs that would fill the same cores."""
    default = default_workers(cores, gpu=True)
    counts = {default, *(cores // threads for threads in (2, 3, 4, 6))} - {0, workers}
    return [(each, cores // each) for each in sorted(counts, reverse=True) if each <= default]
