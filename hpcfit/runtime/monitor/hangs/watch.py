"""Watching all the trainings on a node, together with the job's other nodes."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress

from hpcfit.core import proc
from hpcfit.core.files import read_text
from hpcfit.core.topology import allowed_cpus
from hpcfit.core.words import count
from hpcfit.records import variables
from hpcfit.records.measurements import LoneWork
from hpcfit.records.plan import HangAction, JobPlan
from hpcfit.records.stalls import STALL, describe
from hpcfit.records.timeline import saving_period
from hpcfit.runtime import context
from hpcfit.runtime.monitor.hangs import actions
from hpcfit.runtime.monitor.hangs.counters import Progress, read_progress
from hpcfit.runtime.monitor.hangs.stacks import is_python
from hpcfit.runtime.monitor.hangs.training import TrainingWatch
from hpcfit.runtime.monitor.processes import JobProcesses, Member
from hpcfit.runtime.monitor.saving import location

# How long a node waits for the others to read their stacks, before it ends its ranks.
_LONGEST_WAIT_FOR_OTHERS = 90


class _OtherNodes:
    """A file in the job's folder that every node rewrites while it works.

    A node that sees it change knows that it waits for another, and that the job does not hang.
    """

    def __init__(self, now: float) -> None:
        self.path = context.job_folder().sign_of_work(context.attempt())
        self.seen, self.started, self.exchanged, self.told = "", now, now, now

    def exchange(self, training: TrainingWatch, now: float) -> None:
        if now - self.exchanged < min(saving_period(now - self.started), training.timeout / 8):
            return
        if training.worked_at > self.told:
            self.told, self.seen = training.worked_at, os.urandom(8).hex()
            with suppress(OSError), open(os.open(self.path, os.O_WRONLY | os.O_CREAT), "w") as file:
                file.write(self.seen)
        elif (sign := read_text(self.path)) not in ("", self.seen):
            self.seen = sign
            training.others_worked(now)
        self.exchanged = now


def _requeues_for_hangs() -> int:
    """Count the earlier attempts that a hang has ended, and not preemption or the time limit."""
    _, attempt, element = location()
    recorded = filter(None, map(STALL.read, context.job_folder().stall_files()))
    stalls = [each for each in recorded if each.element == element]
    # If not even this stall could be recorded, count every attempt, or the job might never stop.
    if all(each.attempt != attempt for each in stalls):
        return attempt
    return len({each.attempt for each in stalls if each.action == "requeue"} - {attempt})


class HangWatch:
    def __init__(self, plan: JobPlan, job: JobProcesses, log: Callable[[str], None]) -> None:
        self.plan, self.job, self.log = plan, job, log
        self.trainings: dict[int | None, TrainingWatch] = {}
        self.runs: dict[Member, int | None] = {}
        self.lone_work: dict[int, LoneWork] = {}
        self.restarts: Counter[int] = Counter()
        self.acts_at: dict[int | None, float] = {}
        self.has_stopped = self.has_failed = False
        self.before_stopping: Callable[[], None] = lambda: None
        spans_nodes = plan.nodes > 1 and not plan.runs
        self.others = _OtherNodes(time.perf_counter()) if spans_nodes else None

    def _members(self) -> dict[int | None, list[Member]]:
        """Return the processes of each packed run, or else all of them under None."""
        members = list(self.job.members.values())
        if not self.plan.runs:
            return {None: members}
        self.runs = {each: self._run_of(each) for each in members}
        by_run: dict[int | None, list[Member]] = defaultdict(list)
        for member, run in self.runs.items():
            if run is not None:
                by_run[run].append(member)
        return by_run

    def _run_of(self, member: Member) -> int | None:
        if (known := self.runs.get(member)) is not None:
            return known
        index = proc.environment(member.process.pid).get(variables.INDEX, "")
        return int(index) if index.isdecimal() else None

    def tick(self, now: float) -> None:
        try:
            if not self.has_failed:
                self._tick(now)
        except Exception as error:
            self.has_failed = True
            self.log(f"hpcfit: warning: {context.host()} is not watched for hangs: {error!r}\n")

    def _tick(self, now: float) -> None:
        members, counters = self._members(), read_progress(self.job.folder)
        for ended in self.trainings.keys() - members.keys():
            del self.trainings[ended]
        for run, processes in members.items():
            if run not in self.trainings:
                self.trainings[run] = TrainingWatch(self.plan, run, now, self._note_work)
            training = self.trainings[run]
            own = {name: each for name, each in counters.items() if run in (None, each.run)}
            if self.others:
                self.others.exchange(training, now)
            if training.tick(now, processes, own) and self._is_training(processes):
                self._declare(training, now)
            if not training.stall:
                self.acts_at.pop(run, None)
            elif now >= self.acts_at.get(run, float("inf")):
                del self.acts_at[run]
                self._act(training, now)

    def _is_training(self, members: list[Member]) -> bool:
        """Return false for a user's own script that runs no Python, such as an idle terminal."""
        return not self.plan.own_script or any(is_python(each.process.pid) for each in members)

    def _action(self, run: int | None) -> HangAction:
        restarts = _requeues_for_hangs() if run is None else self.restarts[run]
        can_restart = restarts < self.plan.max_requeues and not (run is None and self.plan.local)
        return "stop" if self.plan.on_hang == "requeue" and not can_restart else self.plan.on_hang

    def _declare(self, training: TrainingWatch, now: float) -> None:
        training.save(now, action=(action := self._action(training.run)))
        self._tell(training)
        if action != "report":
            wait = min(_LONGEST_WAIT_FOR_OTHERS, 3 + training.timeout / 2) if self.others else 0
            self.acts_at[training.run] = now + wait

    def _tell(self, training: TrainingWatch) -> None:
        if training.stall:
            self.log(text := describe(training.stall))
            if training.run is not None:
                actions.append_to_first([context.job_folder().run_log(training.run)], text)

    def _act(self, training: TrainingWatch, now: float) -> None:
        run, requeues = training.run, training.stall and training.stall.action == "requeue"
        training.save(now)
        if run is None and requeues:
            if context.number("SLURM_NODEID") or not (reason := actions.requeue_job()):
                return
            self.log(f"hpcfit: the job cannot be requeued, so it is stopped: {reason}\n")
            training.save(now, action="stop")
        self.job.refresh()
        members = self._members().get(run, [])
        if run is not None:
            self.restarts[run] += 1
            del self.trainings[run]
            if requeues:
                with suppress(OSError), open(context.job_folder().run_restarts(run), "w"):
                    pass
        self.has_stopped = run is None
        self.before_stopping()
        actions.kill(members)

    def end(self, now: float) -> None:
        for training in () if self.has_stopped else self.trainings.values():
            training.save(now)

    def _note_work(
        self, working: list[int], owners: Mapping[int, Progress], seconds: float
    ) -> None:
        """Add up the time in which one rank works outside its steps, and the others are idle."""
        busy = {owners[pid] for pid in working if pid in owners}
        if len(busy) != 1 or len({each.rank for each in owners.values()}) < 2:
            return
        [rank] = busy
        earlier = self.lone_work.get(rank.rank, LoneWork(rank.rank, 0))
        found = earlier._replace(seconds=round(earlier.seconds + seconds, 1))
        pool = [pid for pid in working if pid in owners and pid != rank.pid]
        with suppress(OSError):
            cpus, node_cpus = len(os.sched_getaffinity(rank.pid)), len(allowed_cpus())
            if cpus < min(len(pool), node_cpus) and not earlier.pool_processes:
                found = found._replace(pool_processes=len(pool), cpus=cpus)
                self.log(
                    f"hpcfit: warning: rank {rank.rank} runs {count(len(pool), 'process')} on the "
                    f"{count(cpus, 'CPU')} that it is pinned to, while the other ranks' CPUs are "
                    "idle; prepare the data in a CPU job before the training\n"
                )
        self.lone_work[rank.rank] = found
