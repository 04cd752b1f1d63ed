"""What to change, for each verdict."""

import math
import statistics
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from hpcfit.core.divide import MAX_WORKERS, MOST_IO_WORKERS, default_workers
from hpcfit.core.units import GIB, format_size
from hpcfit.core.words import count
from hpcfit.model.job import Job
from hpcfit.records.plan import JobPlan
from hpcfit.records.survey import SURVEY, survey_file
from hpcfit.report.boost import decoded
from hpcfit.report.folder import JobRecords
from hpcfit.report.memory import (
    largest_worker,
    peak_memory,
    trainer_growth,
    workers_copy_dataset,
    workers_that_fit,
)
from hpcfit.report.ranks import LEAST_STEPS, RankSummary, StepStats
from hpcfit.report.verdict import POOLED, STARVED, TOO_MANY_THREADS, Diagnosis, NodeUse
from hpcfit.solver.memory import worker_memory
from hpcfit.solver.remedies import boost_advice

_MARGIN = 1.3
# This factor leaves room for what an average hides: validation, checkpoints and the file cache.
_RESERVE = 1.5
_SETTLED_SECONDS = 300
_EXCLUSIVE = "sbatch: {exclusive: true}"


class Advice(NamedTuple):
    message: str
    lines: tuple[str, ...] = ()
    """Lines for job.yaml. A comment stands for one that only the user can complete."""


def advise(job: JobRecords, diagnosis: Diagnosis, *, failed: bool) -> list[Advice]:
    plan = job.plan
    if plan is None:
        return []
    match diagnosis.verdict:  # mypy reports any verdict that has no case here.
        case "too-short":
            return [] if failed else list(_too_short(job, plan, diagnosis))
        case "unmeasured":
            return [Advice("Compare the step's time with a few numbers of workers.")]
        case "fed":
            # A failed job's usage says little about what a complete job needs.
            spare = (*_give_back(job, plan, diagnosis), *_share_the_gpu(plan, diagnosis))
            return [] if failed else list(spare)
        case "oversubscribed":
            return list(_reduce_threads(plan, diagnosis, diagnosis.node)) if diagnosis.node else []
        case "input-io":
            return _feed(job, plan, diagnosis, list(_feed_io(job, plan, diagnosis)))
        case "input-cpu":
            found = _feed(job, plan, diagnosis, list(_feed_cpu(job, plan, diagnosis)))
            return [_without_more_gpus(plan, each) for each in found]


def _without_more_gpus(plan: JobPlan, advice: Advice) -> Advice:
    """Keep `exclusive` only if the job has all of a node's GPUs, since it would be given them."""
    has_all = plan.node_gpus and plan.node_gpus == plan.held_gpus
    return advice if has_all or _EXCLUSIVE not in advice.lines else advice._replace(lines=())


def _feed(
    job: JobRecords, plan: JobPlan, diagnosis: Diagnosis, advice: list[Advice]
) -> list[Advice]:
    rank, stats = diagnosis.rank, diagnosis.waits
    if stats and stats.wait_share < STARVED:
        return [Advice(restart_fix(stats))]
    if stats and stats.restarts_cost_most:
        return [Advice(restart_fix(stats)), *_boost(job, plan, stats), *advice]
    waits = [each.stats.wait_share for each in job.ranks if each.stats and each.stats.enough]
    if rank and stats and rank.run is None and statistics.median_low(waits or [1]) < STARVED / 2:
        # The other ranks keep up, so neither the node nor the pipeline is too slow.
        first = f"Other ranks keep up, so first look for what sets {rank.label} apart."
        return [Advice(first), *(each for each in advice if each.lines)]
    # Advice that only changes job keys comes before boost: it is as cheap to try, its gain is
    # known, and it may be enough.
    keys = list(takewhile(lambda each: each.lines and each.lines[0][0] != "#", advice))
    rest = advice[len(keys) :]
    return [*keys, *_boost(job, plan, stats), *rest] if rest else keys


def _boost(job: JobRecords, plan: JobPlan, stats: StepStats | None) -> list[Advice]:
    if stats and (why := boost_advice(SURVEY.read(survey_file(job.folder, stats.dataset)))):
        return [Advice(why, ("boost: all" if "workers" in plan.boost else "boost: true",))]
    if (store := decoded(job)) and store.full:
        share = store.hits / max(1, store.hits + store.misses)
        why = f"Boost had room for the files of {share:.0%} of the reads. Give it more `memory`, "
        return [Advice(why + "or a larger `cache_size`, or stage the data on disk and not in RAM.")]
    return []


