"""Inspects code without running it, to find whether it is the user's and which names it uses."""

import dis
import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARY_PREFIXES = (
    "<frozen",
    os.path.dirname(os.__file__) + "/",
    os.path.dirname(os.path.dirname(__file__)) + "/",
)


def is_own_file(path: str | None) -> bool:
    """Return whether the file is the user's source, and not Python's, hpcfit's or a package's."""
    if not path or path.startswith(_LIBRARY_PREFIXES) or path.endswith(".so"):
        return False
    return "/site-packages/" not in path and "/dist-packages/" not in path


def is_own_module(module: ModuleType) -> bool:
    """Return whether the module is the user's. A namespace package has folders and no file."""
    if path := vars(module).get("__file__"):
        return is_own_file(path)
    return any(is_own_file(f"{folder}/") for folder in vars(module).get("__path__", ()))


@lru_cache(maxsize=1024)
def is_own_class(kind: type) -> bool:
    module = kind.__module__
    if module in ("__main__", "__mp_main__"):
        return True
    if path := getattr(sys.modules.get(module), "__file__", None):
        return is_own_file(path)
    return any(is_own_file(code.co_filename) for code in _methods(kind))


def without_hooks(value: Any) -> Any:
    """Return the library function that an hpcfit hook wraps, since the hook's own state changes."""
    while (
        value.__code__.co_filename.startswith("<hpcfit")
        if type(value) is FunctionType
        else type(value).__module__.startswith("hpcfit.runtime.")
    ) and hasattr(value, "__wrapped__"):
        value = value.__wrapped__
    return value


def wrapped_code(value: object) -> list[CodeType]:
    """Return the code of a function, or of a method under its decorators."""
    codes = []
    for _ in range(8):
        if type(value) is FunctionType:
            codes.append(value.__code__)
        if type(value) is property:
            value = value.fget
        elif type(value) in (staticmethod, classmethod):
            value = value.__func__  # type: ignore[attr-defined]
        else:
            try:
                # Unlike getattr, this runs none of the object's code.
                attributes = object.__getattribute__(value, "__dict__")
            except (AttributeError, TypeError):
                break
            value = attributes.get("__wrapped__", attributes.get("func"))
    return codes


def names_in(code: CodeType) -> set[str]:
    """Return every name that the code may look up, also through a string."""
    names: set[str] = set()
    for part in _nested(code):
        names.update(part.co_names, (text for text in part.co_consts if type(text) is str))
    return names


@lru_cache(maxsize=1024)
def names_in_library_bases(kind: type) -> frozenset[str]:
    """Return the names that a class's inherited library methods use, `__init__` included."""
    bases = (base for base in kind.__mro__ if not is_own_class(base))
    return frozenset(name for base in bases for code in _methods(base) for name in names_in(code))


def operands(code: CodeType, *operations: str) -> list[str]:
    """Return the names to which the code applies these bytecode operations."""
    steps = (step for part in _nested(code) for step in dis.get_instructions(part))
    return sorted({step.argval for step in steps if step.opname in operations})


def _methods(kind: type) -> Iterator[CodeType]:
    for value in list(vars(kind).values()):
        yield from wrapped_code(value)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _nested(constant)
