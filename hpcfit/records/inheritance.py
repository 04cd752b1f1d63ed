"""The variables that a job inherits when it is submitted from inside another hpcfit job."""

from collections.abc import Mapping

from hpcfit.records import variables

_PUBLIC = (variables.WORKERS, variables.THREADS, variables.INDEX, variables.JOB_DIR)


def is_of_another_job(env: Mapping[str, str]) -> bool:
    """Return whether hpcfit's variables in `env` were inherited from another Slurm job.

    Return False where that cannot be told: a container may hide Slurm's variables, and a
    heterogeneous job has several ids.
    """
    if "SLURM_JOB_ID" not in env or "SLURM_HET_SIZE" in env:
        return False
    return env.get(variables.JOB, env["SLURM_JOB_ID"]) != env["SLURM_JOB_ID"]


def set_by_hpcfit(env: Mapping[str, str]) -> list[str]:
    """List the variables that hpcfit set in `env`, except limits that were changed since."""
    names = [name for name in env if name.startswith(variables.PRIVATE_PREFIX)]
    if names:
        names += [*_PUBLIC, variables.RUN_DIR]
        names += [variables.DATA] * (variables.DATA_SOURCE in env)
    for record in (variables.LIMITS, variables.SCRIPT_LIMITS):
        pairs = (each.partition("=") for each in env.get(record, "").split())
        names += [name for name, _, value in pairs if env.get(name) == value]
    return [name for name in dict.fromkeys(names) if name in env]
