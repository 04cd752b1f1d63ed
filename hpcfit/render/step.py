"""srun and its options."""

from hpcfit.core.errors import InputError
from hpcfit.model.plan import Plan
from hpcfit.model.words import with_variables
from hpcfit.records import variables
from hpcfit.render.container import container_runtime, srun_words
from hpcfit.render.quoting import shell_word, wrapped

RUNTIME_TASK = f'${{{variables.TASK_SCRIPT}:+bash "${variables.TASK_SCRIPT}"}}'
_LAYOUT_OPTIONS = ("--cpus-per-task=", "--distribution=", "--nodelist=")


def srun_options(plan: Plan) -> list[str]:
    options = [shell_word(with_variables(each)) for each in plan.request.srun_options]
    runtime = container_runtime(plan)
    return options + (srun_words(plan, runtime) if runtime and runtime.in_srun else [])


def step_lines(plan: Plan, local: bool) -> list[str]:
    """Return the lines that come before a task's own command."""
    runtime = container_runtime(plan)
    in_srun = runtime is not None and runtime.in_srun
    if local and runtime and in_srun:
        fix = "use `hpcfit submit`, or start `hpcfit run` inside the container"
        cause = f"only srun can start a {runtime.name} container"
        raise InputError(cause, fix, key="container_runtime")
    if local:
        return [RUNTIME_TASK]
    moves = ['env -C "$PWD"'] if runtime and in_srun and not runtime.workdir_option else []
    return wrapped(["srun", *srun_options(plan), *moves, RUNTIME_TASK], 114)


def on_first_task(plan: Plan) -> str:
    """Return an srun prefix that shows a command's output on rank 0's host, or "" if not needed.

    Rank 0 may run on another host than the script: with a topology plugin, Slurm numbers tasks in
    network order, but nodes in name order.
    """
    if plan.packing or plan.nodes == 1 or not plan.traits.task_per_rank:
        return ""
    layout = (each for each in srun_options(plan) if each.startswith(_LAYOUT_OPTIONS))
    return " ".join(["srun", *layout, "--export=ALL", "--output=0"])
