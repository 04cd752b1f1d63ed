"""Finding the first thing that went wrong in a job. Most other errors only follow from it."""

import re
import signal
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from hpcfit.core.files import tail
from hpcfit.core.notes import Note
from hpcfit.core.process_group import PEER_DIED
from hpcfit.core.units import format_time
from hpcfit.records.stalls import CRASHING_SECONDS, name_ranks
from hpcfit.records.status import STATUS, Crash, Messages
from hpcfit.report.errors.known import known_error
from hpcfit.report.folder import JobRecords
from hpcfit.report.timing import hangs
from hpcfit.report.timing.hangs import Hang

_EXCEPTION = re.compile(
    r"^(?:\[rank(\d+)\]: ?)?((?:\w+\.)*\w*(?:Error|Exception|Interrupt)\b(?::.*)?"
    r"|\S+: error: (?:unrecognized|argument|the following).*|hpcfit: (?:setup failed|cannot ).*"
    r"|\S+: (?:can't open file|No module named) .*)$",
    re.MULTILINE,
)
# NCCL's watchdog, like any C++ code, prints its error and aborts without a Python exception.
_WATCHDOG = re.compile(r"\[Rank (\d+)\] (Watchdog caught collective operation timeout.*)")
_CPP_ERROR = re.compile(r"^ *what\(\): +(.*)", re.MULTILINE)
_KILLED_TASK = re.compile(
    r"^srun: error: (\S+): tasks? (\d+)\S*: "
    r"(Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point exception)",
    re.MULTILINE,
)
# A program that spawns its ranks raises their errors as its own.
_SPAWNED_RANK = re.compile(r"^Process\w+Exception:[\s-]*[Pp]rocess (\d+) terminated with")
# These are the secondary errors that launchers and other ranks raise once a rank has died.
_ECHO = re.compile(f"ChildFailedError|SignalException|ProcessRaisedException|{PEER_DIED}")
_MEMORY_NOTES = ("oom-kill", "bus-error", "gpu-out-of-memory", "killed")
_LOG_LINES, _LOG_BYTES = 2000, 1 << 19


class Cause(NamedTuple):
    who: str
    error: str
    place: str = ""
    host: str = ""
    fix: str = ""
    """This is empty for an error whose fix is not known."""
    detail: str = ""
    """A sentence on what the rest of the job did, or on where to read more."""

    @property
    def text(self) -> str:
        who = f"{self.who} on {self.host}" if self.who and self.host else self.who
        where = ", ".join(filter(None, (who, self.place)))
        return self.error + (f" ({where})" if where else "")


def _innermost(text: str) -> str:
    """Return the innermost error. A worker's exception is nested in another's message."""
    inner = [error for _, error in _EXCEPTION.findall(text)] if "Traceback (most" in text else []
    return " ".join((inner or [text])[-1].split())[:400]


def _ending(code: int | None) -> str:
    with suppress(ValueError):
        if code and code > 128:
            name = signal.Signals(code - 128)
            return f"It was killed by {name.name}: {signal.strsignal(name)}"
    return f"It ended with exit status {code}" if code else "It ended early"


def _recorded(job: JobRecords, run: int | None, *, survived: bool) -> list[tuple[Messages, Crash]]:
    """Return the recorded crashes that the job survived, or else those that it did not.

    The user's own script may continue after one Python process crashes, and train in another.
    """
    latest = max((attempt for attempt, _ in job.attempts), default=0)
    trained = job.last_start if job.plan and job.plan.own_script else 0
    return [
        (each, each.crash)
        for each in job.messages
        if each.crash and each.run == run and (run is not None or each.attempt >= latest)
        if (each.saved < trained) == survived
    ]


def survived_crashes(job: JobRecords) -> list[Note]:
    crashes = (crash for _, crash in _recorded(job, None, survived=True) if crash.text)
    causes = [Cause("", _innermost(crash.text), crash.place) for crash in crashes]
    return [
        Note("python-crashed", "warning", f"The script went on after {cause.text}.")
        for cause in causes[:1]
    ]


