"""Checking a plan's job, and submitting it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from hpcfit.core.errors import InputError
from hpcfit.core.notes import warn
from hpcfit.launch.dependencies import with_open_dependencies
from hpcfit.launch.environment import lost_environment, overrides, unset_variables
from hpcfit.launch.executor.jobs import FittedJob, JobOutputs
from hpcfit.launch.executor.sending import send
from hpcfit.launch.library import install_runtime, output_folder
from hpcfit.launch.preflight import check_folders, check_script, doubtful_programs, missing_files
from hpcfit.launch.snapshot import capture_code
from hpcfit.model.plan import Plan
from hpcfit.records.code import SUBMITTED
from hpcfit.records.folder import JobFolder
from hpcfit.render.batch import batch_script
from hpcfit.render.quoting import encode
from hpcfit.render.templates import Folder
from hpcfit.runtime.code.git import Reading
from hpcfit.runtime.code.recording import keep
from hpcfit.slurm.submission import confirm_queued, require_slurm, try_request


class Prepared(NamedTuple):
    plan: Plan
    text: str
    code: Reading | None
    """The project as it was before the job could start."""


def submit_command(plan: Plan, templates: Folder = None) -> FittedJob:
    return send_prepared(prepare(plan, templates), results=())


def prepare(plan: Plan, templates: Folder) -> Prepared:
    """Check the job, install its runtime and make its script. A refused job writes nothing."""
    check_script(plan)
    if plan.job.after:
        require_slurm()
        plan = with_open_dependencies(plan)
    script = batch_script(plan, templates)
    output_folder(plan.job)
    check_folders(plan)
    for note in (
        *overrides(plan),
        *lost_environment(plan),
        *missing_files(plan),
        *doubtful_programs(plan),
        *unset_variables(plan),
    ):
        warn(note.message)
    require_slurm()
    if plan.job.trial:
        try_request(encode(script.text))
    plan, code = capture_code(plan)
    if plan.snapshot:  # Its name is part of the script, and was not known before the trial.
        script = batch_script(plan, templates)
    install_runtime(plan, script, required=True)
    return Prepared(plan, script.text, code)


def send_prepared(prepared: Prepared, results: Sequence[int]) -> FittedJob:
    plan, text, code = prepared
    job = send(text, _outputs(plan, results))
    try:
        if plan.job.trial:
            confirm_queued(encode(text), job.job_id)
    except InputError:
        with suppress(OSError):
            os.unlink(job.folder.batch_script)
            os.rmdir(job.folder.path)
        raise
    if code:
        keep(job.folder, SUBMITTED, code)
    if plan.earlier and plan.earlier.jobs:
        JobFolder(plan.earlier.jobs[0]).note_continuation(job.folder)
    return job


def _outputs(plan: Plan, results: Sequence[int]) -> JobOutputs:
    return JobOutputs(
        output=output_folder(plan.job),
        log_prefix=os.path.join(
            os.getcwd(), str(plan.request.directives.get("chdir", "")), plan.name
        ),
        elements=range(plan.nodes) if plan.request.is_array else (None,),
        results=results,
        unit="run" if plan.packing else "rank",
    )
