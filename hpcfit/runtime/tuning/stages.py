"""Timing each stage of a dataset's transform, inside a worker that exists only for that."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_WRAPPED = ("dataset", "datasets")
_MOST_STAGES = 64


@dataclass
class Stage:
    """Sums over a stage's calls. Sizes count values, such as pixels times channels."""

    name: str
    pipeline: int
    seconds: float = 0
    size_in: int = 0
    size_out: int = 0


def time_stages(dataset: Any) -> list[Stage]:
    """Wrap every transform stage that can be found in a timer, and return the running totals."""
    stages: list[Stage] = []
    timed: set[int] = set()
    for number, (owner, name) in enumerate(_pipelines(dataset)):
        for holder, key, index, function in _members(owner, name):
            if id(function) in timed or len(stages) == _MOST_STAGES:
                continue
            timed.add(id(function))
            stage = Stage(getattr(function, "__name__", type(function).__name__), number)
            # A stage that cannot be patched is not timed.
            with suppress(AttributeError, TypeError):
                _attach(stage, holder, key, index, function)
                stages.append(stage)
    return stages


def _is_stage_list(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not 0 < len(value) <= _MOST_STAGES:
        return False
    return all(callable(each) and not isinstance(each, type) for each in value)


def _pipelines(dataset: Any) -> Iterator[tuple[Any, str]]:
    """Yield the attributes that hold stages, also inside a Subset or a ConcatDataset."""
    for name, value in getattr(dataset, "__dict__", {}).items():
        if name in _WRAPPED:
            many = name == "datasets" and isinstance(value, list | tuple)
            for inner in value if many else [value]:
                yield from _pipelines(inner)
        elif _is_stage_list(value):
            yield dataset, name
        elif callable(value) and _is_stage_list(getattr(value, "transforms", None)):
            yield value, "transforms"
        elif type(value).__name__ == "Sequential" and hasattr(value, "_modules"):
            yield value, "_modules"


def _members(owner: Any, name: str) -> Iterator[tuple[Any, str, int, Any]]:
    members = getattr(owner, name)
    for index, member in enumerate(members.values() if isinstance(members, dict) else members):
        if type(member).__name__ == "Compose" and _is_stage_list(getattr(member, "transforms", 0)):
            yield from _members(member, "transforms")
        else:
            yield owner, name, index, member


def _attach(stage: Stage, owner: Any, name: str, index: int, function: Any) -> None:
    kind = type(function)
    if not hasattr(kind.__call__, "__code__") or kind is functools.partial:
        members = list(getattr(owner, name))
        members[index] = functools.partial(_call, stage, function)
        setattr(owner, name, type(getattr(owner, name))(members))
        return
    # Patch the class and keep the object, since MONAI and albumentations check their stages' types.
    call = kind.__call__

    def timed(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self is not function:
            return call(self, *args, **kwargs)
        return _call(stage, functools.partial(call, self), *args, **kwargs)

    kind.__call__ = timed


def _call(stage: Stage, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    stage.size_in += _values_in((args, kwargs))
    start = time.thread_time()
    result = function(*args, **kwargs)
    stage.seconds += time.thread_time() - start
    stage.size_out += _values_in(result)
    return result


def leaves(value: Any, depth: int = 6) -> Iterator[Any]:
    """Yield the values inside nested mappings and sequences."""
    if depth and isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(member, depth - 1)
    else:
        yield value


def _values_in(sample: Any) -> int:
    total = 0
    for leaf in leaves(sample):
        if hasattr(leaf, "getbands"):  # A Pillow image
            total += math.prod(leaf.size) * len(leaf.getbands())
        elif isinstance(shape := getattr(leaf, "shape", None), tuple):
            total += math.prod(shape)
    return total
