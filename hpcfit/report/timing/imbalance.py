"""Notes on GPUs and ranks that wait for one other rank, or that have nothing to do."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from hpcfit.core.notes import Note
from hpcfit.core.units import GIB, format_time
from hpcfit.core.words import count
from hpcfit.report.folder import JobRecords
from hpcfit.report.ranks import RankTime
from hpcfit.report.timing.budget import PARTS, Budget

_NOTABLE_SHARE, _LEAST_SECONDS = 0.1, 2
_MOST_HOSTS = 3


def notes(job: JobRecords, budget: Budget) -> Iterator[Note]:
    if job.plan and not job.plan.runs:
        yield from _idle_gpus(job)
        yield from _lone_work(job, budget)


def _most_at_once(ranks: list[RankTime]) -> int:
    changes = [(each.python_started, 1) for each in ranks] + [(each.saved, -1) for each in ranks]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def _idle_gpus(job: JobRecords) -> Iterator[Note]:
    assert job.plan is not None
    held, by_host = job.plan.held_gpus or job.plan.gpus_per_node, defaultdict(list)
    stepping = [rank for rank in job.ranks if rank.stats]
    latest = max((rank.location.attempt for rank in stepping), default=None)
    # Count processes, since trainings that a user's own script runs side by side are all rank 0.
    for each in job.rank_times:
        if each.location.attempt == latest:
            by_host[each.location.host].append(each)
    nodes = {place.host: node for place, node in job.nodes.items() if place.attempt == latest}
    idle = {}
    for host in dict.fromkeys([*by_host, *nodes]) if stepping else ():
        node, ranks = nodes.get(host), by_host[host]
        # One process may drive several GPUs, which only their memory shows.
        filled = (
            sum(
                node.timeline.peak(f"peak_gpu{index}_bytes") > GIB
                for index in range(len(node.gpus))
            )
            if node
            else 0
        )
        if (unused := held - max(_most_at_once(ranks), filled)) > 0:
            idle[host] = unused
    if idle:
        named = [f"{unused} of {held} on {host}" for host, unused in idle.items()]
        more = f" and {len(named) - _MOST_HOSTS} more hosts" if len(named) > _MOST_HOSTS else ""
        message = (
            f"{count(sum(idle.values()), 'GPU')} had no rank that trained: "
            f"{', '.join(named[:_MOST_HOSTS])}{more}. Start a rank for each GPU, or ask for fewer."
        )
        yield Note("idle-gpu", "warning", message)


def _lone_work(job: JobRecords, budget: Budget) -> Iterator[Note]:
    least = max(_LEAST_SECONDS, _NOTABLE_SHARE * budget.elapsed)
    alone = [(work, node.host) for node in job.nodes.values() for work in node.lone_work]
    for work, host in [each for each in alone if each[0].pool_processes][:1]:
        message = (
            f"Rank {work.rank} on {host} ran {count(work.pool_processes, 'process')} on the "
            f"{count(work.cpus, 'CPU')} that it is pinned to, while the other ranks' CPUs were "
            "idle. Prepare the data in a CPU job before the training."
        )
        yield Note("pinned-pool", "warning", message)
    found = [(work.seconds, work.rank, host, "worked outside its steps") for work, host in alone]
    latest = max((each.location.attempt for each in job.rank_times), default=0)
    ranks = [each for each in job.rank_times if each.location.attempt == latest]
    for part in ("checkpoint", "validation") if len({each.rank for each in ranks}) > 1 else ():
        *others, most = sorted(ranks, key=lambda each: each.timeline.total(part))
        usual = statistics.median(each.timeline.total(part) for each in others)
        if usual < most.timeline.total(part) / 2:
            seconds = most.timeline.total(part) - usual
            found.append((seconds, most.rank, most.location.host, f"was busy with {PARTS[part]}"))
    for seconds, rank, host, doing in sorted(found)[-1:]:
        if seconds >= least:
            message = f"Rank {rank} on {host} {doing} for {format_time(seconds)}, while the other "
            yield Note("rank-works-alone", "warning", f"{message}ranks and their GPUs waited.")
