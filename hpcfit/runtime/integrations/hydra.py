"""Hydra names its output folder by the second.

Runs that start together then share one, and a requeued job does not find its own again.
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
        if plan.runs or plan.requeue_mode != "off" or plan.tuning:
            try:
                _use_run_dir(kwargs["config"], kwargs["job_dir_key"])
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


def _use_run_dir(config: Any, key: str) -> None:
    omegaconf, (section, _, name) = sys.modules["omegaconf"], key.rpartition(".")
    node = omegaconf.OmegaConf.select(config, section)
    if "${now:" in str(omegaconf.OmegaConf.to_container(node, resolve=False)[name]):
        folder = os.environ[variables.RUN_DIR]
        with omegaconf.read_write(node):
            node[name] = folder.replace("${", "\\${")
        if context.rank() == 0:
            say(f"{key} depends on the time, so it is {folder} in this job")
