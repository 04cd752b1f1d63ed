"""Giving each Hydra run an output folder of its own that does not change.

Hydra names the folder after the current second. Runs that start together then share one, and a
requeued job does not find its own again.
"""

import os
import sys
from types import ModuleType
from typing import Any

from hpcfit.core.notes import say, warn
from hpcfit.records import variables
from hpcfit.runtime import context, messages
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.strict import raise_if_strict
from hpcfit.runtime.hooks.wrapping import replacing


def adapt(utils: ModuleType, hook: InstalledHook) -> None:
    plan = hook.plan
    run = utils.run_job

    @replacing(utils, "run_job")
    def run_job(*args: Any, **kwargs: Any) -> Any:
        one_launch = bool(plan.runs or plan.requeuing.is_on or plan.tuning)
        if one_launch or "SLURM_ARRAY_TASK_ID" in os.environ:
            try:
                _number_the_run(kwargs["config"], plan.runs)
                _set_apart(kwargs["config"], kwargs["job_dir_key"], one_launch)
            except Exception as error:
                raise_if_strict(error)
                warn(
                    f"Hydra keeps its own output folder; pass hydra.run.dir={{run_dir}}: {error!r}"
                )
        result = run(*args, **kwargs)
        # Hydra prints the exception itself, and exits.
        if isinstance(outcome := getattr(result, "_return_value", None), Exception):
            messages.note_crash(outcome)
        return result


def _number_the_run(config: Any, runs: int) -> None:
    """Give a run of an expanded sweep the `hydra.job.num` that it has in the whole sweep."""
    index = context.run_index()
    if index is not None and f"hydra.job.num={index}" in config.hydra.overrides.hydra:
        with sys.modules["omegaconf"].read_write(job := config.hydra.job):
            job.num = job.id = index + runs * job.num


def _set_apart(config: Any, key: str, one_launch: bool) -> None:
    """Replace a time-based output folder with the run's folder, or add the array element's id.

    A user's own script may launch several trainings, so an array element keeps the time in the
    name.
    """
    omegaconf, (section, _, name) = sys.modules["omegaconf"], key.rpartition(".")
    node = omegaconf.OmegaConf.select(config, section)
    pattern = str(omegaconf.OmegaConf.to_container(node, resolve=False)[name])
    element = "_{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}"
    if "${now:" not in pattern:
        return
    if one_launch:
        pattern = os.environ[variables.RUN_DIR].replace("${", "\\${")
    elif not pattern.endswith(suffix := element.format_map(os.environ)):
        pattern += suffix
    with omegaconf.read_write(node):
        node[name] = pattern
    if context.rank() == 0:
        say(f"{key} depends on the time, so it is {node[name]} in this job")
