"""accelerate, and so the Transformers Trainer, wraps the model in DDP whenever LOCAL_RANK is set.

One process gains nothing by that: its checkpoints get `module.`, and unused parameters crash it.
"""

import os
from types import ModuleType
from typing import Any

from hpcfit.core.process_group import process_group
from hpcfit.records.plan import JobPlan
from hpcfit.runtime import context
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing

# These need a process group, even of one.
_ENGINES = ("DEEPSPEED", "FSDP", "MEGATRON_LM")


def _wants_a_group(plan: JobPlan) -> bool:
    switches = (os.environ.get(f"ACCELERATE_USE_{engine}", "") for engine in _ENGINES)
    return (
        context.world_size() > 1
        or plan.own_script is not None  # Its launcher is the user's own choice.
        or "LOCAL_RANK" in plan.own_variables
        or process_group() is not None
        or any(switch.lower() in ("true", "1") for switch in switches)
    )


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    plan = hook.plan
    make = module.PartialState.__init__

    @replacing(module.PartialState, "__init__")
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        # It is made again and again, and only looks at the variable the first time.
        decided = bool(getattr(self, "_shared_state", None))
        hidden = None if decided or _wants_a_group(plan) else os.environ.pop("LOCAL_RANK", None)
        try:
            make(self, *args, **kwargs)
        finally:
            if hidden is not None:
                os.environ.setdefault("LOCAL_RANK", hidden)
