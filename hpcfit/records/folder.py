"""The name of every file in a job's folder and beside it, and reading what a job left there."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from hpcfit.core.files import list_folder, tail
from hpcfit.records.formats import OnDamage
from hpcfit.records.plan import PLAN, JobPlan
from hpcfit.records.status import MESSAGES, RUN_STATUS, STATUS, SWEEP, Messages, RunStatus, Sweep

# These folders are next to the job folders.
LIBRARY_FOLDER = "lib"
TUNE_FOLDER = "tune"
SNAPSHOT_FOLDER = ".snapshots"  # A search of the project with `glob` skips it.
# These files are in the job's subfolder of `lib`, with its plan and its list of runs.
RUNTIME_SCRIPT = "runtime.sh"
TASK_SCRIPT = "task.sh"
# Each task leaves a file in the job's node folder, named with this prefix and its process id.
TASK_MARK = "pid."
# This file in the node folder holds the process id of the node's monitor.
MONITOR_PID = "monitor"
# Under `hpcfit env`, each Python holds a shared lock on this file in the node folder.
USERS_LOCK = "users"
# These files in the node folder mean that a task has received SIGTERM, that the signal began a
# preempted job's grace time, and that the signal ends the job.
TERM_MARKS = {"asked": "term", "grace": "term.grace", "final": "term.final"}
# This folder, next to a staged copy, records the order in which the source lists each folder.
ORDER_FOLDER = "listings"
# This suffix follows the name of an attempt's stop file. The file so named holds the Unix time at
# which the grace time ends.
PREEMPTED_SUFFIX = ".preempted"

_SLURM_ENDINGS = {"TIME LIMIT": "TIMEOUT", "NODE FAILURE": "NODE_FAIL", "PREEMPTION": "PREEMPTED"}
_ATTEMPT = re.compile(r"attempt(-\d+)?\.\d+\.json")
Element = int | str | None
"""An element of a job array, or shell text that gives one."""


def _of(name: str, element: Element) -> str:
    return name if element is None else f"{name}-{element}"


class JobFolder(NamedTuple):
    path: str

    def _file(self, *names: str) -> str:
        return os.path.join(self.path, *names)

    @property
    def name(self) -> str:
        return os.path.basename(os.path.realpath(self.path))

    @property
    def plan(self) -> str:
        return self._file("plan.json")

    @property
    def job(self) -> str:
        """The file with the job's settings as the user gave them, except for a list of runs."""
        return self._file("job.json")

    @property
    def batch_script(self) -> str:
        return self._file("job.sbatch")

    @property
    def local_script(self) -> str:
        return self._file("job.sh")

    def log(self, element: Element = None) -> str:
        """A link to the file that has the job's stderr."""
        return self._file(_of("log", element))

    def status(self, element: Element = None) -> str:
        return self._file(f"{_of('status', element)}.json")

    def requeued(self, element: Element = None) -> str:
        """A marker file that exists while the job waits for its next attempt."""
        return self._file(_of("requeued", element))

    def stop(self, element: Element, attempt: str) -> str:
        return self._file(f"{_of('stop', element)}.{attempt}")

    def attempt(self, element: Element, attempt: int | str) -> str:
        return self._file(f"{_of('attempt', element)}.{attempt}.json")

    def attempt_files(self) -> list[str]:
        return [self._file(name) for name in list_folder(self.path) if _ATTEMPT.fullmatch(name)]

    def stall(self, attempt: int, name: str) -> str:
        return self._file("stalls", f"{attempt}.{name}.json")

    def stall_files(self) -> list[str]:
        names = list_folder(self._file("stalls"))
        return [self._file("stalls", name) for name in names if name.endswith(".json")]

    def sign_of_work(self, attempt: int) -> str:
        """A file that each node of a training rewrites from time to time while it works."""
        return self._file("records", f"working-{attempt}")

    @property
    def sweep(self) -> str:
        return self._file("runs.json")

    @property
    def runs(self) -> str:
        return self._file("runs")

    def run_status(self, index: int) -> str:
        return self._file("runs", f"{index}.json")

    def run_log(self, index: int) -> str:
        return self._file("runs", f"{index}.log")

    def run_saved(self, index: int) -> str:
        """A marker file that says that the run has saved and asks to be requeued."""
        return self._file("runs", f"{index}.saved")

    def run_warned(self, index: int) -> str:
        """A marker file that says that the run was asked to stop."""
        return self._file("runs", f"{index}.saved.due")

    def run_restarts(self, index: int) -> str:
        """A marker file that says that the run was killed for hanging, and is to start again."""
        return self._file("runs", f"{index}.restart")

    def run_began(self, index: int) -> str:
        """A marker file that says that the run has received its first batch."""
        return self._file("runs", f"{index}.began")

    def run_dir(self, index: int | str) -> str:
        """The folder for a training's results. A training that is not packed has the index 0."""
        return self._file(f"run-{index}")

    def first_weights(self, index: int) -> str:
        """The file with a sample of the weights that the latest attempt began with."""
        return self._file("records", f"weights-{index}")

    def training_began(self, index: int) -> str:
        """A marker file whose mtime is when nnU-Net started from scratch.

        Any later checkpoint belongs to this job.
        """
        return self._file("records", f"began-{index}")

    def checkpoint_link(self, index: int, fit: int) -> str:
        """A link to the checkpoint that hpcfit saved in a Lightning script's nth `fit` call."""
        return self._file("records", f"checkpoint-{index}-{fit}")

    def writer(self, digest: str) -> str:
        """A link to the number of the first run that wrote to a path."""
        return self._file("writers", digest)

    @property
    def written_to_data(self) -> str:
        """The folder for the files that the training wrote into its staged data."""
        return self._file("written-to-data")

    @property
    def all_messages(self) -> str:
        return self._file("messages")

    def messages(self, host: str, attempt: int, name: str) -> str:
        return self._file("messages", f"{host.replace('/', '%2F')}.{attempt}.{name}.json")

    @property
    def code(self) -> str:
        """The folder for the versions of the user's code, and their uncommitted changes."""
        return self._file("code")

    def continuations(self) -> list["JobFolder"]:
        """Return the jobs that have resumed the sweep which this job began."""
        links = (self._file("resumed-by", name) for name in list_folder(self._file("resumed-by")))
        return [JobFolder(os.path.realpath(link)) for link in links]

    def note_continuation(self, later: "JobFolder") -> None:
        with suppress(OSError):
            os.makedirs(self._file("resumed-by"), exist_ok=True)
            os.symlink(os.path.abspath(later.path), self._file("resumed-by", later.name))

    @property
    def call(self) -> str:
        return self._file("call.pkl")

    def result(self, task: int) -> str:
        return self._file("results", f"{task}.pkl")

    @property
    def records(self) -> str:
        return self._file("records")

    def record(self, writer: str, host: str, attempt: int, pid: int) -> str:
        """The path of a measurement record. `writer` is `node`, `rank-N` or `run-N`."""
        return self._file("records", f"{writer}.{host.replace('/', '%2F')}.{attempt}.{pid}.json")

    @property
    def tune_result(self) -> str:
        return self._file("tune.json")

    @property
    def tune_progress(self) -> str:
        """The file that says how far a script got with its loaders, if it ended by itself."""
        return self._file("seen.json")

    @property
    def tune_deadline(self) -> str:
        """A marker file whose mtime is the moment from which the script counts as hung."""
        return self._file("deadline")

    @property
    def tune_trials(self) -> str:
        """A marker file that exists once rank 0 has begun its trials."""
        return self._file("trials")

    @property
    def tune_shadows(self) -> str:
        """The file guard's folder: its state, and what the script wrote in place of old files."""
        return self._file("shadows")

    def tune_ending(self, pid: int) -> str:
        return self._file(f"ending-{pid}")

    def submitted_at(self) -> float | None:
        """Return when the job was submitted, or None if this is not a job folder."""
        marks = (self.batch_script, self.local_script, self.plan)
        return next((os.path.getmtime(mark) for mark in marks if os.path.isfile(mark)), None)

    def record_files(self) -> tuple[list[str], list[str]]:
        """Return the paths of the node records, and the paths of the rank records."""
        nodes: list[str] = []
        ranks: list[str] = []
        for name in list_folder(self.records):
            if name.endswith(".json"):
                (nodes if name.startswith("node.") else ranks).append(self._file("records", name))
        return nodes, ranks

    def run_statuses(self, on_damage: OnDamage | None = None) -> dict[int, RunStatus]:
        """Return the status of each packed run that has started, by its index."""
        names = (name for name in list_folder(self.runs) if name.endswith(".json"))
        statuses = (RUN_STATUS.read(self._file("runs", name), on_damage) for name in names)
        return {status.index: status for status in statuses if status}

    def asked_to_requeue(self) -> bool:
        """Return whether the latest attempt that left records asked to be requeued."""
        names = list_folder(self.path)
        marks = (re.fullmatch(r"stop(?:-\d+)?\.(\d+)\.saved", name) for name in names)
        attempts = (
            name.split(".")[-3] for name in list_folder(self.records) if name.count(".") > 3
        )
        latest = max(map(int, filter(str.isdecimal, attempts)), default=0)
        return any(mark and int(mark[1]) >= latest for mark in marks)

    def read_messages(self, on_damage: OnDamage | None = None) -> list[Messages]:
        names = [name for name in list_folder(self.all_messages) if name.endswith(".json")]
        found = (MESSAGES.read(self._file("messages", name), on_damage) for name in names)
        return sorted(filter(None, found), key=lambda each: each.saved)

    def read_sweep(self, plan: JobPlan) -> Sweep:
        """Return the runs that a packed job was to start. `indices` is never None here."""
        sweep: Sweep | None = Sweep(None, None)
        if plan.sweep:
            original = os.path.normpath(self._file("..", LIBRARY_FOLDER, plan.sweep))
            # Prefer the original, since a job on another cluster may have had the same id and
            # folder.
            sweep = SWEEP.read(original) or SWEEP.read(self.sweep)
        if sweep is None:
            raise FileNotFoundError(f"the list of runs, {original}, is missing")
        # Format 2 names only the first of the earlier jobs.
        earlier = sweep.earlier_jobs or tuple(filter(None, [sweep.first_job]))
        return sweep._replace(
            indices=sweep.indices or tuple(range(plan.runs)), earlier_jobs=earlier
        )

    def ending(self, element: int | None = None, on_damage: OnDamage | None = None) -> str | None:
        """Return the job's final state as Slurm names it, or None if it runs or left no trace."""
        status = STATUS.read(self.status(element), on_damage)
        state = status.state if status else None
        if state in (None, "FAILED") and (plan := PLAN.read(self.plan)) and plan.library is None:
            return self._unrecorded_ending(element) or state
        return state

    def _unrecorded_ending(self, element: int | None) -> str | None:
        """Read the final state from Slurm's last log message.

        Old job folders have no other trace of a cancellation.
        """
        log = tail(self.log(element), 100_000, 1 << 22)
        last_attempt = re.split(r"DUE TO JOB REQUEUE|hpcfit: (?:rank|run) \d+: host", log)[-1]
        for cause in re.findall(r"\*\*\* JOB \d+ ON \S+ CANCELLED AT (.*)", last_attempt)[-1:]:
            return next((end for sign, end in _SLURM_ENDINGS.items() if sign in cause), "CANCELLED")
        return None
