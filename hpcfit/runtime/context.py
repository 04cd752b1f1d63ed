"""The job's plan and folder, and this process's place in the job."""

import os
import time
from functools import cache

from hpcfit.core.process_group import process_group
from hpcfit.records import variables
from hpcfit.records.plan import PLAN, JobPlan
from hpcfit.records.variables import FOUND_LOCAL_RANK, FOUND_RANK, FOUND_WORLD_SIZE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcfit.records.folder import JobFolder

PYTHON_STARTED = time.time()
"""In a job, this module is loaded before the script's first line. A fork keeps the value."""


@cache
def job_plan() -> JobPlan | None:
    """Return the job's plan, or None outside an hpcfit job."""
    if path := os.environ.get(variables.PLAN_FILE):
        plan = PLAN.read(path)
        return _as_launched(plan) if plan and plan.own_script else plan
    return None


def _as_launched(plan: JobPlan) -> JobPlan | None:
    # A job that the script has submitted inherits its variables.
    if (job := os.environ.get("SLURM_JOB_ID")) and not has_tag_of(job):
        return None
    processes, _, cores = os.environ.get(variables.SHARE, "").partition(":")
    return plan.refitted(int(processes), int(cores)) if cores else plan


def has_tag_of(job_id: str) -> bool:
    return os.environ.get(variables.TAG, "").startswith(f"{job_id}.")


def job_folder() -> "JobFolder":
    from hpcfit.records.folder import JobFolder

    return JobFolder(os.environ[variables.JOB_DIR])


def first_job_folder() -> "JobFolder":
    """Return the folder of the job that `--resume` continues, or else this job's folder."""
    return job_folder()._replace(path=os.path.dirname(os.environ[variables.RUN_DIR]))


def placeholder(name: str) -> str:
    """Return a placeholder such as `{data}` in the form that this job's user has to write."""
    plan = job_plan()
    return variables.FOR_PLACEHOLDERS[name] if plan and plan.own_script else name


def number(*names: str) -> int | None:
    """Return the value of the first of these variables that holds a whole number, or None."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def _ranks_from_slurm() -> bool:
    plan = job_plan()
    return "SLURM_STEP_ID" in os.environ and (plan is None or plan.ranks_from_slurm)


def local_rank() -> int | None:
    return number("LOCAL_RANK", "SLURM_LOCALID" if _ranks_from_slurm() else FOUND_LOCAL_RANK)


def rank() -> int:
    return number("RANK", "SLURM_PROCID" if _ranks_from_slurm() else FOUND_RANK) or 0


def world_size() -> int:
    return number("WORLD_SIZE", "SLURM_NTASKS" if _ranks_from_slurm() else FOUND_WORLD_SIZE) or 1


def is_first_rank() -> bool:
    """Return whether this is rank 0, even if the program started its ranks and set no RANK."""
    group = process_group()
    return bool((group.get_rank() if group else rank()) == 0)


def run_index() -> int | None:
    """Return the index of this packed run, or None outside one."""
    return number(variables.INDEX)


def attempt() -> int:
    """Return how often Slurm has started this job again, for whatever reason."""
    return number("SLURM_RESTART_COUNT") or 0


def requeue_asked() -> bool:
    """Return whether the training, or hpcfit for it, has asked for a requeue."""
    return os.path.exists(os.environ.get(variables.REQUEUE_FILE, ""))


def may_have_run_before() -> bool:
    """Return whether an earlier attempt, or a sweep's earlier job, may have begun this training."""
    return run_index() is not None or attempt() > 0


def host() -> str:
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename
