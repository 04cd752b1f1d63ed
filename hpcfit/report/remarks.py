"""Notes beside the verdict."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from hpcfit.core.files import tail
from hpcfit.core.notes import Note
from hpcfit.core.units import MIB, format_size, format_time
from hpcfit.core.words import count
from hpcfit.records.measurements import NodeRecord
from hpcfit.records.timeline import saving_period
from hpcfit.report.advice import restart_fix
from hpcfit.report.folder import JobRecords
from hpcfit.report.memory import trainer_growth, worker_growth
from hpcfit.report.ranks import RankSummary, StepStats
from hpcfit.report.slurm_state import DEPENDENCY_FAILED
from hpcfit.report.verdict import BUSY_GPU, STARVED, Diagnosis

_MOST_WARNINGS = 12
_LOW_GPU_MEMORY, _HIGH_GPU_MEMORY = 0.7, 0.9


def remarks(job: JobRecords, found: list[Diagnosis], chosen: Diagnosis) -> list[Note]:
    return [
        *_queue(job),
        *_failures(job),
        *_repeated(job),
        *_growth(job),
        *_stall(job),
        *(_mixed_runs(found) if job.plan and job.plan.runs else _straggler(found)),
        *_loaders(chosen),
        *_neighbour(found),
        *_gpu(job, chosen),
        *_gaps(job),
    ]


def _queue(job: JobRecords) -> Iterator[Note]:
    if job.waiting:
        yield Note("waiting", "info", f"The job waits: {job.waiting}.")
    if job.dependency_failed:
        yield Note("dependency-failed", "info", DEPENDENCY_FAILED)
    log = tail(job.folder.log(), 100_000, 1 << 20)
    if job.state == "NODE_FAIL" or "DUE TO NODE FAILURE" in log:
        nodes = "".join(re.findall(r"srun: error: Node failure on( \S+)", log)[-1:])
        again = "Submit it again" if job.state == "NODE_FAIL" else "Slurm has requeued it"
        yield Note("node-failed", "warning", f"The job's node{nodes} failed. {again}.")
    if job.state == "PREEMPTED":
        requeues = job.plan is not None and job.plan.requeuing.is_on
        fix = "" if requeues else " With --requeue, it can save in the grace time and come back."
        yield Note(
            "preempted", "warning", f"Slurm took its nodes for a job of higher priority.{fix}"
        )


def _failures(job: JobRecords) -> Iterator[Note]:
    sources = dict(reversed(job.failures))
    nodes = list(job.nodes.values())
    for node in nodes:
        if node.oom_kills:
            sources["oom-kill"] = f"the kernel on {node.host}"
    peak = max((node.timeline.peak("peak_memory_bytes") for node in nodes), default=0)
    used = ""
    if peak and job.plan:
        used = f" The most seen on a node was {format_size(peak)} of"
        used += f" {format_size(job.plan.memory_bytes)}."
    less = "Raise `memory`, or lower `workers` or `prefetch_factor`."
    if trainer_growth(job):
        less = "The training process itself keeps growing, so more memory would only delay that."
    if any(stall.action in ("stop", "requeue") for stall in job.stalls):
        sources.pop("killed", None)  # That was hpcfit, ending a hang.
    if source := sources.get("oom-kill"):
        message = f"A process was killed for lack of memory, says {source}.{used} {less}"
        yield Note("oom-kill", "warning", message)
    elif (source := sources.get("killed")) and job.state in ("FAILED", "RUNNING", "UNKNOWN"):
        message = f"A process got SIGKILL, says {source}; that is often for lack of memory.{used}"
        yield Note("killed", "warning", message)
    if source := sources.get("bus-error"):
        size = min((node.dev_shm_bytes for node in nodes), default=0)
        message = (
            f"/dev/shm{f' ({format_size(size)})' if size else ''} had no room for a batch, says "
            f"{source}. Lower `workers` or `prefetch_factor`, or keep preloaded and cached data "
            "on disk."
        )
        yield Note("bus-error", "warning", message)
    if source := sources.get("gpu-out-of-memory"):
        message = (
            f"The GPU ran out of memory, says {source}. Use a smaller batch with gradient "
            "accumulation, or gradient checkpointing."
        )
        yield Note("gpu-out-of-memory", "warning", message)


def _repeated(job: JobRecords) -> Iterator[Note]:
    """Repeat the job's own warnings. Warnings that differ only in their numbers count as one."""
    alike: dict[str, list[str]] = defaultdict(list)
    for each in job.messages:
        for warning in each.warnings:
            alike[re.sub(r"\d+", "", warning)].append(warning)
    for first, *others in list(alike.values())[:_MOST_WARNINGS]:
        times = f" {len(others) + 1} times" if others else ""
        yield Note("job-warning", "warning", f"The job warned{times}: {first}.")


