"""How a job and its packed runs ended."""

from typing import Literal, NamedTuple

from hpcfit.records.formats import Format

RunState = Literal["running", "succeeded", "failed", "interrupted", "stopped", "unfinished"]


class JobStatus(NamedTuple):
    exit_code: int
    interrupted: bool = False
    ended_by_slurm: Literal["CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL"] | None = None
    exit_code_unknown: bool | None = None
    """True outside Slurm, where `hpcfit env` cannot learn the exit code of the user's script."""

    @property
    def state(self) -> str:
        """The job's final state, as Slurm names it."""
        if self.ended_by_slurm or self.interrupted:
            return self.ended_by_slurm or "CANCELLED"
        if self.exit_code_unknown:
            return "ENDED"
        return "FAILED" if self.exit_code else "COMPLETED"


class AttemptTimes(NamedTuple):
    """When the script began, and when it ended unless it was killed. These are Unix times."""

    attempt: int
    started: float
    element: int | None = None
    ended: float | None = None
    time_limit: int | None = None
    """The limit of a user's own script, which no plan has."""


class RunStatus(NamedTuple):
    index: int  # type: ignore[assignment]
    state: RunState
    exit_code: int | None
    host: str
    gpu: str | None
    cpus: str
    started: float
    seconds: float


class Sweep(NamedTuple):
    indices: tuple[int, ...] | None
    """The indices of the runs to start, or None for all of them."""
    values: tuple[dict[str, str], ...] | None
    """Every run's named values."""
    begun: tuple[int, ...] | None = None
    """The indices of the runs that an earlier job has started."""
    first_job: str | None = None
    """The folder of the job that began the sweep, which has the runs' own folders."""
    earlier_jobs: tuple[str, ...] = ()
    """The folders of all jobs that this one continues, in order."""
    dropped: tuple[int, ...] = ()
    """The runs that were in an earlier job's list, and are not in this one's."""
    unfinished: tuple[int, ...] = ()
    """The dropped runs that have not succeeded."""

    def listed(self, total: int) -> int | tuple[dict[str, str], ...]:
        """Return the job's `runs` as its user gave them, in the order of their indices."""
        if self.values is None:
            return total - len(self.dropped)
        dropped = set(self.dropped)
        return tuple(each for index, each in enumerate(self.values) if index not in dropped)


class Crash(NamedTuple):
    """The exception that ended a process."""

    text: str
    place: str = ""
    """The innermost traceback line that is not in a library."""
    exit_code: int | None = None
    """Set in place of an exception when the launcher saw a rank end. A signal adds 128."""


class Messages(NamedTuple):
    """One process's warnings or its crash, for the report."""

    who: str
    attempt: int
    saved: float
    run: int | None = None
    warnings: tuple[str, ...] = ()
    crash: Crash | None = None
    host: str = ""


MESSAGES = Format(Messages, version=1)
ATTEMPT = Format(AttemptTimes, version=1)
STATUS = Format(JobStatus, version=1)
RUN_STATUS = Format(RunStatus, version=1)
SWEEP = Format(Sweep, version=1, most_bytes=1 << 30)
