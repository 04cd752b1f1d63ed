"""Continuing an earlier job's sweep with the runs that are new or have not succeeded.

A run is known by its values. It keeps its index, and so its folder, however the list is edited.
"""

import os
import shlex
from collections import defaultdict, deque
from typing import NamedTuple

from hpcfit.core.errors import InputError, NothingToResumeError
from hpcfit.core.notes import say, warn
from hpcfit.core.words import count
from hpcfit.launch.library import output_folder
from hpcfit.model.command import parse_command
from hpcfit.model.job import Job
from hpcfit.model.jobfile import read_submitted
from hpcfit.model.plan import EarlierJob
from hpcfit.model.runs import Runs, Values
from hpcfit.records.folder import JobFolder
from hpcfit.records.plan import PLAN, JobPlan
from hpcfit.records.status import Sweep
from hpcfit.slurm.jobs import is_queued


class Latest(NamedTuple):
    """The job in which a sweep last ran."""

    folder: JobFolder
    plan: JobPlan
    sweep: Sweep


def latest_job(job: Job, earlier: str) -> Latest:
    """Find the job that `--resume` names, or the latest one that has already continued it."""
    folder = JobFolder(earlier if "/" in earlier else str(output_folder(job) / earlier))
    _refuse_if_queued(folder)
    named = _read(folder)
    first = JobFolder(named.sweep.first_job or named.folder.path)
    started = [named]
    for folder in first.continuations():
        _refuse_if_queued(folder)
        if os.path.exists(folder.plan) and (found := _read(folder)).sweep.first_job:
            started += [found] if found.sweep.first_job == os.path.abspath(first.path) else []
    return max(started, key=lambda each: len(each.sweep.earlier_jobs))


def _refuse_if_queued(folder: JobFolder) -> None:
    if folder.name.isdecimal() and is_queued(folder.name):
        fix = f"wait for it to end, or `scancel {folder.name}`"
        raise InputError(f"job {folder.name} is still in the queue", fix, where="--resume")


def _read(folder: JobFolder) -> Latest:
    if (plan := PLAN.read(folder.plan)) is None:
        fix = "resume a job that has started, from the same folder and with the same --output-dir"
        raise InputError(f"{folder.path} holds no job", fix, where="--resume")
    if not plan.runs:
        fix = "submit it again, with the argument that makes it load its checkpoint"
        raise InputError(f"job {folder.name} had no `runs`", fix, where="--resume")
    try:
        return Latest(folder, plan, folder.read_sweep(plan))
    except FileNotFoundError as error:
        raise InputError(str(error), "submit without --resume", where="--resume") from None


def with_earlier_keys(job: Job, latest: Latest) -> Job:
    """A job without a command takes the earlier job's, and that job's other keys with it."""
    if job.command:
        return job
    if (earlier := read_submitted(latest.folder.job)) is None:
        cause = f"the folder of job {latest.folder.name} does not have its settings"
        raise InputError(cause, "repeat that job's command", where="--resume")
    return job.over(earlier)


def continued(job: Job, latest: Latest) -> tuple[Job, EarlierJob]:
    """Return the job with all runs that the sweep has ever had, and which of them to start."""
    folder, plan, sweep = latest
    if job.command and plan.command != parse_command(job.command).typed:
        warn(f"job {folder.name} had another command: {shlex.join(plan.command)}")
    runs, wanted = _matched(job.runs or sweep.listed(plan.runs), latest)
    statuses = folder.run_statuses(lambda path: warn(f"{path} is damaged, so its run starts again"))
    succeeded = {index for index, status in statuses.items() if status.state == "succeeded"}
    total = runs if isinstance(runs, int) else len(runs)
    new = set(range(plan.runs, total))
    unfinished = {*(sweep.indices or ()), *sweep.unfinished, *new} - succeeded
    if not (left := sorted(unfinished & wanted)):
        raise NothingToResumeError(f"every run of job {folder.name} has succeeded")
    done, again = len(wanted) - len(left), len(left) - len(new)
    to_start = f"{again:,} to repeat, {len(new):,} new"
    say(f"going on from job {folder.name}: {count(done, 'run')} done, {to_start}")
    earlier = EarlierJob(
        left=tuple(left),
        begun=tuple(sorted({*(sweep.begun or ()), *statuses} & unfinished)),
        dropped=tuple(index for index in range(total) if index not in wanted),
        unfinished=tuple(sorted(unfinished - wanted)),
        jobs=(*sweep.earlier_jobs, os.path.abspath(folder.path)),
        workers=plan.workers,
        threads=plan.threads_per_worker,
    )
    return job.replace(runs=runs), earlier


def _matched(runs: Runs, latest: Latest) -> tuple[Runs, set[int]]:
    """Return the earlier runs followed by the new ones, and the indices of those in `runs`."""
    before = latest.sweep.values
    names = [sorted(each[0]) if isinstance(each, tuple) else [] for each in (before, runs)]
    if names[0] != names[1]:
        had, has = (", ".join(each) or "only numbers" for each in names)
        cause = f"the runs of job {latest.folder.name} have {had}, and these have {has}"
        raise InputError(cause, "no run can match, so submit without --resume", where="--resume")
    if isinstance(runs, int):
        return max(runs, latest.plan.runs), set(range(runs))
    # Runs with equal values differ by their index, and are matched in order.
    indices: dict[frozenset[tuple[str, str]], deque[int]] = defaultdict(deque)
    known: list[Values] = list(before or ())
    for index, values in enumerate(known):
        indices[frozenset(values.items())].append(index)
    wanted = set()
    for values in runs:
        if not (matches := indices[frozenset(values.items())]):
            matches.append(len(known))
            known.append(values)
        wanted.add(matches.popleft())
    return tuple(known), wanted
