"""Handing a script to sbatch."""

import os
import re
import time

from hpcfit.core.errors import InputError
from hpcfit.records.inheritance import set_by_hpcfit
from hpcfit.slurm import commands, jobs
from hpcfit.slurm.commands import Reply, is_installed, run
from hpcfit.slurm.reasons import explain, hopeless

# These say how to reach Slurm. Other SLURM_* variables describe the job that we are in.
_KEPT = (
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SLURM_JWT",
    "SLURM_MPI_TYPE",
    "SLURM_TIME_FORMAT",
)
_LEFTOVERS = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "TORCHELASTIC_")
_UNWANTED = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "SBATCH_WAIT")
# A site's wrapper may print more, and may ignore --parsable.
_JOB_ID = re.compile(r"^(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?\s*$", re.MULTILINE)
_TIMED_OUT = 124  # This is the exit status of `timeout`.

# For each request that Slurm has accepted, this holds the time until which it is not checked again.
# A sweep of similar jobs thus needs only one check.
_accepted: dict[tuple[bytes, ...], float] = {}
_TRIAL_HOLDS_SECONDS = 60
# `sbatch --test-only` also prints these errors for a job that merely has to wait.
_NOT_NOW = re.compile(r"not available now|down, drained or reserved|nodes are busy|QOS policy")
_NO_SUCH_NODES = "node configuration is not available"
# The scheduler first looks at a new job within batch_sched_delay, which is 3 s by default.
_PAUSES = (0, 0.2, 0.3, 0.5, 1, 1, 1)


def _leftovers() -> list[str]:
    """Return the variables to unset for sbatch.

    Those of an enclosing job would make the new job's srun fail, or pick the wrong GPUs.
    """
    names = (name for name in os.environ if name not in _KEPT)
    slurms = [name for name in names if name.startswith(_LEFTOVERS) or name in _UNWANTED]
    return slurms + set_by_hpcfit(os.environ)


def _refusal(reply: Reply) -> InputError:
    lines = (reply.stderr + reply.stdout).splitlines()
    reasons = (line.removeprefix("sbatch: ").removeprefix("error: ") for line in lines)
    reason = "; ".join(filter(None, reasons))
    if "contact slurm controller" in reason or "configuration file" in reason:
        return InputError(f"Slurm cannot be reached: {reason}", "try again, or use `hpcfit run`")
    for limit in filter(None, map(explain, re.findall(r"\b(?:QOS|Assoc)\w+", reason))):
        fix = limit.fix or "submit it when other jobs have ended"
        return InputError(f"Slurm refuses the job: {limit.text} ({reason})", fix)
    fix = "check the account, `sinfo`, and the node file against `hpcfit detect --partition NAME`"
    return InputError(f"Slurm refuses the job: {reason}", fix)


def require_slurm() -> None:
    if not (is_installed("sbatch") and is_installed("srun")):
        fix = "use `hpcfit run` on this machine, or `hpcfit script` and sbatch on the cluster"
        raise InputError("Slurm is not installed here", fix)


def _request(script: bytes) -> tuple[bytes, ...]:
    own = (b"#SBATCH --job-name=", b"#SBATCH --output=")
    lines = script.splitlines()
    return tuple(line for line in lines if line.startswith(b"#SBATCH") and not line.startswith(own))


def _has_passed(script: bytes) -> bool:
    return time.monotonic() < _accepted.get(_request(script), 0)


def _some_nodes_are_out() -> bool:
    states = "down,drain,fail,maint,reserved,no_respond,future"
    return bool(run("sinfo", "--all", "-h", "-t", states, "-o", "%N").stdout.strip())


def try_request(script: bytes) -> None:
    """Check the request with `sbatch --test-only`, and raise InputError if Slurm refuses it.

    A plain sbatch accepts some impossible requests, and leaves them pending for ever. The test uses
    the nodes' current state, so unclear cases are left to `confirm_queued`.
    """
    if _has_passed(script):
        return
    trial = run("sbatch", "--test-only", stdin=script, unset=_leftovers())
    said = trial.stderr + trial.stdout
    if trial.status and not (
        _NOT_NOW.search(said) or (_NO_SUCH_NODES in said and _some_nodes_are_out())
    ):
        error = _refusal(trial)
        error.fix += "" if "reached" in error.cause else "; --no-trial leaves it to sbatch alone"
        raise error


def confirm_queued(script: bytes, job: str) -> None:
    """Cancel a submitted job that can never start. Only the scheduler reports most limits."""
    if _has_passed(script):
        return
    rows: list[jobs.JobRow] = []
    for pause in _PAUSES:
        time.sleep(pause)
        rows = jobs.listed(job)
        if not rows or any((row.state, row.reason) != ("PENDING", "None") for row in rows):
            break
    if rows and all(map(hopeless, rows)) and (reason := hopeless(rows[0])):
        if not jobs.cancel(job).status:
            cause = (
                f"job {job} could never start, and is cancelled: {reason.text} ({rows[0].reason})"
            )
            raise InputError(cause, f"{reason.fix}; --no-trial leaves it in the queue")
    else:
        _accepted[_request(script)] = time.monotonic() + _TRIAL_HOLDS_SECONDS


class MaybeQueuedError(InputError):
    """sbatch gave no job id, and no refusal either."""


def sbatch_command(script_file: str) -> list[str]:
    """Return the sbatch command that submitit runs. `job_id` parses its output."""
    unset = (f"--unset={name}" for name in _leftovers())
    timeout = ("timeout", f"{commands.TIMEOUT_SECONDS:g}")
    return [*timeout, "env", *unset, "sbatch", "--parsable", script_file]


def job_id(reply: Reply) -> str:
    # Accept an id whatever the exit status is: a site's wrapper may fail after it has submitted.
    if ids := _JOB_ID.findall(reply.stdout):
        return str(ids[-1])
    said = " ".join((reply.stdout + reply.stderr).split())[-300:]
    if reply.status == _TIMED_OUT:
        said = f"nothing in {commands.TIMEOUT_SECONDS:g} s"
    elif reply.status and "timed out" not in said:
        raise _refusal(reply)
    fix = "look for it with `squeue --me` before you submit it again"
    raise MaybeQueuedError(f"the job may be queued, but sbatch said {said or 'nothing'}", fix)
