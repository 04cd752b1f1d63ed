"""The plan that a job reads at run time."""

from typing import Annotated, Literal, NamedTuple

from hpcfit.core.divide import loader_arguments
from hpcfit.records.formats import Format, Positive

WorkersSource = Literal["script", "command", "loader_kwargs", "override", "variable", "boost"]
"""What chose a loader's number of workers. Every value but `script` means the plan took effect."""
LoaderKind = Literal["torch", "batchgenerators", "dali", "unknown"]
"""For an `unknown` loader, hpcfit sees only the optimizer's steps and cannot measure waits."""

RequeueMode = Literal["off", "should_stop", "restart", "lightning"]
"""What happens at the time-limit warning.

With `should_stop`, the training itself saves and asks to be requeued.
"""

HangAction = Literal["report", "stop", "requeue"]


class RequeueTraits(NamedTuple):
    """What a requeue mode does. Other code asks for these, and never compares a mode's name."""

    is_on: bool = True
    restarts: bool = False
    """hpcfit ends the training, which starts again with `resume_args`."""
    saves_trainer: bool = False
    """hpcfit saves a Lightning Trainer, or leaves that to Lightning's handler of SIGUSR1."""


REQUEUE_TRAITS: dict[RequeueMode, RequeueTraits] = {
    "off": RequeueTraits(is_on=False),
    "should_stop": RequeueTraits(),
    "restart": RequeueTraits(restarts=True),
    "lightning": RequeueTraits(saves_trainer=True),
}

EXACT_BOOST_PARTS = ("decode", "preprocess", "kernels", "allocator")
"""The parts that plain `--boost` turns on. They leave every batch the same, bit for bit."""
BOOST_PARTS = (*EXACT_BOOST_PARTS, "workers")
STORING_BOOST_PARTS = frozenset({"decode", "preprocess"})
"""The parts that fill the node's store."""

STOPPING_SHARE = 0.7
"""The part of the warning time that a training gets to stop. The rest is for requeueing."""


def _plausible(nodes: int) -> int:
    # The upper limit is needed because a report looks for each element of an array.
    if not 1 <= nodes <= 10**6:
        raise ValueError("out of range")
    return nodes


class LoaderArguments(NamedTuple):
    num_workers: int
    pin_memory: bool
    persistent_workers: bool
    prefetch_factor: int | None = None


class TuneConfig(NamedTuple):
    """What `hpcfit tune` asks of the job that it starts."""

    budget: float
    """The seconds to measure for, which is also the longest wait for a batch."""
    workers_memory: int
    """Bytes of RAM for all workers of one rank."""
    worker_memory: int | None
    """The bytes that one worker needs, if the job's settings say so."""
    job_has_boost: bool = False
    """The real job has the plan's readers and kernels too. Otherwise they are only compared."""


class CoreSplit(NamedTuple):
    workers: int
    threads_per_worker: Positive
    trainer_threads: Positive
    loader_threads: Positive


class OwnScript(NamedTuple):
    """What `hpcfit env` adds to a plan, since it cannot know how many ranks the script starts."""

    splits: tuple[CoreSplit, ...]
    """The splits for a process with 1, 2, … cores, up to all the job's cores on a node."""
    cores_alone: Positive
    """The cores for a process that no launcher has started, and that may start ranks itself."""
    prefetch_factor: Positive


CALL_MODULE = "hpcfit.runtime.call"


class Snapshot(NamedTuple):
    project: str
    copy: str

    @property
    def file_list(self) -> str:
        return f"{self.copy}.files"


class JobPlan(NamedTuple):
    """The part of a Plan that the runtime and the report read."""

    hpcfit: str
    node: str
    name: str
    nodes: Annotated[int, _plausible]
    gpus_per_node: int
    processes_per_node: Positive
    processes_per_gpu: Positive
    cores_per_process: Positive
    workers: int
    threads_per_worker: Positive
    trainer_threads: Positive
    loader: LoaderArguments
    launcher: str
    local: bool
    memory_bytes: int
    whole_nodes: bool
    preload: str
    gpu_vendor: str
    runs: int
    command: tuple[str, ...] = ()
    monitor: bool = True
    override_workers: bool = False
    workers_are_safe: bool = False
    time_seconds: int | None = None
    requeue_warning_seconds: int | None = None
    core_cap: int | None = None
    """The most cores that a process is pinned to."""
    numa: dict[str, str] | None = None
    gpu_numa: tuple[int, ...] | None = None
    sweep: str | None = None
    """The path of the list of runs, relative to the `lib` folder."""
    library: str | None = None
    """The name of the job's runtime copy. A job without one did not record how Slurm ended it."""
    starter: str | None = None
    """The Python module that starts a node's ranks."""
    program_starts_ranks: bool = False
    ranks_from_slurm: bool = False
    """Slurm's task numbers are the ranks, and nothing copies them to torch's variables."""
    passes_workers: bool = False
    """The command or `env` hands the number of workers to the training."""
    run_variables: tuple[str, ...] = ()
    """Variables that hold a packed run's placeholders."""
    tuning: TuneConfig | None = None
    requeue_mode: RequeueMode = "off"
    resume_words: int = 0
    """How many of the slot runner's last arguments are passed only to runs that began before."""
    own_variables: tuple[str, ...] = ()
    """The names of the variables that the job's or the site's `env` sets."""
    program: str | None = None
    """The name of a known program."""
    first_run_alone: bool = False
    remade_files: tuple[str, ...] = ()
    """Patterns of staged files that the program regenerates, so they need not be kept."""
    passes_rank: bool = False
    """The command or `env` hands each process its rank."""
    own_script: OwnScript | None = None
    boost: tuple[str, ...] = ()
    """The parts of boost that are on, from BOOST_PARTS."""
    hang_timeout: int | None = None
    on_hang: HangAction = "report"
    max_requeues: int = 10
    held_gpus: int | None = None
    """The GPUs that the job takes on each node, which may be more than it uses."""
    node_gpus: int | None = None
    """All the GPUs that a node has, if that is known."""
    longest_time_seconds: int | None = None
    """The longest time limit that the site allows."""
    snapshot: Snapshot | None = None

    def refitted(self, processes: int, cores: int) -> "JobPlan":
        """Adjust an `hpcfit env` plan to the ranks that the script really started on a node."""
        if not (self.own_script and self.own_script.splits):
            return self
        splits, _, prefetch = self.own_script
        cores = max(1, min(cores, len(splits)))
        split = splits[cores - 1]
        loader = loader_arguments(split.workers, gpu=self.gpus_per_node > 0, prefetch=prefetch)
        return self._replace(
            processes_per_node=processes,
            cores_per_process=cores,
            workers=split.workers,
            threads_per_worker=split.threads_per_worker,
            trainer_threads=split.trainer_threads,
            loader=LoaderArguments(**loader),  # type: ignore[arg-type]
        )

    @property
    def calls_function(self) -> bool:
        return CALL_MODULE in self.command[:3]

    @property
    def requeuing(self) -> RequeueTraits:
        return REQUEUE_TRAITS[self.requeue_mode]

    @property
    def elements(self) -> tuple[int | None, ...]:
        """The indices of the job array's elements, or `(None,)` if the job is not an array."""
        return tuple(range(self.nodes)) if self.runs and self.nodes > 1 else (None,)


# A command may have as many arguments as the kernel allows.
PLAN = Format(JobPlan, version=1, most_bytes=64 << 20)
