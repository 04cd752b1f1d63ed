"""Stopping ranks that would each train the same thing alone, into the same files."""

import os
import sys
from typing import Any

from hpcfit.core.notes import say
from hpcfit.records import variables
from hpcfit.records.plan import JobPlan
from hpcfit.runtime import context, messages
from hpcfit.runtime.placement import pinning

# A script may try its model out before it forms its process group.
_STEPS_BEFORE_GROUP = 3
_OTHER_GROUPS = ("horovod", "mpi4py")
uses_rank = False
"""Whether the program has looked up its rank, and so probably divides the work itself."""


class NoProcessGroup(Exception):
    """Each rank trains alone."""


def could_be_duplicate(plan: JobPlan) -> bool:
    """Return whether this process is one of several ranks that might all do the same work."""
    fitted = plan.own_script or plan.tuning or plan.passes_rank or plan.program_starts_ranks
    return not (fitted or plan.runs) and context.world_size() > 1 and pinning.pinned_here()


class DuplicateCheck:
    steps = 0

    def __call__(self, optimizer: Any) -> None:
        self.steps += 1
        if self.steps != _STEPS_BEFORE_GROUP or uses_rank or not pinning.pinned_here():
            return
        told = any(word.replace("_", "-").startswith("--local-rank") for word in sys.argv)
        if told or variables.GROUP_CHECKED in os.environ or sys.modules.keys() & _OTHER_GROUPS:
            return
        ranks = context.world_size()
        text = (
            f"the script has formed no process group, so each of the {ranks} ranks would train the "
            "same thing, into the same files. For one training, use --gpus-per-node 1; for "
            f"several, --runs {ranks}; to share one, call torch.distributed.init_process_group. "
            f"If this is meant, set {variables.DISABLE}=python.rank"
        )
        messages.note_crash(NoProcessGroup(text))
        # Every rank gives the reason, since the first one to exit has the others killed.
        say(f"stopping rank {context.rank()}: {text}")
        os.environ[variables.GROUP_CHECKED] = "1"  # The warning at exit would say the same again.
        raise SystemExit(1)
