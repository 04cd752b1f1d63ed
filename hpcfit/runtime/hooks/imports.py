"""Running code just before or after the training imports a module, without importing it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from hpcfit.core.notes import warn
from hpcfit.runtime.hooks.strict import raise_if_strict
from hpcfit.runtime.hooks.wrapping import hidden

Callback = Callable[[ModuleType], None]
_callbacks: dict[str, list[Callback]] = {}
_early_callbacks: dict[str, Callback] = {}


def before_import(name: str, callback: Callback) -> None:
    """Call `callback(module)` when the module is about to run."""
    _early_callbacks[name] = callback
    after_import(name, lambda module: None)


def after_import(name: str, callback: Callback) -> None:
    """Call `callback(module)` once the module has run. A failing callback only causes a warning."""
    if name in sys.modules:
        _call(callback, sys.modules[name])
        return
    if not _callbacks:
        sys.meta_path.insert(0, _Finder())
    _callbacks.setdefault(name, []).append(callback)


def _call(callback: Callback, module: ModuleType) -> None:
    try:
        callback(module)
    except Exception as error:
        raise_if_strict(error)
        warn(f"cannot watch {module.__name__}: {error!r}")


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _callbacks.get(name):
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        specs = (
            each.find_spec(name, path, target) for each in others if hasattr(each, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        @hidden
        def execute_then_call(module: ModuleType) -> None:
            if module.__name__ == name and name in _early_callbacks:
                _call(_early_callbacks.pop(name), module)
            execute(module)
            while module.__name__ == name and _callbacks[name]:
                _call(_callbacks[name].pop(0), module)

        spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec
