"""Decides a job's verdict. The thresholds are rules of thumb."""

from collections import defaultdict
from typing import Literal, NamedTuple

from hpcfit.records.measurements import NodeRecord, RunnableGroup
from hpcfit.report.folder import JobRecords
from hpcfit.report.ranks import RankSummary, StepStats

Verdict = Literal["fed", "input-cpu", "input-io", "oversubscribed", "too-short", "unmeasured"]
SEVERITY: dict[Verdict, int] = {
    "too-short": 0,
    "unmeasured": 0,
    "fed": 1,
    "input-cpu": 2,
    "input-io": 2,
    "oversubscribed": 3,
}

STARVED = 0.1
# This threshold is higher because starting workers always takes a while, and weighs more in a short
# trial than in the real training.
RESTARTS_STARVE = 0.3
BUSY_GPU = 0.9
SATURATED = 0.85
# These are limits on runnable threads per CPU. Pool threads spin while they wait for each other, so
# they slow down much sooner than single-threaded workers do.
TOO_MANY_POOL_THREADS, TOO_MANY_THREADS = 1.5, 3.0
POOLED = 1.5
_LEAST_NODE_SECONDS = 2.0
# With no steps to show where training began, start-up has to be a small part of the record.
_LEAST_SECONDS_WITHOUT_STEPS = 60


class GpuUse(NamedTuple):
    device: str
    load: float | None
    """The share of time the GPU was busy, or None if that is unknown or another job used it too."""
    shared: bool
    peak: float
    memory: int


class NodeUse(NamedTuple):
    """A node's usage, averaged over the period that is judged."""

    record: NodeRecord
    seconds: float
    cpus: float
    cores: float
    used: float
    queued: float
    others: float
    on_disk: float
    read_rate: float
    gpu: GpuUse | None

    @property
    def own_share(self) -> float:
        """The job's part of all the work on its CPUs."""
        return self.used / (self.used + self.others) if self.used else 1.0

    @property
    def saturated(self) -> bool:
        return self.used >= SATURATED * self.cores

    @property
    def has_neighbour(self) -> bool:
        return self.others >= max(0.3, 0.1 * self.cpus)

    @property
    def runnable_groups(self) -> list[RunnableGroup]:
        groups = sorted(self.record.crowd, key=lambda group: -group.runnable_seconds)
        return [each for each in groups if each.runnable_seconds >= groups[0].runnable_seconds / 5]

    @property
    def oversubscribed(self) -> bool:
        runnable = (self.used + self.queued) / self.cpus
        total = sum(group.runnable_seconds for group in self.runnable_groups)
        pooled = sum(
            group.runnable_seconds for group in self.runnable_groups if group.threads >= POOLED
        )
        if pooled and runnable * pooled / total >= TOO_MANY_POOL_THREADS:
            return True
        # Scale by the job's own share, since another job's load makes otherwise idle workers queue.
        return runnable * self.own_share >= TOO_MANY_THREADS


class Diagnosis(NamedTuple):
    verdict: Verdict
    rank: RankSummary | None
    node: NodeUse | None

    @property
    def stats(self) -> StepStats | None:
        return self.rank.stats if self.rank else None

    @property
    def waits(self) -> StepStats | None:
        """The step statistics, or None if the loader's waits were not measured."""
        return None if self.stats is None or self.stats.kind == "unknown" else self.stats

    @property
    def gpu(self) -> GpuUse | None:
        return self.node.gpu if self.node else None


def _gpu_use(record: NodeRecord, device: str | None, start: float, end: float) -> GpuUse | None:
    """Return the usage of this GPU or, if `device` is None, of the node's least busy one."""
    uses, timeline = [], record.timeline
    for index, gpu in enumerate(record.gpus):
        if device in (None, gpu.device):
            busy, sampled, foreign = (
                timeline.gain(f"gpu{index}_{name}_seconds", start, end)
                for name in ("busy", "sampled", "shared")
            )
            shared = foreign > (end - start) / 10
            load = min(1.0, busy / sampled) if sampled and not shared else None
            peak = timeline.peak(f"peak_gpu{index}_bytes", start, end)
            uses.append(GpuUse(gpu.device, load, shared, peak, gpu.memory_bytes))
    return min(uses, key=lambda use: 2 if use.load is None else use.load, default=None)


