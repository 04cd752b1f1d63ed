"""Checking the jobs that `after` names. Slurm forgets a job minutes after its end."""

from hpcfit.core.errors import InputError
from hpcfit.core.notes import say
from hpcfit.launch.library import output_folder
from hpcfit.model.plan import Plan
from hpcfit.records.folder import JobFolder
from hpcfit.records.plan import PLAN
from hpcfit.slurm import jobs
from hpcfit.solver.solve import revised


def with_open_dependencies(plan: Plan) -> Plan:
    """Leave out the jobs that have already succeeded, and refuse if one has failed."""
    waiting = []
    for job_id in plan.job.after:
        state = _state(plan, job_id)
        if state == "COMPLETED":
            say(f"job {job_id} has already succeeded")
        elif state is None or state in jobs.ENDED:
            cause = f"job {job_id} ended as {state}" if state else f"Slurm knows no job {job_id}"
            fix = "name a job that is in the queue or has succeeded, or leave this out"
            raise InputError(cause, fix, key="after", where=plan.job.origin("after"))
        else:
            waiting.append(job_id)
    return plan if len(waiting) == len(plan.job.after) else revised(plan, after=waiting)


def _state(plan: Plan, job_id: str) -> str | None:
    if rows := jobs.look_up(job_id):
        return jobs.state_of_all(row.state for row in rows)
    folder = JobFolder(str(output_folder(plan.job) / job_id))
    earlier = PLAN.read(folder.plan)
    endings = [folder.ending(element) for element in earlier.elements] if earlier else [None]
    return None if None in endings else jobs.state_of_all(map(str, endings))
