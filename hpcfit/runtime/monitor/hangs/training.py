"""Following one training on a node: the whole job's part there, or one packed run.

Without progress, the monitor looks at the processes from time to time. If none works, the training
is stalled, and its stacks are saved early, since the job's end would leave no time for that. A
stall that lasts for the timeout with the same stacks is a hang.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress

from hpcfit.core import proc
from hpcfit.records.plan import JobPlan
from hpcfit.records.stalls import STALL, RankSteps, Stack, Stall
from hpcfit.runtime import context
from hpcfit.runtime.monitor.hangs.activity import Activity
from hpcfit.runtime.monitor.hangs.counters import Progress
from hpcfit.runtime.monitor.hangs.stacks import read_stacks
from hpcfit.runtime.monitor.processes import Member
from hpcfit.runtime.monitor.saving import location, unix_time

LEAST_TIMEOUT = 600
# The default timeout is this many times the longest stall that the training has recovered from.
_RHYTHM = 3
_FIRST_LOOK, _FIRST_STACKS, _LONGEST_PAUSE = 2, 10, 60
# A training that hangs and recovers again and again reuses the last of this many records.
_MOST_RECORDS = 20

OnWork = Callable[[list[int], Mapping[int, Progress], float], None]
"""A callback that gets the working processes, the rank of each process, and for how long."""


def _owners(pids: list[int], ranks: Mapping[int, Progress]) -> dict[int, Progress]:
    """Map each process to the rank that it is, or descends from."""
    parents, found = {pid: proc.status(pid).parent for pid in pids}, {}
    for pid in pids:
        above = pid
        while above not in ranks and above in parents:
            above = parents[above]
        if above in ranks:
            found[pid] = ranks[above]
    return found


def _steps(progress: Progress) -> int:
    return progress.steps


def _places(stacks: tuple[Stack, ...]) -> set[Stack]:
    return {stack for stack in stacks if stack.role in ("rank", "process")}


class TrainingWatch:
    def __init__(self, plan: JobPlan, run: int | None, now: float, on_work: OnWork) -> None:
        self.plan, self.run, self.on_work = plan, run, on_work
        self.events: dict[str, int] = {}
        self.ranks: dict[int, Progress] = {}
        self.steps: dict[int, int] = {}
        self.started = self.progressed_at = self.read_at = now
        self.worked_at = self.others_worked_at = now
        self.longest_step = self.longest_stall = 0.0
        self.activity: Activity | None = None
        self.stall: Stall | None = None
        self.is_kept = False
        self.name, self.hangs = os.urandom(4).hex(), 0

    @property
    def timeout(self) -> float:
        return self.plan.hang_timeout or max(LEAST_TIMEOUT, _RHYTHM * self.longest_stall)

    @property
    def idle_since(self) -> float:
        return max(self.worked_at, self.others_worked_at)

    @property
    def is_to_end(self) -> bool:
        """Whether it is about to be killed. Then ranks that crash must not count as working."""
        return bool(self.stall and self.stall.action in ("stop", "requeue"))

    def tick(self, now: float, members: list[Member], counters: Mapping[str, Progress]) -> bool:
        """Update what is known. Return true at the moment when a stall becomes a hang."""
        self.ranks = {each.pid: each for each in counters.values()}
        self.steps |= {each.rank: each.steps for each in sorted(counters.values(), key=_steps)}
        before, self.events = self.events, {name: each.events for name, each in counters.items()}
        if any(events > before.get(name, 0) for name, events in self.events.items()):
            if any(before.values()):
                self.longest_step = max(self.longest_step, now - self.progressed_at)
            self.progressed_at, self.activity = now, None
            self._worked(now)
            self._discard()
        elif not self.is_to_end and self._look(now, members):
            return self._check_stall(now, members)
        return False

    def _look(self, now: float, members: list[Member]) -> bool:
        """Look at the processes if that is due, and return whether they have all been idle."""
        paused, pids = now - self.progressed_at, [each.process.pid for each in members]
        if self.activity is None:
            usual = max(_FIRST_LOOK, min(1.5 * self.longest_step, _LONGEST_PAUSE))
            if paused >= min(usual, self.timeout / 4):
                self.activity = Activity(pids, now)
            return False
        seconds = now - self.activity.looked
        if seconds < max(1, min(paused / 8, self.timeout / 8, _LONGEST_PAUSE)):
            return False
        closely = paused >= min(_FIRST_STACKS, self.timeout / 4)
        if working := self.activity.working(pids, self.ranks, now, closely=closely):
            self.on_work(working, _owners(pids, self.ranks), seconds)
            self._worked(now)
        return not working

    def _worked(self, now: float) -> None:
        self._end_stall(now)
        self.worked_at = now

    def others_worked(self, now: float) -> None:
        if not self.is_to_end:
            self._end_stall(now)
            self.others_worked_at = now

    def _end_stall(self, now: float) -> None:
        if any(self.steps.values()):
            self.longest_stall = max(self.longest_stall, now - self.idle_since)
        self.save(now, recovered=True)
        if self.stall:
            # A short stall's record stays until the next step, since this work may be a crash.
            self.is_kept = not self.stall.action
            self.hangs += not self.is_kept
        self.stall = None

    def _discard(self) -> None:
        if self.is_kept:
            self.is_kept = False
            with suppress(OSError):
                os.unlink(self._path())

    def _check_stall(self, now: float, members: list[Member]) -> bool:
        idle, earlier = now - self.idle_since, self.stall
        if earlier is None:
            due = idle >= min(max(_FIRST_STACKS, 2 * self.longest_stall), self.timeout / 2)
        else:
            doubled = idle >= 2 * (self.read_at - self.idle_since)
            due = not earlier.action and (doubled or idle >= self.timeout)
        if not due:
            self.save(now)
            return False
        owners = _owners([each.process.pid for each in members], self.ranks)
        stacks, unread = read_stacks(members, owners)
        # Slow imports from a busy file system use little CPU, but they do move on.
        if earlier and _places(stacks) != _places(earlier.stacks):
            self.worked_at = self.read_at
        self.read_at = now
        steps = tuple(RankSteps(*each) for each in sorted(self.steps.items()))
        times = (round(unix_time(each), 3) for each in (self.started, self.idle_since, now))
        started, since, until = times
        self.stall = Stall(
            *location(), self.run, started, since, until, self.timeout, steps, stacks, unread
        )
        self.save(now)
        unmoved = earlier is not None and _places(stacks) == _places(earlier.stacks)
        return unmoved and idle >= self.timeout

    def _path(self) -> str:
        name = f"{self.name}-{min(self.hangs, _MOST_RECORDS)}"
        return context.job_folder().stall(context.attempt(), name)

    def save(self, now: float, **changes: object) -> None:
        """Bring the record of the current stall up to date, if there is one."""
        if self.stall:
            self.stall = self.stall._replace(until=round(unix_time(now), 3), **changes)  # type: ignore[arg-type]
            with suppress(OSError):
                os.makedirs(os.path.dirname(self._path()), exist_ok=True)
                STALL.write(self._path(), self.stall)
