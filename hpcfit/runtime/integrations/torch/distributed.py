"""Noticing that a process joins a process group, or starts ranks of its own."""

from types import ModuleType
from typing import Any

from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.placement import groups, nesting


def watch_group(c10d: ModuleType, hook: InstalledHook) -> None:
    initialise, plan = c10d.init_process_group, hook.plan

    @replacing(c10d, "init_process_group")
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        groups.before_joining(plan, kwargs.get("init_method", args[1] if len(args) > 1 else None))
        result = initialise(*args, **kwargs)
        try:
            groups.after_joining(plan, c10d.get_rank(), c10d.get_world_size())
        except Exception as error:
            hook.failed(error)
        return result

    groups.check_at_exit(plan)


def watch_launcher(module: ModuleType, hook: InstalledHook) -> None:
    launch = module.launch_agent

    @replacing(module, "launch_agent")
    def launch_agent(*args: Any, **kwargs: Any) -> Any:
        nesting.check_new_launcher()
        return launch(*args, **kwargs)
