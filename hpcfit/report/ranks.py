"""How a rank's steps went: a few numbers in place of its record."""

from typing import NamedTuple

from hpcfit.core.feeding import BatchCosts
from hpcfit.core.steps import training_loader
from hpcfit.records.measurements import LoaderRecord, Location, RankRecord
from hpcfit.records.plan import LoaderKind, WorkersSource
from hpcfit.records.timeline import Timeline

LEAST_STEPS = 20
LEAST_SECONDS = 1.0


class StepStats(NamedTuple):
    """One loader's steps after warm-up."""

    dataset: str
    workers: int
    iterable: bool
    persistent: bool
    steps: int
    seconds: float
    wait: float
    restart: float
    start: float
    end: float
    probed: float
    probed_cpu: float
    probed_delay: float
    workers_source: WorkersSource | None
    kind: LoaderKind
    workers_over_time: tuple[tuple[float, int], ...] = ()
    """Pairs of Unix time and number of workers, if boost adapted that number."""
    batch_size: int | None = None

    @property
    def least_steps(self) -> int:
        # What the workers prefetched during warm-up hides the waiting at first.
        return max(LEAST_STEPS, 4 * self.workers)

    @property
    def enough(self) -> bool:
        return self.steps >= self.least_steps and self.seconds + self.restart >= LEAST_SECONDS

    @property
    def step_seconds(self) -> float:
        return self.seconds / self.steps

    @property
    def steps_per_second(self) -> float:
        """The pace of the training, with the time between epochs that its loader takes."""
        return self.steps / (self.seconds + self.restart)

    @property
    def wait_share(self) -> float:
        return self.wait / self.seconds

    @property
    def restart_share(self) -> float:
        return self.restart / (self.seconds + self.restart)

    @property
    def restarts_cost_most(self) -> bool:
        return self.restart > self.wait

    @property
    def lost_share(self) -> float:
        """The share of all time that was lost, waiting for data in steps or between epochs."""
        return (self.wait + self.restart) / (self.seconds + self.restart)

    @property
    def costs(self) -> BatchCosts:
        """The estimated costs of a batch, if the trainer waits and so its workers never idle."""
        compute = max(self.seconds - self.wait, self.seconds / 1000) / self.steps
        loading = (self.workers * self.seconds if self.workers else self.wait) / self.steps
        return BatchCosts(loading * (1 - self.blocked_share()), loading, 0, compute)

    def blocked_share(self, own_share: float = 1) -> float:
        """Return the share of the wait in which the loader was blocked.

        Blocked means neither running nor queued for a CPU behind the job's own processes.
        """
        blocked = max(0.0, self.probed - self.probed_cpu - self.probed_delay)
        whole = blocked + self.probed_cpu + self.probed_delay * own_share
        return blocked / whole if whole else 0.0


class RankSummary(NamedTuple):
    """One process that used a DataLoader."""

    file: str
    run: int | None
    rank: int
    location: Location
    cpus: str
    cores: int
    gpu: str | None
    saved: float
    waiting: float
    stats: StepStats | None
    """The steps of the training loader."""
    other: StepStats | None
    """The steps of whichever other loader the rank waited for longest."""
    loaders_in_step: int
    """How many loaders with workers each step reads from. It is at least 1."""
    workers_in_step: int
    live_workers: int
    """The workers alive at once. Validation workers count if either loader is persistent."""
    peer_wait: float | None = None
    """The seconds that a typical step waits for the other ranks, if that is known."""

    @property
    def label(self) -> str:
        return _label(self.run, self.rank)


class RankTime(NamedTuple):
    """Where one process's time went. Unlike summaries, these are kept for every attempt."""

    run: int | None
    rank: int
    location: Location
    python_started: float
    saved: float
    timeline: Timeline
    is_waiting: bool
    is_measured: bool = False
    staging: float = 0
    imports: float = 0
    checkpoints: int = 0
    last_checkpoint: float | None = None

    @property
    def began(self) -> float:
        return self.timeline.times[0]

    @property
    def until(self) -> float:
        return self.timeline.times[-1]

    @property
    def label(self) -> str:
        return _label(self.run, self.rank)


def _label(run: int | None, rank: int) -> str:
    if run is None:
        return f"rank {rank}"
    return f"run {run}" + (f", rank {rank}" if rank else "")


def rank_time(record: RankRecord, summary: RankSummary) -> RankTime | None:
    who, waits = (record.run, record.rank, record.location), summary.waiting > 0
    if (phases := record.phases) and phases.timeline.times:
        times = phases.python_started, record.saved, phases.timeline
        start = phases.staging_seconds, phases.import_seconds
        return RankTime(
            *who, *times, waits, True, *start, phases.checkpoints, phases.last_checkpoint
        )
    if stats := summary.stats:  # Older records have only the steps.
        columns = {"time": (stats.start, stats.end), "compute": (0, stats.seconds - stats.wait)}
        timeline = Timeline(columns | {"data_wait": (0, stats.wait + stats.restart)})
        return RankTime(*who, stats.start, record.saved, timeline, waits)
    return None


def _stats(loader: LoaderRecord) -> StepStats:
    timeline = loader.timeline
    return StepStats(
        loader.dataset,
        loader.workers,
        loader.iterable,
        loader.persistent,
        int(timeline.total("steps")),
        timeline.total("seconds"),
        min(timeline.total("wait_seconds"), timeline.total("seconds")),
        loader.restart_seconds,
        timeline.times[0],
        timeline.times[-1],
        loader.probed_seconds,
        loader.probed_cpu_seconds,
        loader.probed_delay_seconds,
        loader.workers_source,
        loader.kind,
        tuple(
            zip(timeline.times, map(int, timeline.columns.get("peak_workers", ())), strict=False)
        ),
        loader.batch_size,
    )


def training_index(record: RankRecord) -> int | None:
    return training_loader({index: each.totals for index, each in enumerate(record.loaders)})


def _in_step(loader: LoaderRecord, training: LoaderRecord) -> bool:
    """Return whether the loader is read in the same steps as the training loader.

    If so, both loaders time the same steps, and their totals add up to more than the elapsed time.
    """
    times = (*loader.timeline.times, *training.timeline.times)
    own, other = loader.totals.seconds, training.totals.seconds
    return loader is training or own + other > max(times) - min(times) + min(own, other) / 2


def summarise(file: str, record: RankRecord) -> RankSummary:
    index = training_index(record)
    training = None if index is None else record.loaders[index]
    stepped = [each for each in record.loaders if each.totals.steps and each.totals.seconds]
    others = (each for each in stepped if each is not training)
    other = max(others, key=lambda each: each.own_wait_seconds, default=None)
    in_step = [each for each in stepped if training and _in_step(each, training)]
    idle = [each for each in record.loaders if each not in in_step]
    live = [each for each in idle if each.persistent or (training and training.persistent)]
    return RankSummary(
        file,
        record.run,
        record.rank,
        record.location,
        record.cpus,
        record.cores,
        record.gpu,
        record.saved,
        max((loader.waiting_seconds for loader in record.loaders), default=0),
        _stats(training) if training else None,
        _stats(other)._replace(wait=other.own_wait_seconds) if other else None,
        max(1, sum(each.workers > 0 for each in in_step)),
        sum(each.workers for each in in_step),
        sum(each.workers for each in (*in_step, *live)),
        record.phases.peer_wait_seconds if record.phases else None,
    )
