"""The Plan, which says how a job fits a node. The text, JSON, script and run derive from it."""

from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    InstanceOf,
    PlainSerializer,
)
from pydantic_core import core_schema

from hpcfit.core.notes import Note
from hpcfit.core.quantities import InBytes, InSeconds
from hpcfit.model.command import Command
from hpcfit.model.job import Job
from hpcfit.model.launchers import LAUNCHERS, Launcher
from hpcfit.model.node import Node
from hpcfit.model.programs import Program
from hpcfit.model.words import Word
from hpcfit.records.plan import REQUEUE_TRAITS, RequeueMode, RequeueTraits, Snapshot, TuneConfig


def _plain_float(value: float) -> float:
    """Given `float` itself, pydantic would load Python's tokenizer to read its signature."""
    return float(value)


JSON_VERSION = 1
_Model = TypeVar("_Model", bound="_Frozen")
# These values carry their units, so that they keep their meaning when passed to a Job.
_Bytes = Annotated[int, AfterValidator(InBytes.of), PlainSerializer(int)]
_Seconds = Annotated[int, AfterValidator(InSeconds.of), PlainSerializer(int)]
_Duration = Annotated[float, AfterValidator(InSeconds.of), PlainSerializer(_plain_float)]
_Value = TypeVar("_Value")
# Such a field is not in the JSON, and is taken as it is: its schema would take long to build.
_Internal = Annotated[
    _Value, GetPydanticSchema(lambda *_: core_schema.any_schema()), Field(exclude=True, repr=False)
]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def replace(self: _Model, **changes: Any) -> _Model:
        """Return a validated copy with new values for some fields."""
        return type(self)(**{**dict(self), **changes})


class Invocation(NamedTuple):
    """What the job runs, with the plan's numbers filled into its placeholders.

    `{data}` has become a variable. A packed run's placeholders are left for the slot runner.
    """

    command: Command | None
    python: tuple[Word, ...]
    env: dict[str, Word]
    """The site's and the job's variables, each ordered after the variables that it refers to."""
    data_variables: tuple[str, ...]
    """The names in `env` that depend on the data's path, which is only known on the node."""
    run_variables: tuple[str, ...]
    """The names in `env` whose values depend on a packed run's placeholders."""
    passes_workers: bool
    resume_args: tuple[Word, ...]
    uses_run_dir: bool


class EarlierJob(NamedTuple):
    """The state of the earlier job that `--resume` continues."""

    left: tuple[int, ...]
    """The indices of the runs that still have to be started."""
    begun: tuple[int, ...] = ()
    """The unfinished runs that have been started before."""
    dropped: tuple[int, ...] = ()
    """The runs that are no longer in the job's list."""
    unfinished: tuple[int, ...] = ()
    """The dropped runs that have not succeeded."""
    jobs: tuple[str, ...] = ()
    """The folders of the sweep's jobs so far. The first has the runs' own folders."""
    workers: int | None = None
    threads: int | None = None


class SlurmRequest(NamedTuple):
    directives: dict[str, str | bool]
    """The sbatch options, by long name."""
    srun_options: tuple[str, ...]
    is_array: bool


class Placement(_Frozen):
    """One process of a node: its GPU, and one CPU id for each of its cores."""

    gpu: int | None
    cpus: tuple[int, ...]


class Preload(_Frozen):
    mode: Literal["ram", "disk", "off"]
    reason: str
    size_bytes: _Bytes | None = None


class Memory(_Frozen):
    """One node's memory budget."""

    available_bytes: _Bytes
    whole_node: bool
    """The job takes all the node's memory, of which `available_bytes` is the safe part."""
    needs_bytes: dict[str, int]
    """The bytes needed for each use: processes, workers, batches, data and cache."""
    cache_bytes: _Bytes
    """The memory that boost's store and `hpcfit.cache` may fill."""


class Packing(_Frozen):
    """Independent runs on a node."""

    runs: int
    limits: dict[str, int]
    """The number of simultaneous runs that each resource allows."""
    binding_limit: str


class Timing(_Frozen):
    steps_per_epoch: int | None = None
    epoch_seconds: _Duration | None = None
    total_seconds: _Duration | None = None
    accumulation_steps: int | None = None


class Plan(_Frozen):
    """Made by `hpcfit.plan`. `model_dump(mode="json")` gives what `hpcfit plan --json` prints."""

    node: _Internal[Node]
    job: _Internal[Job]
    asked: _Internal[Job | None] = None
    """The job as the user gave it, without the node file's keys and what hpcfit has added."""
    earlier: _Internal[EarlierJob | None] = None
    snapshot: _Internal[Snapshot | None] = None
    known: _Internal[Program | None] = None
    invocation: _Internal[Invocation]
    request: _Internal[SlurmRequest]
    tuning: _Internal[TuneConfig | None] = None
    """This is set only in the short job that `hpcfit tune` starts."""

    format_version: int = JSON_VERSION
    name: str
    program: str | None
    """The name of the known program that the command starts."""
    launcher: str
    nodes: int
    gpus_per_node: int
    cores_per_node: int
    processes_per_gpu: int
    processes_per_node: int
    cores_per_process: int
    workers: int
    threads_per_worker: int
    trainer_threads: int
    time_seconds: _Seconds | None
    """None leaves the limit to the partition, and 0 is unlimited."""
    requeue: RequeueMode
    requeue_warning_seconds: _Seconds | None
    reasons: dict[str, str]
    env: dict[str, str]
    loader: dict[str, Any]
    placement: tuple[Placement, ...]
    memory: Memory
    preload: Preload
    packing: Packing | None
    training: Timing
    notes: tuple[Annotated[InstanceOf[Note], PlainSerializer(Note._asdict)], ...]

    @property
    def resumed_runs(self) -> tuple[int, ...] | None:
        """The runs that a resumed job starts, or None if the job starts all of them."""
        return self.earlier.left if self.earlier else None

    @property
    def requeuing(self) -> RequeueTraits:
        return REQUEUE_TRAITS[self.requeue]

    @property
    def traits(self) -> Launcher:
        """The Launcher object for `launcher`, whose attributes say how it starts the ranks."""
        return LAUNCHERS[self.launcher]
