"""Wrapping a library's function so that the training cannot tell."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
# `warnings` skips the frames of files with these two words when it looks for the line to blame.
_SKIPPED_FILE = "<hpcfit, which warnings skip like importlib._bootstrap>"


def hidden(function: _Function) -> _Function:
    """Hide a wrapper's frame from `warnings`, so that warnings still point at the caller."""
    function.__code__ = function.__code__.replace(co_filename=_SKIPPED_FILE)
    return function


def replacing(owner: Any, name: str) -> Callable[[_Function], _Function]:
    """Put the decorated function in the place of a class's or module's attribute.

    It must call the original directly, or through functions that are `hidden` too.
    """

    def replace(wrapper: _Function) -> _Function:
        setattr(owner, name, functools.wraps(getattr(owner, name))(hidden(wrapper)))
        return wrapper

    return replace


class _Builtin:
    """A wrapper that, like a built-in function, does not become a method when put in a class."""

    # The call is kept out of `__dict__`, where pickling and fingerprints would find it.
    __slots__ = ("__dict__", "_call")

    def __init__(self, module: str, original: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = original, call
        self.__name__ = self.__qualname__ = str(original.__name__)
        self.__module__, self.__doc__ = module, original.__doc__

    @hidden
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def replacing_builtin(module: Any, name: str) -> Callable[[_Function], _Function]:
    """Like `replacing`, for a module's function that is written in C."""

    def replace(wrapper: _Function) -> _Function:
        setattr(module, name, _Builtin(module.__name__, getattr(module, name), hidden(wrapper)))
        return wrapper

    return replace
