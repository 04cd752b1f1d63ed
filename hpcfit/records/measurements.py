"""What each rank and each node's monitor record for `hpcfit report`."""

import re
from typing import Annotated, NamedTuple

from hpcfit.core.cpulist import format_cpus, parse_cpus
from hpcfit.core.steps import StepTotals
from hpcfit.records.formats import Format, Positive, PositiveFloat
from hpcfit.records.plan import LoaderKind, WorkersSource
from hpcfit.records.timeline import Timeline


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z][A-Z_]*", name):  # The report's advice puts this name in a job file.
        raise ValueError("not a variable")
    return name


CpuList = Annotated[str, lambda text: format_cpus(parse_cpus(text))]


class Location(NamedTuple):
    """Where a record was made. A node's monitor and the ranks it watched share one location."""

    host: str
    attempt: int
    element: int | None


class LoaderRecord(NamedTuple):
    """One loader's steps after warm-up.

    The timeline has `steps`, `seconds` and `wait_seconds`, and `peak_workers` if they adapt.
    """

    dataset: str
    iterable: bool
    sequential: bool
    workers: int
    persistent: bool
    no_grad_steps: int
    own_wait_seconds: float
    restart_seconds: float
    probed_seconds: float
    probed_cpu_seconds: float
    probed_delay_seconds: float
    waiting_seconds: float
    timeline: Timeline
    learning_steps: int = 0
    workers_source: WorkersSource | None = None
    kind: LoaderKind = "torch"
    batch_size: int | None = None

    @property
    def totals(self) -> StepTotals:
        total = self.timeline.total
        # The timeline is rounded more coarsely.
        other_wait = round(total("wait_seconds") - self.own_wait_seconds, 2)
        return StepTotals(
            self.sequential,
            int(total("steps")),
            total("seconds"),
            self.own_wait_seconds,
            max(0, other_wait),
            self.no_grad_steps,
            self.learning_steps,
        )


class PhaseRecord(NamedTuple):
    """Where a rank's time went.

    The timeline lasts from the end of the start to the end of the latest step or checkpoint. It has
    the seconds of `compute`, `data_wait`, `validation` and `checkpoint`.
    """

    python_started: float
    staging_seconds: float
    import_seconds: float
    timeline: Timeline
    checkpoints: int
    last_checkpoint: float | None = None
    peer_wait_seconds: float | None = None
    """How long a typical step waited for the other ranks' gradients, if DDP has timed that."""


class RankRecord(NamedTuple):
    host: str
    attempt: int
    element: int | None
    cpus: CpuList
    saved: float
    rank: int
    run: int | None
    cores: Positive
    gpu: str | None
    error: str
    loaders: tuple[LoaderRecord, ...]
    phases: PhaseRecord | None = None

    @property
    def location(self) -> Location:
        return Location(self.host, self.attempt, self.element)


class RunnableGroup(NamedTuple):
    """Totals for one kind of process, over the time when runnable threads outnumbered the CPUs."""

    program: str
    worker: bool
    processes: int
    process_seconds: PositiveFloat
    runnable_seconds: float
    pools: dict[Annotated[str, _variable_name], int | None]

    @property
    def threads(self) -> float:
        """The mean number of running or runnable threads per process."""
        return self.runnable_seconds / self.process_seconds


class Growth(NamedTuple):
    from_bytes: int
    to_bytes: int
    seconds: float


class GpuRecord(NamedTuple):
    device: str
    memory_bytes: int


class DecodeRecord(NamedTuple):
    """What boost's store of decoded files has done for all processes on a node."""

    hits: int
    misses: int
    stored_bytes: int
    cpu_seconds_saved: float
    full: bool
    given_back_bytes: int


class HookRecord(NamedTuple):
    """What one hook has done for all processes on a node."""

    name: str
    served: int
    passed_on: dict[str, int]
    """The calls that it left to the library, by reason."""
    compared: int
    """The number of real calls whose result was compared with the library's own."""
    cpu_seconds_saved: float
    off: str | None = None
    """The reason why the hook was turned off, or None."""


class LoneWork(NamedTuple):
    """The time in which one rank worked outside its steps, while the node's others were idle."""

    rank: int
    seconds: float
    pool_processes: int = 0
    """How many processes it kept busy, if they were more than the `cpus` that it is pinned to."""
    cpus: int = 0


class NodeRecord(NamedTuple):
    host: str
    attempt: int
    element: int | None
    cpus: CpuList
    saved: float
    ended: bool
    oom_kills: int
    crowd: tuple[RunnableGroup, ...]
    dev_shm_bytes: int
    worker_growth: Growth | None
    gpus: tuple[GpuRecord, ...]
    timeline: Timeline
    worker_bytes: int = 0
    """The peak private memory of any one worker."""
    process_bytes: int = 0
    """The peak private memory of any one process that is not a worker."""
    decode: DecodeRecord | None = None
    hooks: tuple[HookRecord, ...] = ()
    lone_work: tuple[LoneWork, ...] = ()

    @property
    def location(self) -> Location:
        return Location(self.host, self.attempt, self.element)


RANK = Format(RankRecord, version=1)
NODE = Format(NodeRecord, version=1)
