"""The results that the job started by `hpcfit tune` writes."""

from typing import Literal, NamedTuple

from hpcfit.records.formats import Format
from hpcfit.records.plan import LoaderKind, WorkersSource


class StepTime(NamedTuple):
    """The script's step, without waiting for data."""

    wall: float
    cpu: float
    warm: bool
    """More than the first step was timed."""
    learned: bool


class TunedLoader(NamedTuple):
    workers: int
    prefetch: int | None
    workers_source: WorkersSource
    batch_size: int
    samples: int | None
    """The samples of an epoch, over all ranks."""
    shares_steps: bool
    """The same steps read another loader too."""
    kind: LoaderKind = "torch"


class StageTime(NamedTuple):
    """One stage of a transform, for one batch. Sizes count values, as pixels times channels."""

    name: str
    pipeline: int
    seconds: float
    size_in: int
    size_out: int


class BatchProfile(NamedTuple):
    """One batch in one worker, with the trainer at rest."""

    cpu: float
    wall: float
    queued: float
    """The seconds spent waiting for a core that another process was using."""
    batch_bytes: int
    worker_bytes: int
    startup: float
    stages: tuple[StageTime, ...]
    handing_over: float = 0
    """The part of `cpu` that goes to collating the batch and sending it."""


class TrialResult(NamedTuple):
    workers: int
    prefetch: int
    period: float
    wait: float
    fed: bool


class TrialFailure(NamedTuple):
    workers: int
    error: str


BoostOutcome = Literal["equal", "different", "unrepeatable"]
"""How the batches compared. `unrepeatable` batches differ even between two passes without boost."""


class BoostTrial(NamedTuple):
    """The same batches with and without boost. Times are one batch's CPU seconds."""

    outcome: BoostOutcome
    batches: int
    hooks: tuple[str, ...]
    """The hooks that served any call."""
    plain_cpu: float
    first_cpu: float
    later_cpu: float
    stored_share: float
    cacheable: bool
    """The samples are the same in every epoch, and `hpcfit.cache` does not keep them yet."""


class Measurement(NamedTuple):
    cores: int
    on_gpu: bool
    step: StepTime
    loader: TunedLoader
    profile: BatchProfile
    waits_on_io: bool
    limit: str | None
    """The name of the limit that kept the number of workers from rising, if any."""
    reread: bool
    failures: tuple[TrialFailure, ...]
    trials: tuple[TrialResult, ...]
    chosen: TrialResult
    stored_share: float = 0
    """The share of the batches whose files were already in boost's decode store."""
    inner_workers: int = 0
    """The workers of a DataLoader inside the dataset, if it has one."""
    boost: BoostTrial | None = None
    why_no_boost: str = ""


class ScriptProgress(NamedTuple):
    """How far the script got."""

    made_loader: bool = False
    batches: int = 0
    steps: int = 0
    in_trials: bool = False


class TuneRecord(NamedTuple):
    outcome: Literal["tuned", "iterable", "unknown-loader", "hang", "error", "interrupted"]
    progress: ScriptProgress = ScriptProgress()
    measurement: Measurement | None = None
    detail: str = ""
    """The iterable dataset's name, the step's time, the line that hangs, or the error."""


TUNE = Format(TuneRecord, version=2)
PROGRESS = Format(ScriptProgress, version=2)