def restart_fix(stats: StepStats) -> str:
    if stats.workers and not stats.persistent and stats.workers_source != "loader_kwargs":
        return (
            "Keep one DataLoader for all epochs and give it persistent_workers=True, as "
            "hpcfit.loader_kwargs() does."
        )
    if stats.workers and stats.workers_source == "loader_kwargs":
        return "Make the DataLoader once and not for each epoch, or else make the epochs longer."
    return "Make the epochs longer: each one begins with no batch loaded ahead."


def _too_short(job: JobRecords, plan: JobPlan, diagnosis: Diagnosis) -> Iterator[Advice]:
    if not plan.monitor:
        yield Advice("Switch recording on.", ("monitor: true",))
    elif job.ranks:
        least = diagnosis.stats.least_steps if diagnosis.stats else LEAST_STEPS
        again = "Ask again after" if job.state == "RUNNING" else "Run it for"
        yield Advice(f"{again} at least {least} steps and a few seconds, not counting warm-up.")


def _workers_arrive(plan: JobPlan, stats: StepStats) -> bool:
    if stats.workers_source is None:  # Older records lack this field.
        return stats.workers == plan.workers and any("{workers}" in word for word in plan.command)
    return stats.workers_source != "script"


def _set_workers(plan: JobPlan, stats: StepStats | None, workers: int, why: str) -> Advice:
    if stats and stats.kind == "dali":
        why = why.replace("worker", "thread")
        if stats.workers_source != "loader_kwargs":
            why += " The script must take the number from {threads} or hpcfit.dali_kwargs()."
        return Advice(why, ("loader: dali", f"threads_per_worker: {workers}"))
    lines = [f"workers: {workers}", "threads_per_worker: 1"]
    if stats and stats.iterable and not plan.workers_are_safe:
        why += " Each worker of an IterableDataset must read its own shard, or samples repeat."
    if stats and not _workers_arrive(plan, stats):
        plain = stats.workers > 1 and not stats.iterable
        if stats.kind == "torch" and (plain or plan.workers_are_safe):
            lines += [] if plan.override_workers else ["override_workers: true"]
        else:
            why += " The script must take the number from {workers}"
            why += " or hpcfit.loader_kwargs()." if stats.kind == "torch" else "."
            if stats.kind == "torch" and not stats.iterable:
                why += " If its dataset works with several workers, --override-workers with "
                why += "--workers-are-safe does that with no edit."
    return Advice(why, tuple(lines))


def _in_each(workers: int, loaders: int) -> str:
    return count(workers, "worker") + f" in each of the {loaders} loaders" * (loaders > 1)


