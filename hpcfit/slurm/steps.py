"""Tools for use inside a job, to start a step on each node and to time its clean-up."""

import os
import re
from contextlib import suppress

from hpcfit.core.errors import InputError
from hpcfit.slurm.commands import NoAnswerError, run
from hpcfit.slurm.local import local_sbatch

# Keep only these SLURM_* variables. The others describe the user's own steps, and srun would read
# them as options.
_KEPT = re.compile(
    r"SLURM_(CONF\w*|JOB_?ID|JOB_NODELIST|JOB_NUM_NODES|JOB_CPUS_PER_NODE|CLUSTER_NAME|JWT"
    r"|WORKING_CLUSTER|ARRAY_\w+|RESTART_COUNT|THREADS_PER_CORE|STEPMGR)"
)
_USUAL_KILL_WAIT = 30


def refuse_login_shell(fix: str) -> None:
    """Refuse salloc's shell, which has a job's variables but runs on the login node."""
    if (job_id := os.environ.get("SLURM_JOB_ID")) and "SLURMD_NODENAME" not in os.environ:
        raise InputError(f"Slurm has not started this shell on a node of job {job_id}", fix)


def _taking_nothing() -> list[str]:
    """Return the srun options for a step that takes no resources from the job's other steps.

    Newer releases delay an srun without --ntasks for as long as a plain step overlaps it, so they
    need --external-launcher. An unknown release gets that option too, since an srun that lacks it
    only fails.
    """
    release = sbatch.release if (sbatch := local_sbatch()) else None
    if release and release < (22, 5):
        raise InputError("before Slurm 22.05, its step would hold up the script's own")
    return ["--overlap"] if release and release < (23, 11) else ["--overlap", "--external-launcher"]


def on_each_node(name: str, nodes: int, host: str | None = None) -> list[str]:
    """Return the srun command that runs one task per node, taking no resources from other steps."""
    return [
        "srun",
        f"--job-name={name}",
        *_taking_nothing(),
        *(f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"),
        *([f"--nodelist={host}"] if host else []),
        *("--cpu-bind=none", "--mpi=none", "--kill-on-bad-exit=0", "--wait=0"),
        *("--export=ALL", "--chdir=/", "--input=none", "--quiet"),
    ]


def step_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if _KEPT.fullmatch(name) or not name.startswith(("SLURM_", "SRUN_"))
    }


def kill_wait() -> int:
    """Return the seconds from the SIGTERM that ends a job to its SIGKILL."""
    with suppress(NoAnswerError):
        settings = run("timeout", "-s", "KILL", "2", "scontrol", "show", "config").stdout
        if found := re.search(r"^KillWait\s*=\s*(\d+)", settings, re.MULTILINE):
            return int(found[1])
    return _USUAL_KILL_WAIT