def _own_errors(job: JobRecords, run: int | None) -> Iterator[tuple[Cause, Crash]]:
    """Yield the recorded errors that do not follow from another, earliest first."""
    recorded = _recorded(job, run, survived=False)
    raised = {
        each.who for each, crash in recorded if crash.text and "ChildFailed" not in crash.text
    }
    for each, crash in recorded:
        if crash.text and not _ECHO.search(error := _innermost(crash.text)):
            if spawned := _SPAWNED_RANK.search(crash.text):
                yield Cause(f"rank {spawned[1]}", error, "", each.host), crash
            else:
                yield Cause(each.who, error, crash.place, each.host), crash
    # A launcher ends the remaining ranks with SIGTERM, and with SIGKILL if they do not obey.
    ended = [(each, crash) for each, crash in recorded if not crash.text]
    for each, crash in sorted(ended, key=lambda pair: pair[1].exit_code == 128 + signal.SIGKILL):
        code = crash.exit_code or 0
        if code != 128 + signal.SIGTERM and (each.who not in raised or code > 128):
            yield Cause(each.who, _ending(code), "", each.host), crash


def _logs(job: JobRecords, run: int | None) -> list[str]:
    elements = job.plan.elements if job.plan else (None,)
    return list(map(job.folder.log, elements)) if run is None else [job.folder.run_log(run)]


def _host_of(job: JobRecords, rank: int) -> str:
    hosts = [each.location.host for each in job.rank_times if each.rank == rank]
    return hosts[-1] if hosts else ""


def _from_log(job: JobRecords, log: str, who: str) -> Cause | None:
    """Return the error that the log shows, for a process that could not record its own."""
    if found := _WATCHDOG.search(log):
        error = f"NCCL's watchdog ended the rank: {found[2][:400]}"
        return Cause(f"rank {found[1]}", error, "", _host_of(job, int(found[1])))
    lines = [(rank, text) for rank, text in _EXCEPTION.findall(log) if not _ECHO.search(text)]
    lines += [("", text) for text in _CPP_ERROR.findall(log) if not _ECHO.search(text)][:1]
    if lines:
        # Of several ranks that print errors, take the first one's last.
        first = next((rank for rank, _ in lines if rank), "")
        text = [text for rank, text in lines if rank == first][-1]
        host = _host_of(job, int(first)) if first else ""
        return Cause(f"rank {first}" if first else who, _innermost(text), "", host)
    if found := _KILLED_TASK.search(log):
        is_rank = job.plan and not (job.plan.starter or job.plan.program_starts_ranks)
        name = f"{'rank' if is_rank else 'task'} {found[2]}"
        return Cause(name, f"It was killed by a signal: {found[3]}", "", found[1])
    return None


def _first_error(job: JobRecords, run: int | None, log: str) -> tuple[Cause, str] | None:
    """Return the first error, and all of its text."""
    who = "" if run is None else f"run {run}"
    cause, crash = next(_own_errors(job, run), (None, None))
    if cause and crash and crash.text:
        return cause, crash.text
    logged = _from_log(job, log, who)
    # The log says more than an exit status, and why a rank aborted. Other signals come unannounced.
    code = crash.exit_code or 0 if crash else 0
    if logged and (code <= 128 or code == 128 + signal.SIGABRT):
        if cause and logged.who in ("", cause.who):
            logged = logged._replace(who=cause.who, host=cause.host)
        return logged, logged.error
    if cause:
        return cause, cause.error
    # All that is left follows from something that left no trace, so it is better than nothing.
    for each, crash in _recorded(job, run, survived=False):
        if crash.text and not re.match(r"ChildFailedError|SignalException", crash.text):
            return Cause(each.who, _innermost(crash.text), crash.place, each.host), crash.text
    return None


def _late_ranks(job: JobRecords, cause: Cause) -> str:
    """Name the ranks that were alive and had not timed out, which the others waited for."""
    timed_out = {cause.who} | {
        each.who
        for each, crash in _recorded(job, None, survived=False)
        if (known := known_error(crash.text)) and known.code == "rank-timeout"
    }
    busy = {work.rank for node in job.nodes.values() for work in node.lone_work}
    ranks = range(job.plan.nodes * min(job.plan.processes_per_node, 1024) if job.plan else 0)
    late = [rank for rank in ranks if f"rank {rank}" not in timed_out]
    late = [rank for rank in late if rank in busy] or late
    return name_ranks(late) if len(late) == 1 else "another rank"


