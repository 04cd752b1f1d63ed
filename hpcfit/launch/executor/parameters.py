"""The plan as parameters of a stock submitit executor."""

import math
from typing import Any

from hpcfit.core.errors import InputError
from hpcfit.core.notes import warn
from hpcfit.launch.library import install_runtime
from hpcfit.model.launchers import SRUN
from hpcfit.model.plan import Plan
from hpcfit.render.batch import executor_setup
from hpcfit.solver.solve import revised

# The directives that submitit has parameters for. It needs numbers for the first three.
_NUMBERS = ("nodes", "ntasks-per-node", "cpus-per-task")
_TEXTS = "job-name account partition qos constraint gres mem mem-per-cpu mem-per-gpu"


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
    # AutoExecutor takes only a number here, so a type of GPU stays among the other directives.
    if str(directives.get("gpus-per-node")).isdecimal():
        parameters["gpus-per-node"] = int(directives.pop("gpus-per-node"))
    parameters |= {name: directives.pop(name) for name in _TEXTS.split() if name in directives}
    if plan.time_seconds is None:
        warn("the plan has no time limit, so the executor keeps its own: 5 minutes by default")
    else:
        parameters["time"] = math.ceil(plan.time_seconds / 60)
    setup = executor_setup(plan)
    install_runtime(plan, setup)
    return {name.replace("-", "_"): value for name, value in parameters.items()} | {
        "additional_parameters": directives,
        "setup": setup.text.splitlines(),
        "srun_args": list(plan.request.srun_options),
    }
