"""An entry of the table of hooks, and the object through which an adapter counts and fails."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from hpcfit.core.notes import warn
from hpcfit.records import variables
from hpcfit.records.plan import JobPlan
from hpcfit.runtime.hooks.imports import after_import, before_import
from hpcfit.runtime.hooks.log import say_once
from hpcfit.runtime.hooks.strict import raise_if_strict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcfit.runtime.hooks.counts import Counts


class Releases(NamedTuple):
    """The releases of a library that a hook was compared with."""

    library: str
    oldest: str
    newest: str
    version_in: str | None = None
    """The module that has `__version__`. If this is set, the hook skips other releases."""


class Hook(NamedTuple):
    name: str
    modules: tuple[str, ...]
    """The adapter is called with each of these when the training imports it."""
    adapter: str
    """`MODULE:FUNCTION`. The function gets the library's module and an `InstalledHook`."""
    releases: Releases
    wanted: Callable[[JobPlan], object]
    early: bool = False
    """The adapter is called before the module runs, and not after."""
    speeds_up: tuple[str, ...] = ()
    """For a hook of boost: the code that it saves, as `MODULE` or `MODULE:FUNCTION`.

    The report advises boost if a batch spends its time there. The default is all of `modules`.
    """


class Unsupported(Exception):
    """The hook does not support this library version. That is no failure, even in strict mode."""


class InstalledHook:
    def __init__(self, name: str, plan: JobPlan) -> None:
        self.name, self.plan = name, plan
        self.node_folder = os.environ.get(variables.NODE_DIR, "")

    def counts(self) -> "Counts":
        from hpcfit.runtime.hooks.counts import counts_in

        return counts_in(self.node_folder)

    def step_aside(self, reason: str) -> None:
        """Tell the log and the report that the hook leaves its library alone from now on."""
        self.count_as_off(reason)
        say_once(f"the hook {self.name} is off: {reason}", topic=self.name, how=warn)

    def count_as_off(self, reason: str) -> None:
        from hpcfit.runtime.hooks.counts import OFF

        self.counts().add((self.name, OFF, reason))

    def failed(self, error: Exception) -> None:
        if isinstance(error, Unsupported):
            self.step_aside(str(error))
        else:
            raise_if_strict(error)
            self.step_aside(f"it failed with {error!r}")


def install_hooks(hooks: Sequence[Hook], package: str, plan: JobPlan, disabled: set[str]) -> None:
    """Install each hook that the job wants when its library is imported, and no sooner."""
    for hook in hooks:
        for module in hook.modules if hook.wanted(plan) else ():
            on_import = before_import if hook.early else after_import
            on_import(module, partial(_install, hook, package, plan, hook.name in disabled))


def disabled_names(hooks: Sequence[Hook]) -> set[str]:
    """Read HPCFIT_DISABLE, in which `torch` stands for every name that starts with `torch.`."""
    names = set()
    for word in os.environ.get(variables.DISABLE, "").replace(",", " ").lower().split():
        found = {hook.name for hook in hooks if word in (hook.name, hook.name.partition(".")[0])}
        if not found:
            known = ", ".join(sorted({hook.name for hook in hooks}))
            say_once(f"{variables.DISABLE} has {word!r}, which is none of {known}", how=warn)
        names |= found
    return names


def _install(hook: Hook, package: str, plan: JobPlan, disabled: bool, module: ModuleType) -> None:
    installed = InstalledHook(hook.name, plan)
    if disabled:
        installed.count_as_off(f"{variables.DISABLE} names it")
        return
    try:
        adapt(hook, package, module, installed)
    except Exception as error:
        installed.failed(error)


def check_hook(hook: Hook) -> None:
    """Raise Unsupported if the hook must leave this release of its library alone."""
    if name := hook.releases.version_in:
        check_release(hook.releases, _version_in(name))


def adapt(hook: Hook, package: str, module: ModuleType, installed: InstalledHook) -> None:
    check_hook(hook)
    adapter, _, function = hook.adapter.partition(":")
    getattr(import_module(f"{package}.{adapter}"), function)(module, installed)


def _version_in(module: str) -> str:
    try:
        return str((sys.modules.get(module) or import_module(module)).__version__)
    except (ImportError, AttributeError):
        return "something else of that name"


def release_of(version: str) -> list[int]:
    """Return the first two numbers of a version."""
    return [int(part) for part in re.findall(r"\d+", version)[:2]]


def check_release(releases: Releases, version: str) -> None:
    library, oldest, newest, _ = releases
    if not release_of(oldest) <= release_of(version) <= release_of(newest):
        known = f"it was compared with {library} {oldest} to {newest}"
        raise Unsupported(f"{known}, and this is {version}")
