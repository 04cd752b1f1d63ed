"""Estimating the script's step time from the few steps that tune lets it take."""

import statistics

from hpcfit.core.steps import WARM_UP_STEPS, Step
from hpcfit.records.tuning import StepTime

_STEADY = 5
BATCHES_TO_TIME = WARM_UP_STEPS + _STEADY


def evened(steps: list[Step]) -> list[Step]:
    """Merge the steps of a loop that fetches several batches per update into their mean."""
    if not any(step.learned for step in steps):
        return steps
    shared, start = [], 0
    for end, step in enumerate(steps, 1):
        if step.learned:
            group, start = steps[start:end], end
            wall = statistics.fmean(each.compute for each in group)
            cpu = statistics.fmean(each.compute_cpu for each in group)
            shared.append(step._replace(compute=wall, compute_cpu=cpu))
    return shared


def enough(steps: list[Step], seconds_left: float) -> bool:
    """Return whether enough steps have been timed.

    The first step is never enough, since it compiles, allocates and picks kernels.
    """
    if len(steps) < 2:
        return False
    return len(steps) >= BATCHES_TO_TIME or steps[-1].compute > seconds_left


def typical(steps: list[Step]) -> StepTime:
    steady = steps[WARM_UP_STEPS:] or steps[-1:]
    wall = statistics.median(step.compute for step in steady)
    cpu = statistics.median(step.compute_cpu for step in steady)
    return StepTime(wall, cpu, warm=len(steps) > 1, learned=steps[-1].learned)
