"""The Job model (job.yaml), which describes what to run."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from hpcfit.core.errors import InputError
from hpcfit.model.base import Section, file_origins
from hpcfit.model.command import parse_command
from hpcfit.model.containers import ContainerOptions, RuntimeName
from hpcfit.model.directives import Directives, SrunOptions
from hpcfit.model.document import read_document
from hpcfit.model.runs import Runs, parse_runs
from hpcfit.model.values import (
    AS_IS,
    Count,
    Directive,
    Env,
    LauncherName,
    Lines,
    Positive,
    Seconds,
    Size,
    Span,
    Text,
    Time,
    directive_text,
    lower,
    text,
)
from hpcfit.model.words import split
from hpcfit.records.plan import BOOST_PARTS, EXACT_BOOST_PARTS, HangAction

Words = str | tuple[str, ...]


def _words(value: Any) -> Words:
    words = tuple(map(text, value)) if isinstance(value, list | tuple) else text(value)
    if not split(words).words:
        raise InputError("the value is empty", "give one, or leave the key out")
    return words


def _command(value: Any) -> Words:
    words = _words(value)
    parse_command(words)
    return words


def _name(value: Any) -> str:
    if "/" in directive_text(value) or len(text(value).encode(errors="replace")) > 200:
        fix = "use at most 200 bytes, and no `/`"
        raise InputError("the log file is named after the job, and cannot have this name", fix)
    return text(value)


def _after(value: Any) -> tuple[str, ...]:
    given = value if isinstance(value, list | tuple) else re.split(r"[\s,:]+", text(value).strip())
    for job_id in map(text, given):
        if not re.fullmatch(r"[1-9][0-9]{0,9}(_[0-9]{1,10})?", job_id):
            raise InputError(
                f"{job_id!r} is not a job's id", "give the number that `submit` prints"
            )
    return tuple(map(text, given))


def _timeout(seconds: int) -> int:
    if not seconds:
        raise InputError("every pause would be a hang", "write a time such as 30m")
    return seconds


def _switch(value: Any) -> Any:
    word = lower(text(value))
    return {"yes": True, "true": True, "on": True, "no": False, "false": False, "off": False}.get(
        word, word
    )


def _preload(value: Any) -> Any:
    return {True: "auto", False: "off"}.get(_switch(value), lower(value))


def _boost(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        if isinstance(switch := _switch(value), bool):
            return EXACT_BOOST_PARTS if switch else ()
        value = text(value).replace(",", " ").split() or [""]
    named = [lower(text(part)) for part in value]
    if unknown := [part for part in named if part not in (*BOOST_PARTS, "all")]:
        fix = f"write true or all, or name some of {', '.join(BOOST_PARTS)}"
        raise InputError(f"{unknown[0]!r} is not a part of boost", fix)
    return tuple(part for part in BOOST_PARTS if part in named or "all" in named)


_BOOST_SCHEMA = WithJsonSchema(
    {"type": ["boolean", "string", "array"], "items": {"enum": [*BOOST_PARTS, "all"]}}
)
_RUNS_SCHEMA = WithJsonSchema({"type": ["integer", "object", "array"]})
_AFTER_SCHEMA = WithJsonSchema({"type": ["integer", "string", "array"]})
_WORDS_SCHEMA = WithJsonSchema({"type": ["string", "array"]})


class Data(Section):
    """The dataset, and whether to copy it to each node."""

    path: Text | None = Field(
        default=None, description="A folder, a file, or a tar, tar.gz, tar.zst or zip archive."
    )
    size: Size | None = Field(default=None, description="Its unpacked size. Default: measured.")
    preload: Annotated[Literal["auto", "ram", "disk", "off"], BeforeValidator(_preload)] = Field(
        default="auto",
        description="Where to copy it. `auto`: RAM, else local scratch, else nowhere.",
    )

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str | os.PathLike) else data


class Training(Section):
    """Figures for the plan's time and batch arithmetic. They never change the training."""

    samples: Positive | None = Field(default=None, description="Samples in an epoch.")
    batch_size: Positive | None = Field(default=None, description="Samples in one process's batch.")
    epochs: Positive | None = Field(default=None, description="Epochs in all.")
    step_time: Seconds | None = Field(
        default=None, description="One step, as 0.25, 250ms or 39.5s."
    )
    global_batch: Positive | None = Field(
        default=None, description="Samples in an optimizer step, over all processes."
    )


