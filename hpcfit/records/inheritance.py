"""The variables that a job has only because it was submitted from another of hpcfit's."""

from collections.abc import Mapping

from hpcfit.records import variables

_PUBLIC = (variables.WORKERS, variables.THREADS, variables.INDEX, variables.JOB_DIR)


def is_of_another_job(env: Mapping[str, str]) -> bool:
    """A container may hide Slurm's variables, and a heterogeneous job has several ids."""
    if "SLURM_JOB_ID" not in env or "SLURM_HET_SIZE" in env:
        return False
    return env.get(variables.JOB, env["SLURM_JOB_ID"]) != env["SLURM_JOB_ID"]


def set_by_hpcfit(env: Mapping[str, str]) -> list[str]:
    """List the variables of the job that `env` comes from. A limit that was changed since stays."""
    names = [name for name in env if name.startswith(variables.PRIVATE_PREFIX)]
    if names:
        names += [*_PUBLIC, variables.RUN_DIR]
        names += [variables.DATA] * (variables.DATA_SOURCE in env)
    for record in (variables.LIMITS, variables.SCRIPT_LIMITS):
        pairs = (each.partition("=") for each in env.get(record, "").split())
        names += [name for name, _, value in pairs if env.get(name) == value]
    return [name for name in dict.fromkeys(names) if name in env]
