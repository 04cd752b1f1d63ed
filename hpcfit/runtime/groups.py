"""Noticing whether the ranks form a process group."""

import atexit
import functools
import os
import sys
from types import ModuleType
from typing import Any

from hpcfit.core.notes import warn
from hpcfit.runtime import context, pinning
from hpcfit.runtime.context import CarriedPlan

# In the environment, so that a rank's children do not ask again.
_SETTLED = "_HPCFIT_GROUP"


def watch_group(plan: CarriedPlan, c10d: ModuleType) -> None:
    initialise = c10d.init_process_group

    @functools.wraps(initialise)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        os.environ[_SETTLED] = "1"
        result = initialise(*args, **kwargs)
        if plan["launcher"] == "none" and c10d.get_world_size() > 1:
            _pin_late(plan, c10d.get_rank())
        return result

    vars(c10d)["init_process_group"] = init_process_group
    if pinning.pinned_here():
        atexit.register(_at_exit)


def _pin_late(plan: CarriedPlan, rank: int) -> None:
    """Ranks that a program spawns itself only show their number here."""
    local_rank = context.local_rank()
    try:
        pinning.pin(
            plan, rank % plan["processes_per_node"] if local_rank is None else local_rank, rank
        )
    except OSError as error:
        warn(f"rank {rank} is not pinned: {error}")


def _at_exit() -> None:
    if pinning.pinned_here() and not hasattr(sys, "last_value"):  # A crash explains itself.
        warn_if_ungrouped()


def warn_if_ungrouped() -> None:
    ranks = context.world_size()
    if ranks > 1 and context.rank() == 0 and _SETTLED not in os.environ:
        os.environ[_SETTLED] = "1"
        warn(
            f"{ranks} ranks run without a process group, so each trains the same thing alone; "
            "call torch.distributed.init_process_group, or use --gpus-per-node 1 or --runs"
        )
