"""The table of a sweep's runs, with those of the earlier jobs that it continues."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

from hpcfit.core.tables import varying
from hpcfit.core.units import format_time
from hpcfit.records.folder import JobFolder
from hpcfit.records.status import Sweep
from hpcfit.report.errors.cause import error_of_run
from hpcfit.report.folder import JobRecords, read_job
from hpcfit.report.timing.hangs import Hang, find_hangs
from hpcfit.report.verdict import Diagnosis, diagnoses

# Finding an error means reading a log, so further runs show only their exit status.
_MOST_ERRORS = 1000


class RunRow(NamedTuple):
    index: int  # type: ignore[assignment]
    values: dict[str, str]
    job: str
    """The job in which it last ran."""
    state: str
    dropped: bool
    """It is no longer in the list of runs."""
    error: str | None
    figures: dict[str, Any]

    def as_json(self) -> dict[str, Any]:
        return {
            key: each for key, each in self._asdict().items() if key != "figures"
        } | self.figures


def step_figures(diagnosis: Diagnosis) -> dict[str, Any]:
    stats, waits, gpu = diagnosis.stats, diagnosis.waits, diagnosis.gpu
    return {
        "verdict": diagnosis.verdict,
        "steps": stats.steps if stats else 0,
        "data_wait_share": round(waits.wait_share, 4) if waits else None,
        "epoch_start_share": round(waits.restart_share, 4) if waits else None,
        "step_seconds": round(stats.step_seconds, 6) if stats else None,
        "gpu_load": round(gpu.load, 4) if gpu and gpu.load is not None else None,
    }


def run_rows(job: JobRecords, found: list[Diagnosis], hangs: list[Hang]) -> list[RunRow]:
    """Return a row for each run that has started, in this job or an earlier one."""
    sweep = Sweep(None, None)
    if job.plan and job.plan.runs:
        with suppress(FileNotFoundError):
            sweep = job.folder.read_sweep(job.plan)
    rows: dict[int, RunRow] = {}
    for path in filter(os.path.isdir, sweep.earlier_jobs):
        earlier = read_job(JobFolder(path), lambda _: [])
        rows |= _rows_of(earlier, diagnoses(earlier), find_hangs(earlier), sweep)
    return [row for _, row in sorted((rows | _rows_of(job, found, hangs, sweep)).items())]


def _rows_of(
    job: JobRecords, found: list[Diagnosis], hangs: list[Hang], sweep: Sweep
) -> dict[int, RunRow]:
    by_run = {each.rank.run: each for each in reversed(found) if each.rank}
    hung = {each.first.run for each in hangs if each.is_final and each.is_certain}
    failed = sorted(index for index, run in job.runs.items() if run.state == "failed")
    errors = {index: f"exit status {job.runs[index].exit_code}" for index in failed}
    errors |= {index: error_of_run(job, index) for index in failed[:_MOST_ERRORS]}
    rows, dropped, values = {}, set(sweep.dropped), sweep.values or ()
    for index, run in job.runs.items():
        figures = step_figures(by_run.get(index, Diagnosis("too-short", None, None)))
        if index in hung or index not in by_run:
            figures["verdict"] = "hung" if index in hung else None
        own = values[index] if index < len(values) else {}
        place = job.folder.name, run.state, index in dropped
        rows[index] = RunRow(index, own, *place, errors.get(index), figures)
    return rows


def as_cells(rows: list[RunRow], most: int) -> list[list[str]]:
    """Return a header and at most `most` rows. Runs that have not succeeded are the last to go."""
    names, has_jobs = varying([row.values for row in rows]), len({row.job for row in rows}) > 1
    kept = sorted(rows, key=lambda row: row.state == "succeeded")[:most]
    cells = [["run", *names, "state", "step", "wait", "verdict", *["job"] * has_jobs, "error"]]
    for row in sorted(kept, key=lambda row: row.index):
        step, wait = row.figures["step_seconds"], row.figures["data_wait_share"]
        speed = format_time(step) if step else "", "" if wait is None else f"{wait:.0%}"
        state = row.state + (", dropped" if row.dropped and row.state != "succeeded" else "")
        own = [row.values.get(name, "") for name in names]
        rest = row.figures["verdict"] or "", *[row.job] * has_jobs, row.error or ""
        cells.append([str(row.index), *own, state, *speed, *rest])
    return cells
