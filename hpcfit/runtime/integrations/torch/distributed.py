"""Noticing that a process joins a process group, or starts ranks of its own."""

from types import ModuleType
from typing import Any

from hpcfit.runtime import context, messages
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.monitor import progress
from hpcfit.runtime.placement import groups, nesting


def watch_group(c10d: ModuleType, hook: InstalledHook) -> None:
    initialise, plan = c10d.init_process_group, hook.plan

    @replacing(c10d, "init_process_group")
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        groups.before_joining(plan, kwargs.get("init_method", args[1] if len(args) > 1 else None))
        result = initialise(*args, **kwargs)
        try:
            groups.after_joining(plan, c10d.get_rank(), c10d.get_world_size())
            if plan.monitor:
                progress.announce(c10d.get_rank())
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


def end_quietly(module: ModuleType, hook: InstalledHook) -> None:
    """Spare the log torchrun's traceback when hpcfit has ended the ranks for a requeue."""
    launch = module.launch_agent

    @replacing(module, "launch_agent")
    def launch_agent(*args: Any, **kwargs: Any) -> Any:
        try:
            return launch(*args, **kwargs)
        except module.ChildFailedError:
            if context.requeue_asked():
                raise SystemExit(1) from None
            raise


def note_failed_ranks(errors: ModuleType, hook: InstalledHook) -> None:
    """Record the ranks that torchrun has seen fail. One that dies of a signal cannot do so."""
    make = errors.ChildFailedError.__init__

    @replacing(errors.ChildFailedError, "__init__")
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        make(self, *args, **kwargs)
        try:
            for rank, failure in self.failures.items():
                code = failure.exitcode
                messages.note_exit(rank, failure.pid, 128 - code if code < 0 else code)
        except Exception as error:
            hook.failed(error)
