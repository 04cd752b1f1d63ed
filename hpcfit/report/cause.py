"""Why a job failed, and the fix."""

import re
from typing import NamedTuple

from hpcfit.core.files import tail
from hpcfit.core.notes import Note
from hpcfit.records.status import STATUS, Crash
from hpcfit.report.folder import JobRecords

_EXCEPTION = re.compile(
    r"^(?:\[rank\d+\]: )?((?:\w+\.)*\w*(?:Error|Exception|Interrupt)\b(?::.*)?"
    r"|\S+: error: (?:unrecognized|argument|the following).*|hpcfit: (?:setup failed|cannot ).*)$",
    re.MULTILINE,
)
# These are the secondary errors that launchers and other ranks raise once a rank has died.
_ECHO = re.compile(r"ChildFailedError|SignalException|Process(Raised|Exited)Exception|by peer")
_FIXES = {
    r"starts its own ranks|EADDRINUSE|Address already in use": (
        "If the program starts its own ranks, use --launcher none. Otherwise it has a fixed port: "
        "let it read $MASTER_PORT."
    ),
    r"Too many open files|received 0 items of ancdata": (
        "Each tensor of a batch holds a file open for as long as it is kept. Keep `.clone()`s of "
        "batches, or call torch.multiprocessing.set_sharing_strategy('file_system')."
    ),
    r"ModuleNotFoundError|ImportError": (
        "The job's Python lacks that. Activate its environment in `setup`, or use --python."
    ),
    r"No space left|Disk quota exceeded": "Make room on that disk, or write to another.",
    r"FileNotFoundError|NotADirectoryError|can't open file": (
        "Check the path. A relative one starts in the folder of submission, and staged data is "
        "at {data}."
    ),
    r"Expected to have finished reduction": (
        "Some parameters got no gradient. Give DDP find_unused_parameters=True, or freeze them."
    ),
    r"No CUDA GPUs|not compiled with CUDA|NVIDIA driver|no kernel image|invalid device ordinal": (
        "Check that the job asks for the GPUs that the script uses, and run `hpcfit doctor` on "
        "the node to check this build of torch."
    ),
    r"[Ww]atchdog|[Tt]imed out|DistStoreError": (
        "A rank waited for another that died, or that took a different number of steps. Look "
        "further up in the log."
    ),
    r"hpcfit: setup failed": "Correct that line of `setup`.",
    r": error: ": "Correct the command's arguments.",
}
_MEMORY_NOTES = ("oom-kill", "bus-error", "gpu-out-of-memory", "killed")


class Cause(NamedTuple):
    who: str
    error: str
    place: str
    fix: str

    @property
    def text(self) -> str:
        where = ", ".join(filter(None, (self.who, self.place)))
        return self.error + (f" ({where})" if where else "")


def _innermost(text: str) -> str:
    """Return the innermost error. A worker's exception is nested in another's message."""
    inner = _EXCEPTION.findall(text)[-1:] if "Traceback (most" in text else []
    return " ".join((inner or [text])[0].split())[:400]


def _recorded(job: JobRecords, run: int | None, *, survived: bool) -> list[tuple[str, Crash]]:
    """Return the recorded crashes that the job survived, or else those that it did not.

    The user's own script may continue after one Python process crashes, and train in another.
    """
    latest = max((rank.location.attempt for rank in job.ranks), default=0)
    trained = job.last_start if job.plan and job.plan.own_script else 0
    return [
        (each.who, each.crash)
        for each in job.messages
        if each.crash and each.run == run and (run is not None or each.attempt >= latest)
        if (each.saved < trained) == survived
    ]


def survived_crashes(job: JobRecords) -> list[Note]:
    return [
        Note("python-crashed", "warning", f"The script went on after {_described(crash)}.")
        for _, crash in _recorded(job, None, survived=True)[:1]
    ]


def _described(crash: Crash) -> str:
    return Cause("", _innermost(crash.text), crash.place, "").text


def _has_failed(job: JobRecords) -> bool:
    """Return whether the job failed, counting a crash in a script that exited successfully.

    Without `set -e`, the user's own script has the exit status of its last command.
    """
    ended = job.plan and job.plan.own_script and job.state in ("COMPLETED", "ENDED")
    crashed = ended and _recorded(job, None, survived=False)
    return bool(crashed) or job.state in ("FAILED", "OUT_OF_MEMORY")


def _crash(job: JobRecords, run: int | None) -> tuple[str, Crash] | None:
    if recorded := _recorded(job, run, survived=False):
        return min(recorded, key=lambda each: bool(_ECHO.search(_innermost(each[1].text))))
    elements = job.plan.elements if job.plan else (None,)
    logs = map(job.folder.log, elements) if run is None else [job.folder.run_log(run)]
    lines = [each for log in logs for each in _EXCEPTION.findall(tail(log, 400))]
    own = [line for line in lines if not _ECHO.search(line)]
    return ("" if run is None else f"run {run}", Crash(own[-1])) if own else None


def find_cause(job: JobRecords, notes: list[Note]) -> Cause | None:
    """Return the cause of the failure, or None if neither the job nor any of its runs failed."""
    run = min((index for index, each in job.runs.items() if each.state == "failed"), default=None)
    if run is None and not _has_failed(job):
        return None
    memory = next((note.message for note in notes if note.code in _MEMORY_NOTES), None)
    if found := _crash(job, run):
        who, (text, place) = found
        fixes = (fix for sign, fix in _FIXES.items() if re.search(sign, text))
        usual = "Correct that, and try it with `hpcfit run` before it waits in the queue again."
        return Cause(who, _innermost(text), place, memory or next(fixes, usual))
    if job.folder.asked_to_requeue():
        fix = "Raise `max_requeues`, or the time limit; its log says why it was not requeued."
        return Cause("", "It stopped for the time limit, and was not requeued", "", fix)
    status = STATUS.read(job.folder.status())
    code = job.runs[run].exit_code if run is not None else status.exit_code if status else None
    log = "its output" if job.plan and job.plan.local and run is None else None
    log = log or (job.folder.log() if run is None else job.folder.run_log(run))
    error = f"It ended with exit status {code}" if code else "It ended early"
    return Cause(
        "" if run is None else f"run {run}", error, "", memory or f"Read the end of {log}."
    )