def _more_workers(
    job: JobRecords, plan: JobPlan, rank: RankSummary, stats: StepStats, most: int, why: str
) -> Iterator[Advice]:
    """Advise more workers, if they would help and fit in memory.

    `most` is the number that the cores allow for all loaders together. `why` is a format string
    with a field for the number.
    """
    loaders = rank.loaders_in_step
    wanted = min(stats.costs.workers_needed(_MARGIN), max(1, most // loaders))
    if wanted <= stats.workers or (
        stats.workers_source == "boost" and stats.workers > plan.workers
    ):
        return
    if workers_copy_dataset(job, rank):
        yield Advice(
            f"More workers would each add {format_size(largest_worker(job))}, since each copies "
            "the Python objects that it reads. First keep the dataset's index in NumPy arrays."
        )
    elif (workers := min(wanted, workers_that_fit(job, plan, rank))) > stats.workers:
        limit = " The job's memory holds no more." if workers < wanted else ""
        yield _set_workers(plan, stats, workers, why.format(_in_each(workers, loaders)) + limit)
    else:
        size = format_size(plan.memory_bytes)
        yield Advice(f"More workers would help, but do not fit in {size}. Raise `memory` first.")


def _on_cpu_share(stats: StepStats, node: NodeUse | None) -> float:
    """Return the share of a core that a worker needs. It is never 0, so that it can divide."""
    return max(0.01, 1 - stats.blocked_share(node.own_share if node else 1))


def _feed_cpu(job: JobRecords, plan: JobPlan, diagnosis: Diagnosis) -> Iterator[Advice]:
    _, rank, node = diagnosis
    stats = diagnosis.waits
    if rank and stats and not (node and node.saturated):
        filling = int(rank.cores / _on_cpu_share(stats, node)) - 1
        most = max(default_workers(rank.cores, gpu=True), filling)
        why = f"Use {{}}: {rank.label} has {count(rank.cores, 'core')}, and only "
        why += f"{count(rank.workers_in_step or 1, 'process')} to load its data."
        for advice in _more_workers(job, plan, rank, stats, min(most, MAX_WORKERS), why):
            yield advice
            limit = min(
                most // rank.loaders_in_step, MAX_WORKERS, workers_that_fit(job, plan, rank)
            )
            if advice.lines and limit >= stats.costs.workers_needed():
                return
    # Time queued for a CPU is left out, so that other jobs on the node do not affect this test.
    if (
        rank
        and stats
        and rank.workers_in_step * (1 - stats.blocked_share(0)) >= TOO_MANY_THREADS * rank.cores
    ):
        yield _fewer_workers(plan, rank, rank.cores)
    if node and node.has_neighbour and not node.saturated:
        own = "Before changing the pipeline, run the job where it has its cores to itself."
        lines = () if plan.local or plan.whole_nodes else (_EXCLUSIVE,)
        yield Advice(own, lines)
        return
    if rank and stats:
        yield Advice(_shortfall(plan, rank, stats))
    yield Advice(f"Make samples cheaper: {', or '.join(_cheaper_samples(plan, stats))}.")


def _cheaper_samples(plan: JobPlan, stats: StepStats | None) -> Iterator[str]:
    kind = stats.kind if stats else "torch"
    if kind == "dali":
        yield "move decoding and transforms to DALI's `mixed` and `gpu` devices"
        return
    yield "shrink them before other transforms (`hpcfit tune` times each stage)"
    if kind == "torch" and plan.gpus_per_node and plan.gpu_vendor == "nvidia":
        yield "load on the GPU with DALI"


def _fewer_workers(plan: JobPlan, rank: RankSummary | None, cores: int) -> Advice:
    loaders = rank.loaders_in_step if rank else 1
    workers = max(1, default_workers(cores, gpu=True) // loaders)
    number = _in_each(workers, loaders)
    why = f"Use {number}: more only take turns on a process's {count(cores, 'core')}."
    return _set_workers(plan, rank.stats if rank else None, workers, why)


def _shortfall(plan: JobPlan, rank: RankSummary, stats: StepStats) -> str:
    needed = stats._replace(workers=min(stats.workers, rank.cores)).costs.loading_cores_needed()
    what = "GPU" if plan.gpus_per_node else "trainer"
    if needed <= rank.cores:
        return f"More workers will not help: the {what} cannot take batches from them any faster."
    return (
        f"This node cannot feed this {what} with this pipeline: that takes about "
        f"{count(needed, 'core')}, and {rank.label} has {rank.cores}."
    )


def _feed_io(job: JobRecords, plan: JobPlan, diagnosis: Diagnosis) -> Iterator[Advice]:
    _, rank, node = diagnosis
    if rank and (stats := diagnosis.waits):
        most = min(MOST_IO_WORKERS, math.ceil(_MARGIN * rank.cores / _on_cpu_share(stats, node)))
        why = "A worker needs no core while it waits for storage, so use {} on the "
        yield from _more_workers(job, plan, rank, stats, most, f"{why}{count(rank.cores, 'core')}.")
    if plan.preload == "off":
        why = "Preload the data onto the node, and have the script read it from {data}."
        yield Advice(why, ("# data: {path: /path/to/data, preload: auto}",))
    elif plan.preload == "disk":
        why = "Check that the script reads from {data}. If the data fits in RAM, preload it there."
        yield Advice(why, ("# data: {path: /path/to/data, preload: ram}",))
    else:
        yield Advice(
            "The data is in RAM, so the workers wait for something else. Check that the script "
            "reads from {data}, and look for network calls, locks and subprocesses."
        )


def _reduce_threads(plan: JobPlan, diagnosis: Diagnosis, node: NodeUse) -> Iterator[Advice]:
    cores = max(1, round(node.cores / plan.processes_per_node))
    cores = diagnosis.rank.cores if diagnosis.rank else cores
    stats = diagnosis.waits
    limits: dict[str, int] = {}
    # Skip small groups: a trainer has one thread per worker queue, which is not a thread pool and
    # uses little CPU.
    least = max((group.runnable_seconds for group in node.runnable_groups), default=0) / 2
    large = (group for group in node.runnable_groups if group.runnable_seconds >= least)
    pooled = [group for group in large if group.threads >= POOLED]
    for group in pooled:
        threads = 1 if group.worker else max(1, round(node.cores / max(1, group.processes)) - 1)
        # In a DataLoader worker, torch uses one thread whatever these two variables say.
        spared = ("OMP_NUM_THREADS", "MKL_NUM_THREADS") if group.worker and stats else ()
        loose = [name for name, limit in group.pools.items() if limit is None or limit > threads]
        loose = [name for name in loose if name not in spared] or loose
        limits |= {name: min(threads, limits.get(name, threads)) for name in loose}
        if not loose:
            yield Advice(
                f"The threads of {group.program} ignore the environment's limits. Look in the "
                "script for torch.set_num_threads, cv2.setNumThreads, threadpool_limits and its "
                f"own pools, and give them {count(threads, 'thread')}."
            )
    if limits:
        lines = ("env:", *(f"  {name}: {value}" for name, value in sorted(limits.items())))
        yield Advice("Limit the thread pools.", lines)
    rank = diagnosis.rank
    if rank.workers_in_step > cores if rank and stats else not pooled:
        yield _fewer_workers(plan, rank, cores)
    elif not pooled:
        yield Advice("Start fewer processes: these are more than the training loader's workers.")


def _give_back(job: JobRecords, plan: JobPlan, diagnosis: Diagnosis) -> Iterator[Advice]:
    if plan.whole_nodes or diagnosis.node is None:
        return  # The site charges for the whole node anyway.
    at_once = plan.processes_per_node
    # Packed runs come and go, so go by the share of their cores that was in use.
    busy = diagnosis.node.used / diagnosis.node.cores * plan.cores_per_process
    cores = math.ceil(_RESERVE * busy) + 1
    if cores <= 0.75 * plan.cores_per_process and not diagnosis.node.saturated:
        why = f"Ask for fewer cores: a process kept {busy:.1f} of {plan.cores_per_process} busy."
        lines = [f"cores_per_process: {cores}"]
        if plan.workers >= cores:
            why += " Keep the workers, which cost no CPU while idle."
            lines += [f"workers: {plan.workers}", "threads_per_worker: 1"]
        yield Advice(why, tuple(lines))
    peak = peak_memory(job)
    # With less memory, the next plan would drop workers.
    planned = 2 * at_once * plan.workers * worker_memory(Job())
    memory = math.ceil(max(_RESERVE * peak + GIB, planned) / GIB)
    growing = any(node.worker_growth or node.oom_kills for node in job.nodes.values())
    growing |= trainer_growth(job) is not None
    # A job that was cut short, or has only just begun, may not have validated or saved yet.
    seen_enough = job.state in ("COMPLETED", "ENDED") or diagnosis.node.seconds >= _SETTLED_SECONDS
    if memory * GIB <= 0.75 * plan.memory_bytes and seen_enough and not (growing or job.failures):
        why = f"Ask for less memory: a node used at most {format_size(peak)} of "
        why += f"{format_size(plan.memory_bytes)}, not counting cached files."
        yield Advice(why, (f"memory: {memory}G",))


def _share_the_gpu(plan: JobPlan, diagnosis: Diagnosis) -> Iterator[Advice]:
    gpu, now = diagnosis.gpu, plan.processes_per_gpu
    if not (gpu and gpu.load and gpu.memory):
        return
    grown = (now + 1) / now
    if gpu.load * grown > 1.2 or gpu.peak * grown > 0.9 * gpu.memory:
        return
    why = f"There is room for another run on the GPU: it was {gpu.load:.0%} busy, "
    why += f"and {format_size(gpu.peak)} of {format_size(gpu.memory)} was in use."
    line = f"processes_per_gpu: {now + 1}"
    yield Advice(why, (line,) if plan.runs else (f"# {line}  (with `runs`)",))