def _explained(job: JobRecords, cause: Cause, text: str, log: str) -> Cause:
    known = known_error(cause.error) or known_error(text)
    # A failed `conda activate` only shows later, as whatever the wrong Python lacks.
    if known is None or known.code in ("missing-module", "setup"):
        for line in re.findall(r"^.*'conda activate'.*", log, re.MULTILINE)[:1]:
            if (conda := known_error(line)) and (known or "exit status 127" in cause.error):
                error = f"`conda activate` failed: {line.strip()[:200]}"
                return Cause("", error, fix=conda.fix, detail=f"Then came {cause.text}.")
    if known is None:
        return cause
    if known.code == "rank-timeout":
        late = _late_ranks(job, cause)
        if not job.rank_times:
            fix = (
                f"No rank died, and none took a step: {late} was alive and still setting up, as "
                "when it prepares the data. Do that in a CPU job beforehand, or raise the "
                "`timeout` of init_process_group."
            )
            return cause._replace(fix=fix)
        cause = cause._replace(detail=f"No rank had died before: {late} was busy elsewhere.")
    hosts = {place.host for place in job.nodes}
    host = cause.host or (hosts.pop() if len(hosts) == 1 else "NODE")
    return cause._replace(fix=known.fix.replace("{host}", host))


def _has_failed(job: JobRecords) -> bool:
    """Return whether the job failed, counting a crash in a script that exited successfully.

    Without `set -e`, the user's own script has the exit status of its last command.
    """
    ended = job.plan and job.plan.own_script and job.state in ("COMPLETED", "ENDED")
    crashed = ended and _recorded(job, None, survived=False)
    return bool(crashed) or job.state in ("FAILED", "OUT_OF_MEMORY")


def _crash_before(job: JobRecords, hang: Hang) -> Cause | None:
    """Return the crash of a training whose job lives on idly, such as beside a server."""
    stepped = max((each.until for each in job.rank_times if not each.is_waiting), default=0)
    for each, crash in _recorded(job, hang.first.run, survived=False):
        # What the job's own ending makes the processes raise comes at the end of the hang.
        in_time = stepped - 5 <= each.saved <= hang.until - min(hang.seconds / 2, CRASHING_SECONDS)
        if crash.text and in_time and not _ECHO.search(_innermost(crash.text)):
            cause = Cause(each.who, _innermost(crash.text), crash.place, each.host)
            idle = f"The job did not end with it, and has been idle for {format_time(hang.seconds)}"
            return _explained(job, cause, crash.text, "")._replace(detail=f"{idle} since.")
    return None


def _start_and_end(path: str) -> str:
    """Return the end of a log, after its first lines, in which the script's setup may fail."""
    end = tail(path, _LOG_LINES, _LOG_BYTES)
    with suppress(OSError), open(path, "rb") as file:
        lines = file.read(8192).decode(errors="replace").splitlines()
        return "\n".join([*(line for line in lines if "'conda activate'" in line), end])
    return end


def error_of_run(job: JobRecords, run: int) -> str:
    """Return one line on why a packed run failed."""
    found = _first_error(job, run, tail(job.folder.run_log(run), _LOG_LINES, _LOG_BYTES))
    return found[0].error if found else _ending(job.runs[run].exit_code)


def find_cause(job: JobRecords, notes: list[Note], found_hangs: list[Hang]) -> Cause | None:
    """Return the cause of the failure, or None if neither the job nor any of its runs failed."""
    run = min((index for index, each in job.runs.items() if each.state == "failed"), default=None)
    for hang in (each for each in found_hangs if each.is_final and each.first.run == run):
        if (hang.action == "stop" or not _has_failed(job)) and (cause := _crash_before(job, hang)):
            return cause
        if hang.action == "stop":
            error = f"It made no progress for {format_time(hang.seconds)}, so `on_hang` stopped it"
            return Cause("" if run is None else f"run {run}", error, fix=hangs.fix(hang))
    if run is None and not _has_failed(job):
        return None
    memory = next((note for note in notes if note.code in _MEMORY_NOTES), None)
    logs = _logs(job, run)
    log = "\n".join(map(_start_and_end, logs))
    shown = "its output" if job.plan and job.plan.local and run is None else logs[0]
    if found := _first_error(job, run, log):
        cause = _explained(job, *found, log)
    elif job.folder.asked_to_requeue():
        fix = "Raise `max_requeues`, or the time limit; its log says why it was not requeued."
        return Cause("", "It stopped for the time limit, and was not requeued", fix=fix)
    else:
        status = STATUS.read(job.folder.status())
        code = job.runs[run].exit_code if run is not None else status.exit_code if status else None
        host = "" if run is None else job.runs[run].host
        cause = Cause("" if run is None else f"run {run}", _ending(code), "", host)
        cause = _explained(job, cause, "", log)
    # A launcher's SIGKILL for a slow rank must not take the place of another error's fix.
    if memory and (
        memory.code != "killed" or re.search("SIGKILL|Killed|early|status", cause.error)
    ):
        return cause._replace(fix=memory.message)
    if not cause.fix and cause.error.startswith("It "):
        return cause._replace(detail=f"The end of {shown} may say more.")
    return cause