def _growth(job: JobRecords) -> Iterator[Note]:
    if job.plan and (leak := trainer_growth(job)):
        rate, per = leak.bytes_per_second, "a second"
        rate, per = (rate, per) if rate >= MIB else (3600 * rate, "an hour")
        message = (
            f"The training process on {leak.host} grows steadily, by {format_size(rate)} {per}, "
            f"and has reached {format_size(leak.size)}. At that rate the job's "
            f"{format_size(job.plan.memory_bytes)} are full after another "
            f"{format_time(leak.seconds_left)}. More memory or fewer workers only delay that: look "
            "for tensors that are kept from step to step, such as losses without `.item()`."
        )
        yield Note("trainer-memory", "warning", message)
    if grown := worker_growth(job):
        growth, host = grown
        message = (
            f"A worker on {host} grew from {format_size(growth.from_bytes)} to "
            f"{format_size(growth.to_bytes)} in {format_time(growth.seconds)}. Each worker ends up "
            "with its own copy of the Python objects that it reads or caches: keep the index in "
            "NumPy arrays, and samples in hpcfit.cache."
        )
        yield Note("worker-memory", "warning", message)


def _stall(job: JobRecords) -> Iterator[Note]:
    if job.stalls:
        return  # The hang says more.
    rank = max(job.ranks, key=lambda rank: rank.waiting, default=None)
    if rank and rank.waiting > max(60, 100 * rank.stats.step_seconds if rank.stats else 0):
        message = f"When last heard of, {rank.label} on {rank.location.host} had waited "
        yield Note("stalled", "warning", f"{message}{format_time(rank.waiting)} for one batch.")


def _slowest_to_compute(
    ranks: list[tuple[RankSummary, StepStats]],
) -> tuple[RankSummary, float] | None:
    """Return the rank that is last to have its gradients, and by how long, if that matters."""
    waits = sorted(
        (rank.peer_wait, at) for at, (rank, _) in enumerate(ranks) if rank.peer_wait is not None
    )
    if len(waits) < 2:
        return None
    rank, stats = ranks[waits[0][1]]
    ahead = statistics.median(wait for wait, _ in waits[1:]) - waits[0][0]
    return (rank, ahead) if ahead >= max(0.02, stats.step_seconds / 3) else None


def _straggler(found: list[Diagnosis]) -> Iterator[Note]:
    ranks = [(each.rank, each.stats) for each in found if each.rank and each.stats]
    ranks = [(rank, stats) for rank, stats in ranks if stats.enough]
    if len(ranks) < 2:
        return
    # Compare waits first. Synchronised ranks have equal step times, since the others wait for the
    # straggler inside each step.
    *others, (rank, stats) = sorted(ranks, key=lambda each: each[1].wait_share)
    usual = statistics.median(other.wait_share for _, other in others)
    if stats.wait_share >= max(usual + STARVED, 2 * usual):
        how = f"waits for data {stats.wait_share:.0%} of the time, and the others {usual:.0%}"
    elif slow := _slowest_to_compute(ranks):
        rank, ahead = slow
        how = f"computes slowly: the others wait {format_time(ahead)} for it in each step"
    else:
        *others, (rank, stats) = sorted(ranks, key=lambda each: each[1].step_seconds)
        usual = statistics.median(other.step_seconds for _, other in others)
        if stats.step_seconds < 1.5 * usual:
            return
        how = (
            f"takes {format_time(stats.step_seconds)} per step, and the others {format_time(usual)}"
        )
    message = f"Rank {rank.rank} on {rank.location.host} {how}. Look at its GPU, its CPUs "
    yield Note("straggler", "warning", f"{message}({rank.cpus}) and its share of the data.")


def _mixed_runs(found: list[Diagnosis]) -> Iterator[Note]:
    verdicts = Counter(each.verdict for each in found if each.rank)
    if len(verdicts) > 1:
        tally = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.most_common())
        yield Note("runs-differ", "info", f"The runs differ: {tally}.")


