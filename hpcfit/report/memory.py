"""What a job's processes and workers really took of its memory."""

import math
from itertools import pairwise
from typing import NamedTuple

from hpcfit.core.units import MIB
from hpcfit.model.job import Job
from hpcfit.records.measurements import Growth
from hpcfit.records.plan import JobPlan
from hpcfit.report.folder import JobRecords
from hpcfit.report.ranks import RankSummary
from hpcfit.solver.memory import USABLE, worker_memory

_LEAST_GROWTH, _LEAST_SAMPLES = 128 * MIB, 9
# A worker that has this much of its own, and so large a part of what its trainer has, is taken
# to have copied the trainer's objects.
_LEAST_COPY, _COPIED_SHARE = 256 * MIB, 0.4
_MARGIN, _UNIT = 1.25, 64 * MIB


def worker_growth(job: JobRecords) -> tuple[Growth, str] | None:
    """Return the largest significant growth of a worker's memory and its host, or None."""
    grown = [(node.worker_growth, node.host) for node in job.nodes.values() if node.worker_growth]
    large = [
        (growth, host)
        for growth, host in grown
        if growth.to_bytes - growth.from_bytes >= max(_LEAST_GROWTH, growth.from_bytes / 4)
    ]
    return max(large, key=lambda each: each[0].to_bytes - each[0].from_bytes, default=None)


class TrainerGrowth(NamedTuple):
    host: str
    size: float
    bytes_per_second: float
    seconds_left: float
    """How long after the record's end the job's memory would be full."""


def trainer_growth(job: JobRecords) -> TrainerGrowth | None:
    """Return the fastest growth of a training process that went on in each quarter of its steps."""
    found = []
    for rank in {each.location: each for each in job.rank_times if each.run is None}.values():
        if not (job.plan and (node := job.nodes.get(rank.location)) and node.timeline.times):
            continue
        timeline = node.timeline
        # The last sample may be from after the process has ended.
        sampled = [each for each in timeline.times if rank.began < each < rank.until]
        if len(sampled) < _LEAST_SAMPLES:
            continue
        marks = [sampled[(len(sampled) - 1) * quarter // 4] for quarter in range(5)]
        sizes = [timeline.at("peak_trainer_bytes", mark) for mark in marks]
        grown, seconds = sizes[-1] - sizes[0], marks[-1] - marks[0]
        if (
            seconds
            and grown >= _LEAST_GROWTH
            and all(b - a > grown / 12 for a, b in pairwise(sizes))
        ):
            on_node = max(grown, timeline.gain("peak_memory_bytes", marks[0], marks[-1])) / seconds
            free = max(0, job.plan.memory_bytes - timeline.peak("peak_memory_bytes"))
            found.append(TrainerGrowth(node.host, sizes[-1], grown / seconds, free / on_node))
    return max(found, key=lambda each: each.bytes_per_second, default=None)


def largest_worker(job: JobRecords) -> int:
    return max((node.worker_bytes for node in job.nodes.values()), default=0)


def largest_process(job: JobRecords) -> int:
    return max((node.process_bytes for node in job.nodes.values()), default=0)


def workers_copy_dataset(job: JobRecords, rank: RankSummary) -> bool:
    large = largest_worker(job) >= max(_LEAST_COPY, _COPIED_SHARE * largest_process(job))
    # Size counts only for torch loaders: nnU-Net's workers are large because they hold volumes.
    return bool(worker_growth(job) or (large and rank.stats and rank.stats.kind == "torch"))


def peak_memory(job: JobRecords) -> float:
    """Return the highest memory use on any node, including staged data."""
    timelines = (node.timeline for node in job.nodes.values())
    peaks = (each.peak("peak_memory_bytes") + each.peak("peak_dev_shm_bytes") for each in timelines)
    return max(peaks, default=0)


def workers_that_fit(job: JobRecords, plan: JobPlan, rank: RankSummary) -> int:
    """Return how many workers per loader fit in memory. A new number applies to all loaders."""
    own = rank.stats.workers if rank.stats else 0
    guess = worker_memory(Job())
    # With no workers to measure, assume that each would copy a large part of the trainer's memory.
    each = _MARGIN * largest_worker(job) if own else _COPIED_SHARE * largest_process(job)
    each = max(each, guess / 4) if largest_process(job) else guess
    used = peak_memory(job) if largest_process(job) else plan.memory_bytes / 2
    loaders = max(rank.loaders_in_step, rank.live_workers / max(1, own))
    free = max(0, USABLE * plan.memory_bytes - used)
    return own + int(free // (each * loaders * plan.processes_per_node))


def measured_keys(job: JobRecords, plan: JobPlan) -> dict[str, str]:
    """Return the job's memory keys as measured, for the next submission."""
    if job.state not in ("COMPLETED", "ENDED") and not any(rank.stats for rank in job.ranks):
        return {}  # It never came to hold its model and its batches.
    sizes = {"memory_per_process": largest_process(job), "memory_per_worker": largest_worker(job)}
    # The plan counts only one loader's workers, so scale the size to cover the other loaders. For a
    # known program, the plan already adds those.
    if not plan.program:
        ranks = (rank for rank in job.ranks if rank.stats and rank.stats.workers)
        loaders = (rank.live_workers / rank.stats.workers for rank in ranks if rank.stats)
        sizes["memory_per_worker"] = int(sizes["memory_per_worker"] * max(loaders, default=1))
    most = plan.memory_bytes // plan.processes_per_node // MIB
    rounded = {key: math.ceil(_MARGIN * size / _UNIT) * _UNIT // MIB for key, size in sizes.items()}
    return {key: f"{min(size, most)}M" for key, size in rounded.items() if size}
