"""Asking a running Slurm."""

import os
import shutil
import subprocess

from hpcfit.core.errors import InputError
from hpcfit.hardware.facts import Evidence
from hpcfit.hardware.slurm_text import read_slurm_text
from hpcfit.hardware.text import plain_text

_PATIENCE_SECONDS = 60
_FIX = "run this on the cluster, or save `scontrol show node` there and name that file"


def has_slurm() -> bool:
    return shutil.which("scontrol") is not None


def compute_node() -> str | None:
    """This node's name inside a job. The shell of salloc may still be on a login node."""
    return os.environ.get("SLURMD_NODENAME") if "SLURM_JOB_ID" in os.environ else None


def ask_slurm(evidence: Evidence, only: str | None = None) -> None:
    """Add the partitions, and every node or `only` one."""
    # Text, since --json needs a plugin that many sites lack.
    read_slurm_text(_scontrol("partition"), evidence)
    read_slurm_text(_scontrol("node", *filter(None, [only])), evidence)
    read_slurm_text(_scontrol("config", required=False), evidence)


def _scontrol(*what: str, required: bool = True) -> str:
    command = f"`scontrol show {' '.join(what)}`"
    try:
        done = subprocess.run(
            ["scontrol", "--all", "show", *what],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
    except OSError as error:
        raise InputError(f"cannot start scontrol: {error.strerror}", _FIX) from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{command} gave no answer in {_PATIENCE_SECONDS} s", _FIX) from None
    if done.returncode and required:
        said = plain_text(done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise InputError(f"{command} failed with status {done.returncode}: {said}", _FIX)
    return plain_text(done.stdout)
