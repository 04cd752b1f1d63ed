"""Recording the code's version at submission and at each start, and saying when they differ."""

import filecmp
import os
import time
from collections.abc import Callable
from contextlib import suppress

from hpcfit.core.notes import say, warn
from hpcfit.records.code import CODE, SUBMITTED, diff_file, version_file, versions_run
from hpcfit.records.folder import JobFolder
from hpcfit.records.plan import JobPlan, Snapshot
from hpcfit.runtime import context
from hpcfit.runtime.code.frozen import FrozenFiles
from hpcfit.runtime.code.git import Reading, git, project_of, read_version

# Runs that start together share a reading, since git can be slow on a shared filesystem.
_READING_LASTS_SECONDS = 1


def keep(folder: JobFolder, name: str, reading: Reading) -> None:
    """A job must not fail over its records, so errors are ignored."""
    with suppress(OSError):
        os.makedirs(folder.code, exist_ok=True)
        CODE.write(version_file(folder, name), reading.version)
        if reading.diff:
            # An edit may hold a password, and others may be able to read a job's folder.
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(diff_file(folder, reading.version), flags, 0o600), "wb") as file:
                file.write(reading.diff)


def _warn_of_shell_scripts(snapshot: Snapshot) -> None:
    """Only Python reads from the snapshot."""
    with suppress(OSError):
        scripts = sorted(name for name in FrozenFiles(snapshot).names if name.endswith(".sh"))
        _, changed, missing = filecmp.cmpfiles(*snapshot, scripts, shallow=False)
        if names := ", ".join([*changed, *missing][:3]):
            warn(f"the code has changed: a snapshot cannot freeze {names}, since a shell reads it")


class Starts:
    """Records the starts of one attempt: its own, or those of its packed runs."""

    def __init__(self, plan: JobPlan, folder: JobFolder) -> None:
        self._folder, self._attempt = folder, context.attempt()
        self._project = None if plan.snapshot or plan.tuning else project_of(plan.command)
        if plan.snapshot:
            _warn_of_shell_scripts(plan.snapshot)
        self._reading: Reading | None = None
        self._read_again = 0.0
        self._told: set[str] = set()

    def note(self, run: int | None = None) -> None:
        if self._project and time.monotonic() >= self._read_again:
            self._reading = read_version(self._project)
            self._read_again = time.monotonic() + _READING_LASTS_SECONDS
        if self._reading is None:
            return
        version = self._reading.version._replace(run=run, attempt=self._attempt, when=time.time())
        name = f"start.{self._attempt}" + ("" if run is None else f".{run}")
        keep(self._folder, name, self._reading._replace(version=version))
        if version.content in self._told:
            return
        self._told.add(version.content)
        submitted = CODE.read(version_file(self._folder, SUBMITTED))
        first = submitted or next(iter(versions_run(self._folder)), version)
        if first.content != version.content:
            who = "the job" if run is None else f"run {run}"
            since = "was submitted" if submitted else "began"
            # The report has its own note on this, so the warning is not kept for it.
            say(
                f"warning: the code has changed: {who} starts from {version.described()}, and "
                f"the job {since} with {first.described()}; `--snapshot` would have frozen it"
            )


def note_first_batch(plan: JobPlan, log: Callable[[str], None]) -> None:
    """Record an edit from between an attempt's start and its first batch.

    `setup`, staging and imports can take minutes, and Python may have read the code after the edit.
    """
    folder, name = context.job_folder(), f"start.{context.attempt()}"
    before = CODE.read(version_file(folder, name)) or CODE.read(version_file(folder, SUBMITTED))
    project = before and project_of(plan.command)
    # `setup` may have moved into another repository.
    if not (before and project) or git(project, "cat-file", "-e", before.commit) is None:
        return
    if (reading := read_version(project)) and reading.version.content != before.content:
        keep(folder, name, Reading(before, b""))  # `hpcfit run` has recorded only its submission.
        version = reading.version._replace(attempt=context.attempt(), at_first_batch=True)
        keep(folder, f"{name}.first-batch", reading._replace(version=version))
        log(
            f"hpcfit: warning: the code has changed while the job was starting, which may run "
            f"{version.described()}; `--snapshot` would have frozen it\n"
        )


def main() -> None:
    if plan := context.job_plan():
        Starts(plan, context.job_folder()).note()
