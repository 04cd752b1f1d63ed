"""Telling the training loop from other uses of a DataLoader, and timing its step."""

import statistics
from typing import NamedTuple

_WARM_UP = 2
_STEADY = 5
BATCHES_TO_TIME = _STEADY + 2


class Gap(NamedTuple):
    """What the script did between getting a batch and asking for the next."""

    wall: float
    cpu: float
    learned: bool
    """It ran a backward pass or an optimizer."""


class Step(NamedTuple):
    wall: float
    cpu: float
    timed: int
    warm: bool


def steps_in(gaps: list[Gap]) -> list[Gap]:
    """A loop that fetches several batches and then trains on them has that time shared out."""
    if not any(gap.learned for gap in gaps):
        return gaps
    steps, start = [], 0
    for end, gap in enumerate(gaps, 1):
        if gap.learned:
            group, start = gaps[start:end], end
            wall, cpu = sum(each.wall for each in group), sum(each.cpu for each in group)
            steps.append(Gap(wall / len(group), cpu / len(group), True))
    return steps


def enough(steps: list[Gap], seconds_left: float) -> bool:
    """The first step is never enough: it compiles, allocates and picks kernels."""
    if len(steps) < 2:
        return False
    return len(steps) >= _WARM_UP + _STEADY or steps[-1].wall > seconds_left


def typical(steps: list[Gap]) -> Step:
    steady = steps[_WARM_UP:] or steps[-1:]
    wall = statistics.median(step.wall for step in steady)
    return Step(wall, statistics.median(step.cpu for step in steady), len(steady), len(steps) > 1)