def node_use(record: NodeRecord | None, rank: RankSummary | None) -> NodeUse | None:
    """Return the node's usage while the rank trained, which leaves out start-up.

    Without a rank that took steps, use the whole record.
    """
    if record is None or not record.timeline.times:
        return None
    timeline = record.timeline
    start, end = timeline.times[0], timeline.times[-1]
    if rank and rank.stats:
        start, end = max(start, rank.stats.start), min(end, rank.stats.end)
    if end - start < _LEAST_NODE_SECONDS:
        return None
    columns = "offered_cpu offered_core cpu delay others_cpu disk_wait"
    cpus, cores, used, queued, others, on_disk = (
        timeline.gain(f"{name}_seconds", start, end) / (end - start) for name in columns.split()
    )
    if not (cpus and cores):
        return None
    read = timeline.gain("read_bytes", start, end) / (end - start)
    gpu = _gpu_use(record, rank.gpu if rank else None, start, end)
    return NodeUse(record, end - start, cpus, cores, used, queued, others, on_disk, read, gpu)


def _decide(stats: StepStats | None, node: NodeUse | None, alone: bool) -> Verdict:
    load = node.gpu.load if node and node.gpu else None
    # GPU load is trusted only for a lone rank: an NCCL kernel waiting for another rank counts too.
    busy_gpu = alone and load is not None and load >= BUSY_GPU
    watched = node is not None and node.seconds >= (0 if stats else _LEAST_SECONDS_WITHOUT_STEPS)
    # Oversubscription can leave a job too few steps to judge, and shows without them.
    if node and node.oversubscribed and not busy_gpu and (stats or node.seconds >= 5):
        return "oversubscribed"
    waits_unseen = stats is None or stats.kind == "unknown"
    if waits_unseen and node and watched and load is not None:
        if busy_gpu:
            return "fed"
        if node.saturated:
            return "input-cpu"
        if node.on_disk >= 0.5:
            return "input-io"
    if stats is None or not stats.enough:
        return "too-short"
    if waits_unseen:
        return "unmeasured"
    # CUDA runs behind the host, so a GPU may still be working while the host waits.
    if busy_gpu or (stats.wait_share < STARVED and stats.restart_share < RESTARTS_STARVE):
        return "fed"
    if stats.wait_share < STARVED or (node and node.saturated):
        return "input-cpu"
    return "input-io" if stats.blocked_share(node.own_share if node else 1) > 0.5 else "input-cpu"


def diagnoses(job: JobRecords) -> list[Diagnosis]:
    """Return a diagnosis for each rank or run that took steps or, if none did, for each node."""
    found = []
    for rank in job.ranks:
        if rank.stats:
            node = node_use(job.nodes.get(rank.location), rank)
            found.append(Diagnosis(_decide(rank.stats, node, job.ranks_train_alone), rank, node))
    if not found:
        uses = (node_use(record, None) for record in job.nodes.values())
        found = [
            Diagnosis(_decide(None, node, job.ranks_train_alone), None, node)
            for node in uses
            if node
        ]
    return found


def _severity(diagnosis: Diagnosis) -> tuple[int, float]:
    level = SEVERITY[diagnosis.verdict]
    if diagnosis.stats:
        return level, diagnosis.stats.lost_share
    return level, diagnosis.node.seconds if diagnosis.node else 0


def overall(found: list[Diagnosis]) -> Diagnosis:
    """Return the diagnosis that stands for the whole job.

    A training runs at the pace of its worst rank, so that rank is chosen. Packed runs get the
    verdict that covers the most time.
    """
    judged = [diagnosis for diagnosis in found if diagnosis.verdict != "too-short"] or found
    if not judged:
        return Diagnosis("too-short", None, None)
    if judged[0].rank is None or judged[0].rank.run is None:
        return max(judged, key=_severity)
    seconds: dict[Verdict, float] = defaultdict(float)
    for diagnosis in judged:
        seconds[diagnosis.verdict] += diagnosis.stats.seconds if diagnosis.stats else 0
    usual = max(seconds, key=seconds.__getitem__)
    alike = sorted((each for each in judged if each.verdict == usual), key=_severity)
    return alike[len(alike) // 2]