class Measured(Section):
    """What `hpcfit tune` measured."""

    batch_cpu_time: Seconds | None = Field(default=None, description="CPU time to load one batch.")
    batch_wall_time: Seconds | None = Field(
        default=None, description="Wall time for one worker to load one batch."
    )
    compute_time: Seconds | None = Field(
        default=None, description="One step, without waiting for data."
    )
    batch_memory: Size | None = Field(default=None, description="The size of one batch.")
    boost_gain: float | None = Field(
        default=None,
        gt=0,
        allow_inf_nan=False,
        description="How many times less CPU a batch takes with boost, after the first epoch.",
    )
    cacheable: bool | None = Field(
        default=None, description="The samples are the same in every epoch, and not yet cached."
    )


class Job(Section):
    """What to run. Every key is optional, and the solver fills in the rest."""

    name: Annotated[str, PlainValidator(_name), WithJsonSchema({"type": "string"})] | None = Field(
        default=None, description="Names the job and its log. Default: the script's name."
    )
    command: Annotated[Words, PlainValidator(_command), AS_IS, _WORDS_SCHEMA] | None = Field(
        default=None, description="`train.py …`, `python -m pkg …` or any executable; no launcher."
    )
    python: Annotated[Words, PlainValidator(_words), AS_IS, _WORDS_SCHEMA] | None = Field(
        default=None, description="The interpreter, such as `uv run python`. Default: `python`."
    )
    container: Text | None = Field(default=None, description="An image to run the command in.")
    container_runtime: RuntimeName | None = Field(
        default=None, description="What starts it. Default: the site's, else Apptainer."
    )
    container_options: ContainerOptions = Field(
        default=(), description="Options for that runtime, after the site's."
    )
    container_entrypoint: bool = Field(
        default=False, description="Pass the command through the image's own start script."
    )
    container_binds: Lines = Field(
        default=(), description="More folders to see inside, as `PATH` or `PATH:INSIDE[:ro]`."
    )
    launcher: LauncherName | None = Field(
        default=None, description="Who starts the ranks. Default: the site's, else torchrun."
    )
    nodes: Positive = Field(default=1, description="Nodes; with `runs`, elements of a job array.")
    gpus_per_node: Count | None = Field(
        default=None, description="GPUs on each node, or 0 for a CPU job. Default: all."
    )
    runs: Annotated[Runs, PlainValidator(parse_runs), AS_IS, _RUNS_SCHEMA] | None = Field(
        default=None,
        description="Independent runs: a number, a grid like `{lr: [0.1, 0.01], seed: [0, 1]}`, or "
        "a list of mappings. Their names are placeholders.",
    )
    gpu_memory_per_run: Size | None = Field(
        default=None,
        description="A run's peak GPU memory as nvidia-smi shows it, with some margin.",
    )
    processes_per_gpu: Positive | None = Field(
        default=None, description="Runs that may share a GPU."
    )
    processes_per_node: Positive | None = Field(default=None, description="Ranks, or runs at once.")
    cores_per_process: Positive | None = Field(
        default=None, description="Physical cores of a process."
    )
    workers: Count | None = Field(default=None, description="DataLoader workers of a process.")
    threads_per_worker: Positive | None = Field(
        default=None, description="Size of every thread pool."
    )
    prefetch_factor: Positive = Field(
        default=2, description="Batches that each worker loads ahead."
    )
    boost: Annotated[tuple[str, ...], PlainValidator(_boost), AS_IS, _BOOST_SCHEMA] = Field(
        default=(),
        description="Speed up the unchanged training. With true, its batches stay the same bit for "
        "bit. Or name some of `decode`, `preprocess`, `kernels`, `allocator` and `workers`, "
        "or `all`.",
    )
    override_workers: bool = Field(
        default=False, description="Give the planned workers to DataLoaders that hard-code theirs."
    )
    workers_are_safe: bool = Field(
        default=False,
        description="The dataset gives the same samples with any number of workers, even if it "
        "is iterable or the script gives it 0 or 1.",
    )
    loader: Annotated[Literal["torch", "dali"], BeforeValidator(lower)] = Field(
        default="torch", description="`dali` budgets pipeline threads instead of workers."
    )
    time: Time | None = Field(default=None, description="Time limit. Default: the site's longest.")
    memory: Size | None = Field(
        default=None, description="RAM on each node. Default: the GPUs' share."
    )
    memory_per_process: Size | None = Field(
        default=None, description="RAM that a rank or run needs, without its workers. Default: 4G."
    )
    memory_per_worker: Size | None = Field(
        default=None, description="RAM that a worker needs. Default: 512M."
    )
    cache_size: Size | None = Field(
        default=None,
        description="RAM to set aside for boost and `hpcfit.cache`. Default: most of what is free.",
    )
    account: Directive | None = Field(default=None, description="Overrides the site's account.")
    partition: Directive | None = Field(default=None, description="Overrides the site's partition.")
    qos: Directive | None = Field(default=None, description="Overrides the site's QOS.")
    constraint: Directive | None = Field(
        default=None, description="Overrides the site's constraint."
    )
    setup: Lines = Field(
        default=(), description="Shell lines to run first. One that fails ends the job."
    )
    env: Env = Field(default={}, description="Variables. They win over the plan's limits.")
    sbatch: Directives = Field(
        default={}, description="Other directives, such as `mail-type: END`."
    )
    after: Annotated[tuple[str, ...], PlainValidator(_after), AS_IS, _AFTER_SCHEMA] = Field(
        default=(), description="Start once these jobs have succeeded, and never if one fails."
    )
    snapshot: bool = Field(
        default=False, description="Run a copy of the project's code as it was at submission."
    )
    srun: SrunOptions = Field(default={}, description="Other srun options, such as `mpi: pmix`.")
    data: Data = Field(default_factory=Data, description="The dataset.")
    requeue: Annotated[Literal[True, False, "restart", "lightning"], BeforeValidator(_switch)] = (
        Field(
            default=False,
            description="Warn the job of its time limit or preemption, and requeue it.",
        )
    )
    resume_args: Annotated[Words, PlainValidator(_words), AS_IS, _WORDS_SCHEMA] | None = Field(
        default=None, description="Arguments that make the command go on from its own checkpoint."
    )
    requeue_warning: Span | None = Field(
        default=None,
        description="How long before the limit. Default: 5m, or a quarter of a short job.",
    )
    max_requeues: Count = Field(
        default=10, description="How often the time limit or a hang may requeue it."
    )
    hang_timeout: Annotated[Span, AfterValidator(_timeout)] | None = Field(
        default=None,
        description="How long without progress or work counts as a hang. Default: 10m, or three "
        "times the longest pause that the job has recovered from.",
    )
    on_hang: Annotated[HangAction, BeforeValidator(lower)] = Field(
        default="report", description="What to do once the stacks of a hang are in the log."
    )
    trial: bool = Field(default=True, description="Let `submit` refuse a job that can never start.")
    monitor: bool = Field(default=True, description="Record what `hpcfit report` needs.")
    output_dir: Text = Field(default="hpcfit-jobs", description="Where each job makes its folder.")
    training: Training = Field(
        default_factory=Training, description="For time and batch arithmetic."
    )
    measured: Measured = Field(default_factory=Measured, description="Written by `hpcfit tune`.")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Job":
        """Read a job file, in YAML or JSON."""
        data, lines = read_document(path)
        if "cores" in lines and "memory" in lines:
            fix = "name a job file here; `hpcfit run` finds this machine's cores by itself"
            raise InputError(
                "this is a node file", fix, where=f"{os.fspath(path)}:{lines['cores']}"
            )
        return cls.checked(data, file_origins(os.fspath(path), lines))

    def over(self, base: "Job") -> "Job":
        """Return this job laid over `base`. Mappings are merged, and other values replaced."""
        return Job.checked(_merged(base, self), {**base._origins, **self._origins})

    def replace(self, **changes: Any) -> "Job":
        """Return a copy with new values for some keys. A value of None unsets the key."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return Job.checked(given | changes, self._origins)

    @property
    def run_count(self) -> int:
        """The number of independent runs; 0 for one training."""
        return len(self.runs) if isinstance(self.runs, tuple) else self.runs or 0


def _merged(base: Any, top: Any) -> Any:
    def given(value: Any) -> Any:
        if isinstance(value, Section):
            return {key: getattr(value, key) for key in value.model_fields_set}
        return value

    under, over = given(base), given(top)
    if not (isinstance(under, Mapping) and isinstance(over, Mapping)):
        return top
    if isinstance(top, Data) and top.path not in (None, base.path):
        # The path changed, so the base job's size no longer applies.
        under = {**under, "size": None}
    return {**under, **{key: _merged(under.get(key), value) for key, value in over.items()}}
