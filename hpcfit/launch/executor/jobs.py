"""A submitit job that always ends, and that reports the rank which really failed."""

import pickle
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any, NamedTuple

from submitit.core.utils import FailedJobError, JobPaths, UncompletedJobError
from submitit.slurm.slurm import SlurmJob

from hpcfit.core.files import tail
from hpcfit.core.process_group import PEER_DIED
from hpcfit.launch.executor.watcher import FORGOTTEN, Watcher
from hpcfit.records.folder import JobFolder
from hpcfit.records.plan import PLAN
from hpcfit.records.status import RUN_STATUS
from hpcfit.slurm.jobs import ENDED, JobRow, cancel, state_of_all

# These are the secondary errors that the other ranks raise once one rank has died.
_ECHO = re.compile(f"{PEER_DIED}|NCCL.*abort")
_TRACEBACKS_SHOWN = 3
_RUN_ENDINGS = {"succeeded": "COMPLETED", "failed": "FAILED"}


class JobOutputs(NamedTuple):
    """The locations of a job's logs and results."""

    output: Path
    log_prefix: str
    elements: Sequence[int | None]
    """The indices of an array's elements, or a single None if the job is not an array."""
    results: Sequence[int]
    """The ranks or runs that return a value. It is empty for a command."""
    unit: str


class _Paths(JobPaths):
    """A job's paths, without submitit's %j expansion: a folder's name could contain a pattern."""

    def __init__(self, outputs: JobOutputs, job_id: str, task: int | None) -> None:
        super().__init__(outputs.output / job_id, job_id, task)
        self.outputs, self.names = outputs, JobFolder(str(self._folder))

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def submission_file(self) -> Path:
        return Path(self.names.batch_script)

    @property
    def result_pickle(self) -> Path:
        return Path(self.names.result(self.task_id))

    def log(self, element: int | None, stream: str = "stdout") -> Path:
        """Return the usual log, or the link that the job made if a directive named another log."""
        index = "" if element is None else f"_{element}"
        usual = Path(f"{self.outputs.log_prefix}-{self.job_id}{index}.out")
        linked = Path(self.names.log(element))
        candidates = [usual, linked] if stream == "stdout" else [linked, usual]
        return next((path.resolve() for path in candidates if path.exists()), usual)

    @property
    def stdout(self) -> Path:
        return self.log(self.outputs.elements[0])

    @property
    def stderr(self) -> Path:
        return self.log(self.outputs.elements[0], "stderr")

    def move_temporary_file(self, tmp_path: Any, name: str, keep_as_symlink: bool = False) -> None:
        with suppress(OSError):  # The job is in the queue by now, and its id must not be lost.
            self.folder.mkdir(exist_ok=True)
            shutil.move(tmp_path, getattr(self, name))


