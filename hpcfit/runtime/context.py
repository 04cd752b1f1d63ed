"""The plan that the job's script carries, and this process's place in the job."""

import json
import os
import sys
from functools import cache
from typing import Any

CarriedPlan = dict[str, Any]
"""See render/carried.py for its keys."""


@cache
def carried_plan() -> CarriedPlan | None:
    """None outside an hpcfit job."""
    text = os.environ.get("_HPCFIT_PLAN")
    return json.loads(text) if text else None


def _number(*names: str) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)


def _started_by_srun() -> bool:
    """Whether Slurm's task numbers are the ranks, with nothing that copies them to torch's."""
    plan = carried_plan()
    return "SLURM_STEP_ID" in os.environ and (plan is None or plan["launcher"] == "submitit")


def local_rank() -> int | None:
    return _number("LOCAL_RANK", "SLURM_LOCALID" if _started_by_srun() else "")


def rank() -> int:
    return _number("RANK", "SLURM_PROCID" if _started_by_srun() else "") or 0


def world_size() -> int:
    return _number("WORLD_SIZE", "SLURM_NTASKS" if _started_by_srun() else "") or 1


def process_group() -> Any:
    """`torch.distributed` once the training has formed its group, else None. Imports nothing."""
    distributed = sys.modules.get("torch.distributed")
    formed = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if formed else None


def run_index() -> int | None:
    """The number of a packed run."""
    return _number("HPCFIT_INDEX")


def host() -> str:
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename
