"""The `runs` key: a number, a list of named values, or a grid of them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from hpcfit.core.errors import InputError
from hpcfit.model.values import VARIABLE_NAME, pairs, text

PLACEHOLDERS = ("workers", "threads", "data", "index")
RUN_DIR = "run_dir"
"""This is also a placeholder, unless the runs define a value with the same name."""
MAX_RUNS = 1_000_000
Values = dict[str, str]
Runs = int | tuple[Values, ...]


def parse_runs(value: Any) -> Runs:
    if isinstance(value, Mapping):
        return _grid(value)
    if isinstance(value, list | tuple):
        return _listed(value)
    if not (text(value).isdecimal() and 1 <= int(text(value)[:20]) <= MAX_RUNS):
        fix = f"write a number from 1 to {MAX_RUNS:,}, or a grid like {{lr: [0.1, 0.01]}}"
        raise InputError(f"{text(value)!r} is not a number of runs", fix)
    return int(value)


def every_combination(choices: Mapping[str, Sequence[str]]) -> tuple[Values, ...]:
    """The last name changes fastest, as in Hydra."""
    if (total := math.prod(map(len, choices.values()))) > MAX_RUNS:
        raise InputError(f"this gives {total:,} runs", f"sweep over at most {MAX_RUNS:,}")
    combinations = itertools.product(*choices.values())
    return tuple(dict(zip(choices, each, strict=True)) for each in combinations)


def _value(item: Any) -> str:
    return "null" if item is None else text(item)


def _check_name(name: Any, key: str) -> None:
    if name in PLACEHOLDERS or not VARIABLE_NAME.fullmatch(str(name)):
        fix = f"use letters, digits and _, and none of {', '.join(PLACEHOLDERS)}"
        raise InputError(f"{name!r} cannot name a placeholder", fix, key=key)


def _grid(grid: Mapping[Any, Any]) -> Runs:
    if not grid:
        raise InputError("the grid is empty", "write it like {lr: [0.1, 0.01]}")
    choices = {}
    for name, given in grid.items():
        _check_name(name, str(name))
        is_list = isinstance(given, list | tuple | range)
        # `lr: 0.1, 0.01` is one text to YAML, and would silently be one run.
        if not is_list and (given is None or "," in text(given)):
            fix = "put its values in brackets, as in [0.1, 0.01], or ['a,b'] for one with a comma"
            raise InputError("this is not a list", fix, key=name)
        choices[name] = values = list(map(_value, given if is_list else [given]))
        if not values or len(set(values)) < len(values):
            cause = "it has a value twice" if values else "the list is empty"
            raise InputError(cause, "give each of its values once", key=name)
    return every_combination(choices)


def _listed(runs: Sequence[Any]) -> Runs:
    if not runs:
        raise InputError("the list is empty", "add a mapping for each run")
    for name in pairs(runs[0]):
        _check_name(name, "0")
    for index, run in enumerate(runs):
        if pairs(run).keys() != runs[0].keys():
            cause = f"this run has {', '.join(map(str, run))}; the first, {', '.join(runs[0])}"
            raise InputError(cause, "give every run the same names", key=str(index))
    return tuple({name: _value(item) for name, item in run.items()} for run in runs)
