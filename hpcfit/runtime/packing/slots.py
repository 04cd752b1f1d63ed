"""The slot runner: a node's packed runs, each started when a slot is free."""

import os
import signal
import sys
import time
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path

from hpcfit.core.notes import say, warn
from hpcfit.core.watchdog import watchdog
from hpcfit.records import variables
from hpcfit.records.folder import JobFolder
from hpcfit.records.plan import STOPPING_SHARE, JobPlan
from hpcfit.records.status import SWEEP
from hpcfit.runtime.code.recording import Starts
from hpcfit.runtime.context import attempt, host, job_folder, job_plan
from hpcfit.runtime.messages import keep_messages
from hpcfit.runtime.monitor.gpus import exclusive_devices
from hpcfit.runtime.packing.runs import Run, free_port
from hpcfit.runtime.packing.table import table
from hpcfit.runtime.placement.locality import bind_processes
from hpcfit.runtime.placement.pinning import job_cpus
from hpcfit.runtime.requeue.preemption import GraceNotice, seconds_of_grace

_ENDING_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_SIGNALS = {signal.SIGCHLD, signal.SIGUSR1, *_ENDING_SIGNALS}
_FINISHED = ("succeeded", "failed", "unfinished")
_GRACE_SECONDS = 20
# The other runs wait at most this long for the one that prepares the data, in case its first batch
# is never seen.
_LONGEST_HEAD_START = 600