class FittedJob(SlurmJob[Any]):
    """A submitit job. A job array is also one object, and not one for each element."""

    watcher: Watcher = Watcher()  # type: ignore[assignment]
    _paths: _Paths

    def __init__(
        self, outputs: JobOutputs, job_id: str, tasks: Sequence[int] | None = None
    ) -> None:
        self._outputs = outputs
        self._ending: str | None = None
        tasks = tasks or outputs.results or (0,)
        super().__init__(outputs.output, job_id, tasks[:1])
        self._tasks = tuple(tasks)
        self._paths = _Paths(outputs, job_id, self.task_id)

    @property
    def num_tasks(self) -> int:
        return len(self._tasks)

    @property
    def folder(self) -> JobFolder:
        return self._paths.names

    def cancel(self, check: bool = True) -> None:
        reply = cancel(self.job_id)
        if check and reply.status:
            raise CalledProcessError(reply.status, ["scancel", self.job_id], stderr=reply.stderr)

    def task(self, task_id: int) -> "FittedJob":
        if not 0 <= task_id < self.num_tasks:
            raise ValueError(f"task_id {task_id} must be between 0 and {self.num_tasks - 1}")
        return FittedJob(self._outputs, self.job_id, self._tasks[task_id : task_id + 1])

    def slurm_ids(self) -> dict[int | None, str]:
        return {
            element: self.job_id if element is None else f"{self.job_id}_{element}"
            for element in self._outputs.elements
        }

    def logs(self, stream: str = "stdout") -> list[Path]:
        if self._run_ending():
            return [Path(self.folder.run_log(self._tasks[0]))]
        return [self._paths.log(element, stream) for element in self._outputs.elements]

    def _register_in_watcher(self) -> None:
        for job in self.slurm_ids().values():
            self.watcher.register_job(job)

    def _state(self, mode: str) -> str:
        if self._ending:
            return self._ending
        self.watcher.update_if_long_enough(mode)
        states = set()
        for element, job in self.slurm_ids().items():
            state = self.watcher.get_state(job, "cache")
            if state == FORGOTTEN:
                # If a job recorded no final state, it never started or its shell was killed.
                started = self._paths.log(element).exists()
                state = self.folder.ending(element) or ("FAILED" if started else "CANCELLED")
            elif state == "FAILED" and self.folder.ending(element) == "PREEMPTED":
                # Older Slurm releases report FAILED if the job ends in its grace time.
                state = "PREEMPTED"
            elif state == "PREEMPTED" and self._finished_after_all(element):
                state = "COMPLETED"  # Slurm 24.11 can report the preemption of an earlier attempt.
            states.add(state)
        state = state_of_all(states)
        self._ending = state if state in ENDED else None
        return state

    def _finished_after_all(self, element: int | None) -> bool:
        """Return whether a job that Slurm calls preempted has in fact completed.

        Without requeueing, a clean exit proves nothing: it may be a response to the preemption
        notice.
        """
        plan = PLAN.read(self.folder.plan)
        requeues = plan is not None and plan.requeuing.is_on
        return requeues and self.folder.ending(element) == "COMPLETED"

    def waiting(self) -> JobRow | None:
        """Return Slurm's latest row for the job or one of its elements, if the job is pending."""
        rows = map(self.watcher.waiting.get, self.slurm_ids().values())
        return next(filter(None, rows), None) if self.state == "PENDING" else None

    def _run_ending(self) -> str | None:
        """Return the final state of this packed run, if it is one and has ended by itself."""
        if self._outputs.unit != "run" or not self._outputs.results or self.num_tasks > 1:
            return None
        status = RUN_STATUS.read(self.folder.run_status(self._tasks[0]))
        return _RUN_ENDINGS.get(status.state) if status else None

    @property
    def state(self) -> str:
        return self._run_ending() or self._state("standard")

    def get_info(self, mode: str = "force") -> dict[str, str]:
        state = self._run_ending() or self._state(mode)
        first = next(iter(self.slurm_ids().values()))
        return {**self.watcher.get_info(first, "cache"), "JobID": self.job_id, "State": state}

    def done(self, force_check: bool = False) -> bool:
        return (self._run_ending() or self._state("force" if force_check else "standard")) in ENDED

    def _get_logs_string(self, name: str) -> str | None:
        texts = [path.read_text(errors="replace") for path in self.logs(name) if path.exists()]
        return "\n".join(texts) if texts else None

    def _outcomes(self) -> dict[int, tuple[str, Any]]:
        """Return what each rank returned or raised, earliest first."""
        if not self._outputs.results:
            return {}
        files = {task: Path(self.folder.result(task)) for task in self._tasks}
        deadline = time.time() + self._results_timeout_s
        while self.state == "COMPLETED" and time.time() < deadline:
            if all(file.exists() for file in files.values()):
                break
            time.sleep(0.5)  # A shared filesystem may show the files late.
        present = sorted(
            (file.stat().st_mtime, task) for task, file in files.items() if file.exists()
        )
        return {task: pickle.loads(files[task].read_bytes()) for _, task in present}

    def _failure(self, outcomes: dict[int, tuple[str, Any]]) -> UncompletedJobError | None:
        unit, logs = self._outputs.unit, self.logs("stderr")
        raised = [(task, trace) for task, (kind, trace) in outcomes.items() if kind == "error"]
        complete = len(outcomes) == self.num_tasks and not raised
        # One run's result stands whatever happens to the others.
        alone = unit == "run" and self.num_tasks == 1
        if (complete and alone) or (
            self.state == "COMPLETED" and (complete or not self._outputs.results)
        ):
            return None
        if self.state not in ("FAILED", "OUT_OF_MEMORY", "COMPLETED"):
            return UncompletedJobError(f"Job {self.job_id} ended as {self.state}. Log: {logs[0]}")
        if causes := [(task, trace) for task, trace in raised if not _ECHO.search(trace[-2000:])]:
            parts = [
                f"{unit} {task} raised:\n{trace}" for task, trace in causes[:_TRACEBACKS_SHOWN]
            ]
        else:
            parts = [f"{log} ends with:\n{tail(log, 40)}" for log in logs[:_TRACEBACKS_SHOWN]]
            parts += [f"{unit} {task} raised:\n{trace}" for task, trace in raised[:1]]
            # A run that crashes or is killed may leave nothing in its log.
            run = self._run_ending() and RUN_STATUS.read(self.folder.run_status(self._tasks[0]))
            if run and run.exit_code:
                parts.insert(0, f"run {run.index} had exit status {run.exit_code}")
        return FailedJobError(f"Job {self.job_id} ended as {self.state}; " + "\n".join(parts))

    def exception(self) -> UncompletedJobError | None:
        self.wait()
        return self._failure(self._outcomes())

    def results(self) -> list[Any]:
        """Return each rank's or run's value in order, or [None] for a command."""
        self.wait()
        outcomes = self._outcomes()
        if failure := self._failure(outcomes):
            raise failure
        return [outcomes[task][1] for task in self._tasks] if outcomes else [None]

    def result(self) -> Any:
        if self.num_tasks > 1:
            raise ValueError(f"the job has {self.num_tasks} results: use results()")
        return self.results()[0]
