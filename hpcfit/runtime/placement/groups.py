"""Noticing whether the ranks form a process group."""

import atexit
import os
import sys

from hpcfit.core.notes import warn
from hpcfit.records.plan import JobPlan
from hpcfit.records.variables import GROUP_CHECKED
from hpcfit.runtime import context
from hpcfit.runtime.placement import pinning
from hpcfit.runtime.placement.nesting import check_new_group


def before_joining(plan: JobPlan, address: object) -> None:
    if not plan.own_script:  # In a user's own script, nesting launchers is up to the user.
        check_new_group(address)
        os.environ[GROUP_CHECKED] = "1"


def after_joining(plan: JobPlan, rank: int, world_size: int) -> None:
    if plan.own_script:
        from hpcfit.runtime.placement.own_script import pin_late

        pin_late(plan, rank, world_size)
    elif plan.program_starts_ranks and world_size > 1:
        _pin_late(plan, rank)


def check_at_exit(plan: JobPlan) -> None:
    if pinning.pinned_here() and not plan.own_script:
        atexit.register(_at_exit)


def _pin_late(plan: JobPlan, rank: int) -> None:
    """Pin a rank that the program spawned itself, whose number is only known once it joins."""
    local_rank = context.local_rank()
    try:
        pinning.pin(
            plan, rank % plan.processes_per_node if local_rank is None else local_rank, rank
        )
    except OSError as error:
        warn(f"rank {rank} is not pinned: {error}")


def _at_exit() -> None:
    # After a crash, the warning would add nothing.
    if pinning.pinned_here() and not hasattr(sys, "last_value"):
        warn_if_ungrouped()


def warn_if_ungrouped() -> None:
    ranks = context.world_size()
    if ranks > 1 and context.rank() == 0 and GROUP_CHECKED not in os.environ:
        os.environ[GROUP_CHECKED] = "1"
        warn(
            f"{ranks} ranks run without a process group, so each trains the same thing alone; "
            "call torch.distributed.init_process_group, or use --gpus-per-node 1 or --runs"
        )
