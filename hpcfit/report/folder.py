"""Finding a job's folder, and reading it one file at a time."""

import os
import re
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from hpcfit.core.errors import InputError
from hpcfit.core.files import list_folder, tail
from hpcfit.records.folder import JobFolder
from hpcfit.records.formats import OnDamage
from hpcfit.records.measurements import NODE, RANK, Location, NodeRecord
from hpcfit.records.output_folders import known_output_folders
from hpcfit.records.plan import PLAN, JobPlan
from hpcfit.records.stalls import STALL, Stall
from hpcfit.records.status import ATTEMPT, STATUS, AttemptTimes, Messages, RunStatus
from hpcfit.records.timeline import LONGEST_SAVING_PERIOD
from hpcfit.report.errors.memory import Failure, failures_by_status, failures_in
from hpcfit.report.ranks import RankSummary, RankTime, rank_time, summarise
from hpcfit.report.slurm_state import LookUp, corrected, look_up

MOST_RECORDS = 100_000
AttemptKey = tuple[int, int | None]
"""The number of an attempt, and the element of an array that made it."""


class JobRecords(NamedTuple):
    folder: JobFolder
    state: str
    plan: JobPlan | None
    ranks: list[RankSummary]
    """One summary for each rank or run, in order."""
    nodes: dict[Location, NodeRecord]
    failures: list[Failure]
    damaged: list[str]
    runs: dict[int, RunStatus]
    messages: list[Messages]
    """The job's messages, in the order in which they were saved."""
    rank_times: list[RankTime]
    stalls: list[Stall]
    attempts: dict[AttemptKey, tuple[float, float]]
    """The Unix times at which each attempt began, and ended or was last heard of, in order."""
    time_limit: int | None
    waiting: str = ""
    """Why Slurm has not started the job."""
    last_start: float = 0
    """The Unix time at which the latest training began, even if `ranks` leaves that one out."""
    dependency_failed: bool = False

    @property
    def was_requeued(self) -> bool:
        return len({attempt for attempt, _ in self.attempts}) > 1

    def is_running(self, key: AttemptKey) -> bool:
        return self.state == "RUNNING" and (key[0] + 1, key[1]) not in self.attempts

    @property
    def run_states(self) -> Counter[str]:
        return Counter(run.state for run in self.runs.values())

    @property
    def ranks_train_alone(self) -> bool:
        plan = self.plan
        return plan is None or bool(plan.runs) or plan.nodes * plan.processes_per_node == 1


def _expanded(output_dir: str) -> Path:
    return Path(os.path.expanduser(os.path.expandvars(output_dir)))


def job_folders(output_dir: str) -> list[tuple[float, JobFolder]]:
    """Return each job folder with its submission time, oldest first."""
    output = _expanded(output_dir)
    folders = (JobFolder(str(output / each)) for each in list_folder(output))
    return sorted((made, folder) for folder in folders if (made := folder.submitted_at()))


def find_job(name: str | None, output_dir: str) -> JobFolder:
    output = _expanded(output_dir)
    fix = "run this where the job was started, or name its folder or --output-dir"
    if name is None:
        if not (jobs := job_folders(output_dir)):
            raise InputError(f"there is no job in {output}", fix)
        return jobs[-1][1]
    # The elements of an array, such as 123_4, share a folder, except in a script of the user's own.
    names = name, re.sub(r"^(\d+)_\d+$", r"\1", name)
    for path in (*(output / each for each in names), Path(name)):
        if JobFolder(str(path)).submitted_at() is not None:
            return JobFolder(str(path))
    # Ids repeat between clusters and over the years, so the latest job wins.
    places = () if "/" in name else known_output_folders()
    folders = (JobFolder(f"{place}/{each}") for place in places for each in names)
    if found := [(made, folder) for folder in folders if (made := folder.submitted_at())]:
        return max(found)[1]
    raise InputError(f"{name!r} is neither a job in {output} nor a job's folder", fix)


def _worth(rank: RankSummary) -> tuple[bool, int, float]:
    """Return a sort key for a rank's attempts. The latest one with enough steps to judge wins."""
    stats = rank.stats
    return bool(stats and stats.enough), rank.location.attempt, stats.seconds if stats else 0


