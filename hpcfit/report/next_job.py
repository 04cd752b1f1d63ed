"""The job again, with the report's advice applied and its memory as measured."""

import os
from contextlib import suppress

from hpcfit.core.errors import InputError
from hpcfit.core.notes import warn
from hpcfit.model import jobfile
from hpcfit.model.document import parse_document
from hpcfit.model.job import Job
from hpcfit.records.plan import JobPlan
from hpcfit.report.folder import JobRecords
from hpcfit.report.memory import measured_keys
from hpcfit.report.summary import Report


def _as_submitted(job: JobRecords, plan: JobPlan) -> Job:
    if (submitted := jobfile.read_submitted(job.folder.job)) is None:
        warn("the folder does not have all of the job's keys; add its `setup`, `env` and `data`")
        keys = {"name": plan.name, "command": plan.command or None, "nodes": plan.nodes}
        keys |= {"gpus_per_node": plan.gpus_per_node, "runs": plan.runs or None}
        submitted = Job.checked(keys, {"": job.folder.job})
    if plan.sweep:
        try:
            return submitted.replace(runs=job.folder.read_sweep(plan).listed(plan.runs))
        except FileNotFoundError as error:
            raise InputError(str(error), "apply the advice by hand") from None
    return submitted


def write_next_job(report: Report, output: str) -> None:
    """Write the next job file. An existing file keeps its comments if this job came from it."""
    job, plan = report.job, report.job.plan
    if plan is None:
        raise InputError("the job has not started", "ask again once it runs", where="-o")
    jobfile.check_target(output, None)
    submitted = _as_submitted(job, plan)
    wanted = Job.checked(measured_keys(job, plan), {}).over(submitted)
    for advice in report.advice:
        if any(not line.startswith("#") for line in advice.lines):
            keys = parse_document("\n".join(advice.lines), "the advice").data
            wanted = Job.checked(keys, {}).over(wanted)
    source, before = None, {}
    with suppress(InputError):
        if os.path.exists(output):
            source, before = output, jobfile.given_keys(Job.load(output))
    after = jobfile.given_keys(wanted)
    if any(before[key] != after.get(key) for key in before.keys() & {"command"}):
        source = None  # The file describes another job.
    changes = {key: value for key, value in after.items() if before.get(key) != value}
    # The file may have been edited since the submission, and then those values would be lost.
    as_submitted = jobfile.given_keys(submitted)
    edited = [key for key in changes if key in before and before[key] != as_submitted.get(key)]
    if source and edited:
        warn(f"{output} differs from the job in {', '.join(edited)}, and gets the job's values")
    jobfile.write_job(output, source, changes, wanted, always_back_up=bool(edited))
