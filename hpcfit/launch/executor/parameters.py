"""The plan as parameters of a stock submitit executor."""

import math
from functools import cache
from typing import Any

from submitit import AutoExecutor

from hpcfit.core.errors import InputError
from hpcfit.core.notes import warn
from hpcfit.launch.library import install_runtime
from hpcfit.model.launchers import SRUN
from hpcfit.model.plan import Plan
from hpcfit.render.batch import executor_setup
from hpcfit.solver.solve import revised

# The directives that submitit has parameters for. It needs numbers for the first three.
_NUMBERS = ("nodes", "ntasks-per-node", "cpus-per-task")
_TEXTS = "job-name account partition qos constraint gpus-per-node gres mem mem-per-cpu mem-per-gpu"


class _SetupLines(list[str]):
    """The value of `setup`, by which an AutoExecutor knows the plan's parameters."""

    parameter_names: tuple[str, ...] = ()


@cache
def _teach_auto_executor() -> None:
    """Make AutoExecutor take the plan's parameters for Slurm's.

    It wants the prefix `slurm_`, which SlurmExecutor refuses. Without the prefix it takes `setup`
    for its local executor's, and silently drops all limits.
    """
    update = AutoExecutor._internal_update_parameters

    def update_with_prefix(self: AutoExecutor, **given: Any) -> None:
        if isinstance(setup := given.get("setup"), _SetupLines):
            for name in given.keys() & setup.parameter_names:
                given[f"slurm_{name}"] = given.pop(name)
        update(self, **given)

    AutoExecutor._internal_update_parameters = update_with_prefix  # type: ignore[method-assign]


def executor_parameters(plan: Plan) -> dict[str, Any]:
    job = plan.job
    needs_own_script = {
        "runs": job.runs,
        "container": job.container,
        "snapshot": job.snapshot,
        "requeue": plan.requeuing.is_on and not plan.requeuing.saves_trainer,
        "data.preload": plan.preload.mode != "off",
    }
    for key in (key for key, used in needs_own_script.items() if used):
        fix = "use hpcfit.submit(plan, function), or plan without it"
        raise InputError("a stock executor's script cannot do this", fix, key=key)
    if not plan.traits.program_starts_ranks:  # submitit starts one task per rank.
        plan = revised(plan, launcher=SRUN.name)
    directives = dict(plan.request.directives)
    for own in ("time", "output", "open-mode"):
        directives.pop(own, None)
    # Under submitit, the signal must go to Lightning and not to the batch shell.
    if plan.requeuing.saves_trainer:
        directives["signal"] = str(directives["signal"]).removeprefix("B:")
    parameters: dict[str, Any] = {name: int(directives.pop(name)) for name in _NUMBERS}
    parameters |= {name: directives.pop(name) for name in _TEXTS.split() if name in directives}
    if plan.time_seconds is None:
        warn("the plan has no time limit, so the executor keeps its own: 5 minutes by default")
    else:
        parameters["time"] = math.ceil(plan.time_seconds / 60)
    setup = executor_setup(plan)
    install_runtime(plan, setup)
    lines = _SetupLines(setup.text.splitlines())
    parameters = {name.replace("-", "_"): value for name, value in parameters.items()} | {
        "additional_parameters": directives,
        "setup": lines,
        "srun_args": list(plan.request.srun_options),
    }
    lines.parameter_names = tuple(parameters)
    _teach_auto_executor()
    return parameters
