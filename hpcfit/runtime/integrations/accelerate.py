"""Keeping accelerate from wrapping a single process's model in DDP.

accelerate, and so the Transformers Trainer, does that whenever LOCAL_RANK is set. One process gains
nothing by it: its checkpoint keys get the prefix `module.`, and unused parameters crash it.
"""

import os
from types import ModuleType
from typing import Any

from hpcfit.core.process_group import process_group
from hpcfit.records.plan import JobPlan
from hpcfit.runtime import context
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing

# These engines need a process group, even for a single process.
_ENGINES = ("DEEPSPEED", "FSDP", "MEGATRON_LM")


def _wants_a_group(plan: JobPlan) -> bool:
    switches = (os.environ.get(f"ACCELERATE_USE_{engine}", "") for engine in _ENGINES)
    return (
        context.world_size() > 1
        or plan.own_script is not None  # Under `hpcfit env`, the user chose the launcher.
        or "LOCAL_RANK" in plan.own_variables
        or process_group() is not None
        or any(switch.lower() in ("true", "1") for switch in switches)
    )


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    plan = hook.plan
    make = module.PartialState.__init__

    @replacing(module.PartialState, "__init__")
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        # PartialState is constructed many times, but reads LOCAL_RANK only the first time.
        decided = bool(getattr(self, "_shared_state", None))
        hidden = None if decided or _wants_a_group(plan) else os.environ.pop("LOCAL_RANK", None)
        try:
            make(self, *args, **kwargs)
        finally:
            if hidden is not None:
                os.environ.setdefault("LOCAL_RANK", hidden)
