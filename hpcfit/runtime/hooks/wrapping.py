"""Wrapping a library's function so that the training cannot tell."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
# `warnings` skips the frames of files with these two words when it looks for the line to blame.
_SKIPPED_FILE = "<hpcfit, which warnings skip like importlib._bootstrap>"


def hidden(function: _Function) -> _Function:
    """For a function that stands between the training and a library. Warnings look past it."""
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
