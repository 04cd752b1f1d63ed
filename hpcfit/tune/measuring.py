"""Running the trial job, here or through Slurm."""

import os
import shutil
import sys
import time

from hpcfit.core.errors import InputError
from hpcfit.core.notes import say
from hpcfit.core.units import format_time
from hpcfit.core.words import count
from hpcfit.kernels.build import FILE_GUARD
from hpcfit.launch.local import run_here
from hpcfit.model.plan import Plan
from hpcfit.records.folder import JobFolder
from hpcfit.records.tuning import Measurement
from hpcfit.runtime.tuning.guard import remove_new_files
from hpcfit.tune.failures import read_measurement
from hpcfit.tune.trial_job import trial_plan


def measure(plan: Plan, budget: float, submit: bool, templates: str | None) -> Measurement:
    if not FILE_GUARD.built():
        cause = "tune cannot guard your files, as hpcfit was installed without a C compiler"
        raise InputError(cause, f"load one, and run `{sys.executable} -m hpcfit.kernels.build`")
    trial = trial_plan(plan, budget)
    say(
        f"measuring {plan.name} on {count(trial.cores_per_process, 'core')} for up to "
        f"{format_time(budget)}. It runs for a few steps, and your files stay as they are"
    )
    folder, failure = (_run_in_slurm if submit else _run_here)(trial, templates)
    _clean_up(folder)
    return read_measurement(folder, failure, budget)


def _clean_up(folder: JobFolder) -> None:
    remove_new_files(folder.tune_shadows)  # The job does this itself, unless it was killed.
    for disposable in (folder.tune_shadows, folder.run_dir(0)):
        shutil.rmtree(disposable, ignore_errors=True)


def _run_here(trial: Plan, templates: str | None) -> tuple[JobFolder, str | None]:
    started, limit = time.monotonic(), trial.time_seconds or 0
    outcome = run_here(trial, templates, stdout=2, time_limit=limit)
    if outcome.interrupted and time.monotonic() - started < limit:
        _clean_up(outcome.folder)
        raise KeyboardInterrupt
    if outcome.interrupted:
        return outcome.folder, f"the script hung, and was stopped after {format_time(limit)}"
    code = outcome.exit_code
    return outcome.folder, f"the script failed with exit status {code}" if code else None


def _run_in_slurm(trial: Plan, templates: str | None) -> tuple[JobFolder, str | None]:
    from hpcfit.launch.follow import follow
    from hpcfit.launch.submission import submit_command

    job = submit_command(trial, templates)
    say(f"submitted job {job.job_id}")
    try:
        state = follow(job)
    except KeyboardInterrupt:
        job.cancel(check=False)
        say(f"cancelled job {job.job_id}")
        raise
    folder = job.folder
    # A shared filesystem may show the result late.
    for _ in range(20 if state == "COMPLETED" else 0):
        if any(map(os.path.exists, (folder.tune_result, folder.tune_progress))):
            break
        time.sleep(0.5)
    return folder, None if state == "COMPLETED" else f"job {job.job_id} ended as {state}"