class Slots:
    def __init__(self, plan: JobPlan, folder: JobFolder, command: list[str]) -> None:
        self.plan, self.folder, self.command = plan, folder, command
        sweep = folder.read_sweep(plan)
        # Keep a copy in the job's folder, so that resuming works without the `lib` folder.
        if plan.sweep:
            SWEEP.write(folder.sweep, sweep)
        element = int(os.environ["SLURM_ARRAY_TASK_ID"]) if plan.nodes > 1 else 0
        self.indices, self.values = (sweep.indices or ())[element :: plan.nodes], sweep.values
        self.statuses = folder.run_statuses()
        if not attempt():
            # Job ids repeat between clusters, and another job's runs must not count as done.
            for index in self.statuses.keys() & set(self.indices):
                os.unlink(folder.run_status(index))
                del self.statuses[index]
        self.begun = {*(sweep.begun or ()), *self.statuses}
        self.first_job = JobFolder(sweep.first_job or folder.path)
        if sweep.first_job:
            self.first_job.note_continuation(folder)
        self.starts = Starts(plan, folder)
        self.head_start = plan.first_run_alone
        self.restarts = plan.requeuing.restarts
        self.waiting = deque(index for index in self.indices if self.state(index) not in _FINISHED)
        self.bindings, shortfalls = bind_processes(plan, job_cpus(), os.environ)
        for shortfall in shortfalls:
            warn(f"{host()}: {shortfall}")
        self.running: dict[int, Run] = {}
        self.cancelled, self.progressed = False, self.restarts
        self.warned_at: float | None = None
        self.signalled_at: float | None = None
        self.warning: float = plan.requeue_warning_seconds or 0
        self.notice = GraceNotice()
        self.unshared: set[str] = set()
        slots_on = Counter(each.device for each in self.bindings if each.device)
        shared = [device for device, slots in slots_on.items() if slots > 1]
        if shared and plan.gpu_vendor != "amd":
            self._stop_sharing(exclusive_devices(shared))

    def state(self, index: int) -> str:
        return self.statuses[index].state if index in self.statuses else "waiting"

    def run_all(self) -> None:
        while True:
            self._watch_the_clock()
            if not (self.cancelled or self.warned_at):
                self._fill_slots()
            if not self.running:
                return
            ended = any(run.exit_code() is not None for run in self.running.values())
            self._take_signals(0 if ended else 1)
            for slot, run in list(self.running.items()):
                if run.exit_code() is not None:
                    del self.running[slot]
                    self._take_ending(run)

    def _take_ending(self, run: Run) -> None:
        if run.had_company and run.found_gpu_taken():
            self._stop_sharing([run.binding.device])
            run.withdraw()
            self.waiting.appendleft(run.index)
            return
        if run.is_to_restart() and not self.signalled_at:
            self.statuses[run.index] = run.finish(interrupted=True, restarts=False)
            self.begun.add(run.index)
            self.waiting.append(run.index)
            return
        self.statuses[run.index] = run.finish(self.signalled_at is not None, self.restarts)
        self.progressed |= self.state(run.index) != "interrupted"

    def _stop_sharing(self, devices: list[str]) -> None:
        if new := [each for each in devices if each not in self.unshared]:
            self.unshared.update(new)
            warn(
                f"{host()}: GPU {', '.join(new)}: the compute mode is EXCLUSIVE_PROCESS, so runs "
                "take turns there; `processes_per_gpu: 1` would give each more cores"
            )

    def _free_slot(self) -> int | None:
        """Return a free slot on the GPU with the fewest runs, or None."""
        load = Counter(run.binding.device for run in self.running.values())
        free = {
            slot: load[each.device]
            for slot, each in enumerate(self.bindings)
            if slot not in self.running and not (each.device in self.unshared and load[each.device])
        }
        return min(free, key=free.__getitem__, default=None)

    def _fill_slots(self) -> None:
        while self.waiting and (slot := self._free_slot()) is not None and not self._held_back():
            port = free_port([run.port for run in self.running.values()])
            index = self.waiting.popleft()
            run = Run(self.folder, index, self.bindings[slot], port, self.first_job.run_dir(index))
            words = len(self.command) - (0 if index in self.begun else self.plan.resume_words)
            for other in self.running.values():
                if other.binding.device == run.binding.device != "":
                    other.had_company = run.had_company = True
            self.running[slot] = run
            self.starts.note(index)
            run.start(self.plan, self.command[:words], self.values[index] if self.values else {})

    def _held_back(self) -> bool:
        for run in self.running.values() if self.head_start else ():
            began = os.path.exists(self.folder.run_began(run.index))
            self.head_start = not began and time.time() - run.started < _LONGEST_HEAD_START
        return self.head_start and bool(self.running)

    def _take_signals(self, timeout: float) -> None:
        while received := signal.sigtimedwait(_SIGNALS, timeout):
            timeout = 0
            if received.si_signo == signal.SIGTERM and self.notice.just_came():
                continue
            if received.si_signo in _ENDING_SIGNALS:
                self.cancelled = True
                self._end_runs(
                    signal.SIGINT if received.si_signo == signal.SIGINT else signal.SIGTERM
                )

    def _end_runs(self, number: int) -> None:
        self.signalled_at = self.signalled_at or time.monotonic()
        for run in self.running.values():
            run.signal(number)

    def _watch_the_clock(self) -> None:
        now = time.monotonic()
        if self.warned_at is None and os.path.exists(os.environ.get(variables.STOP_FILE, "")):
            self.warned_at = now
            self.warning = min(self.warning, seconds_of_grace() or self.warning)
        warning = self.warning
        if self.signalled_at:
            grace = _GRACE_SECONDS if self.cancelled else min(_GRACE_SECONDS, warning / 10)
            if now - self.signalled_at > grace:
                self._end_runs(signal.SIGKILL)
        elif self.warned_at and self.progressed and now - self.warned_at > warning * STOPPING_SHARE:
            # Without progress, a requeue would only repeat this attempt.
            say("ending the runs that did not stop; they start again after the requeue")
            self._end_runs(signal.SIGTERM)


def main() -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    plan, folder = job_plan(), job_folder()
    assert plan is not None
    keep_messages()
    try:
        os.makedirs(folder.runs, exist_ok=True)
        slots = Slots(plan, folder, sys.argv[1:])
    except OSError as error:
        say(f"cannot start the runs: {error}")
        return 1
    with watchdog(variables.OWNER, grace=2) as mark:
        os.environ.update(mark)
        slots.run_all()
    states = set(map(slots.state, slots.indices))
    if plan.tuning:
        return int(states != {"succeeded"})
    say(table(folder, slots.indices, slots.values, slots.statuses))
    if states == {"succeeded"}:
        return 0
    stopped = "stopped" in states or (slots.warned_at and states - set(_FINISHED))
    if stopped and not slots.cancelled:
        with suppress(OSError):
            Path(os.environ[variables.REQUEUE_FILE]).touch()
            return 0
    if not plan.calls_function:
        say(f"--resume {folder.name} starts the runs that have not succeeded")
    return 1