def read_job(folder: JobFolder, ask: LookUp = look_up) -> JobRecords:
    node_files, rank_files = folder.record_files()
    if (number := len(node_files) + len(rank_files)) > MOST_RECORDS:
        cause = f"the job has {number:,} records, and a report reads at most {MOST_RECORDS:,}"
        raise InputError(cause, "move some out of this folder", where=folder.records)
    damaged: list[str] = []
    nodes = {
        node.location: node for path in node_files if (node := NODE.read(path, damaged.append))
    }
    saved = max((node.saved for node in nodes.values()), default=0.0)
    ranks: dict[tuple[int, int], RankSummary] = {}
    times: list[RankTime] = []
    failures, last_start = [], 0.0
    for path in rank_files:
        if record := RANK.read(path, damaged.append):
            rank = summarise(path, record)
            key = (rank.run or 0, rank.rank)
            ranks[key] = max(rank, ranks.get(key, rank), key=_worth)
            times += filter(None, [rank_time(record, rank)])
            failures += failures_in(record.error, rank.label)
            saved = max(saved, record.saved)
            last_start = max(last_start, rank.stats.start if rank.stats else 0)
    plan = PLAN.read(folder.plan, damaged.append)
    # The plan of the user's own script only guessed the ranks, so use the recorded ones.
    if plan and plan.own_script and ranks:
        processes = max(Counter(rank.location for rank in ranks.values()).values())
        plan = plan.refitted(processes, min(rank.cores for rank in ranks.values()))

    elements = plan.elements if plan else (None,)
    for element in elements:
        failures += failures_in(tail(folder.log(element), 100_000, 1 << 20), "the log")
    if status := STATUS.read(folder.status()):
        failures += failures_by_status(status.exit_code, "the exit status")
    runs = folder.run_statuses(damaged.append)
    for index in sorted(index for index, run in runs.items() if run.state == "failed"):
        failures += failures_in(tail(folder.run_log(index), 200), f"run {index}")
        failures += failures_by_status(runs[index].exit_code, f"run {index}")
    messages = folder.read_messages(damaged.append)
    # A rank that fails before its first batch has no record, and a local job has no log.
    for process in messages:
        failures += failures_in(process.crash.text, process.who) if process.crash else []
    state = corrected(folder, plan, _state(folder, elements, saved, damaged.append), ask)
    if state.word == "OUT_OF_MEMORY":
        failures.append(Failure("oom-kill", "Slurm"))
    times.sort(key=lambda each: each.began)
    stalls = [stall for path in folder.stall_files() if (stall := STALL.read(path, damaged.append))]
    periods = [(each.location, each.python_started, each.saved) for each in times]
    periods += [
        (at, min(node.timeline.times, default=node.saved), node.saved) for at, node in nodes.items()
    ]
    own_times = [
        each for path in folder.attempt_files() if (each := ATTEMPT.read(path, damaged.append))
    ]
    attempts = _attempts(own_times, periods, state.word == "RUNNING")
    limits = [*(each.time_limit for each in own_times), plan.time_seconds if plan else None]
    return JobRecords(
        folder,
        state.word,
        plan,
        [ranks[key] for key in sorted(ranks)],
        nodes,
        failures,
        [os.path.relpath(path, folder.path) for path in damaged],
        runs,
        messages,
        times,
        stalls,
        attempts,
        next(filter(None, limits), None),
        state.waiting,
        last_start,
        state.dependency_failed,
    )


def _attempts(
    records: list[AttemptTimes], periods: list[tuple[Location, float, float]], running: bool
) -> dict[AttemptKey, tuple[float, float]]:
    """Return each attempt's period: from the script's own record, widened to all other records."""
    moments: dict[AttemptKey, list[float]] = defaultdict(list)
    for place, start, end in periods:
        moments[place.attempt, place.element] += start, end
    latest = max((each.attempt for each in records), default=0)
    for each in records:
        known = moments[each.attempt, each.element]
        # During the script's setup nothing else is recorded yet.
        in_setup = running and not known and each.attempt == latest
        known += each.started, each.ended or (time.time() if in_setup else each.started)
    keys = sorted(moments, key=lambda key: (key[0], key[1] or 0))
    return {key: (min(moments[key]), max(moments[key])) for key in keys}


def _state(
    folder: JobFolder, elements: tuple[int | None, ...], saved: float, on_damage: OnDamage
) -> str:
    """Return the job's state from its folder alone, so that a report works without Slurm."""
    if not os.path.exists(folder.plan):
        return "PENDING"
    endings = {element: folder.ending(element, on_damage) for element in elements}
    going = [element for element, ending in endings.items() if ending is None]
    if not going:
        return next((str(each) for each in endings.values() if each != "COMPLETED"), "COMPLETED")
    if all(os.path.exists(folder.requeued(element)) for element in going):
        return "PENDING"
    # A full disk leaves an ended job's status empty.
    if all(os.path.exists(folder.status(element)) for element in going):
        return "UNKNOWN"
    heard = max(saved, os.path.getmtime(folder.plan))
    return "RUNNING" if time.time() - heard < 4 * LONGEST_SAVING_PERIOD else "UNKNOWN"