def _loaders(chosen: Diagnosis) -> Iterator[Note]:
    if not (chosen.rank and (stats := chosen.stats) and stats.enough):
        return
    if stats.restart_share >= STARVED:
        message = f"Starting and ending epochs takes {stats.restart_share:.0%} of the time. "
        yield Note("epoch-start", "warning", message + restart_fix(stats))
    other = chosen.rank.other
    if other and other.wait >= STARVED * (stats.seconds + other.seconds):
        message = (
            f"Another DataLoader ({other.dataset}, {count(other.workers, 'worker')}) kept "
            f"{chosen.rank.label} waiting for {format_time(other.wait)}, beside "
            f"{format_time(stats.seconds)} of training."
        )
        yield Note("other-loader", "warning", message)


def _neighbour(found: list[Diagnosis]) -> Iterator[Note]:
    nodes = [each.node for each in found if each.node and each.node.has_neighbour]
    if node := max(nodes, key=lambda node: node.others, default=None):
        message = (
            f"Processes outside the job kept {node.others:.1f} of its {node.cpus:.0f} CPUs on "
            f"{node.record.host} busy. That is not the job's doing, and may have slowed it."
        )
        yield Note("neighbour", "warning", message)


def _gpu(job: JobRecords, chosen: Diagnosis) -> Iterator[Note]:
    gpu, stats = chosen.gpu, chosen.stats
    if gpu is None or chosen.verdict == "too-short":
        return  # In a short job, start-up would look like an idle GPU.
    if gpu.shared:
        message = f"A process outside the job also used GPU {gpu.device}, so its load is left out."
        yield Note("gpu-shared", "info", message)
        return
    if gpu.load is not None and gpu.load < BUSY_GPU:
        message = f"GPU {gpu.device} was busy {gpu.load:.0%} of the time."
        if chosen.verdict == "fed":
            message += (
                " Data is not the cause: look for .item() and printing in the step, small "
                "kernels, checkpoints and communication."
            )
        yield Note("gpu-load", "warning", message)
    elif (
        gpu.load is not None and stats and stats.wait_share >= STARVED and not job.ranks_train_alone
    ):
        message = f"GPU {gpu.device} shows {gpu.load:.0%} load, but waiting for another rank "
        yield Note("load-includes-waiting", "info", f"{message}counts as load too.")
    elif gpu.load is not None and stats and stats.wait_share >= STARVED:
        message = (
            f"The host waits for data {stats.wait_share:.0%} of the time, but the GPU works "
            f"through its queue meanwhile and is {gpu.load:.0%} busy."
        )
        yield Note("wait-hidden", "info", message)
    if gpu.memory and gpu.peak:
        share = gpu.peak / gpu.memory
        used = f"GPU memory peaked at {share:.0%} of {format_size(gpu.memory)}"
        if share < _LOW_GPU_MEMORY:
            yield Note("gpu-memory-low", "info", f"{used}, so a larger batch would fit.")
        elif share > _HIGH_GPU_MEMORY:
            fix = "use a smaller batch with gradient accumulation, or gradient checkpointing"
            yield Note("gpu-memory-high", "warning", f"{used}. For a margin, {fix}.")


def _gaps(job: JobRecords) -> Iterator[Note]:
    if job.damaged:
        message = f"Left out {count(len(job.damaged), 'damaged file')}, such as {job.damaged[0]}."
        yield Note("damaged-records", "warning", message)
    if job.plan is None:
        return
    if not (job.ranks or job.nodes):
        why = "the disk was full, the job's copy of hpcfit was missing, or no training began"
        why = "the job may still be starting" if job.state == "RUNNING" else why
        why = why if job.plan.monitor else "the job has `monitor: false`"
        yield Note("not-recorded", "info", f"Nothing is recorded: {why}.")
        return
    if not job.ranks:
        message = "hpcfit saw no loader and no optimizer, so it has only the figures of the node."
        yield Note("no-dataloader", "info", message)
    for rank in job.ranks:
        node = job.nodes.get(rank.location)
        if node is None:
            lack = f"{rank.location.host} has no record"
        elif not node.ended and rank.saved > _overdue(node):
            early = format_time(rank.saved - node.saved)
            lack = f"The record of {node.host} ends {early} before that of {rank.label}"
        else:
            continue
        message = f"{lack}: its monitor was killed or never ran. Data waits are not affected."
        yield Note("monitor-missing", "info", message)
        break


def _overdue(node: NodeRecord) -> float:
    """Return the time by which a running monitor would have saved twice more."""
    age = node.saved - min(node.timeline.times, default=node.saved)
    return node.saved + 2 * saving_period(age) + 1
