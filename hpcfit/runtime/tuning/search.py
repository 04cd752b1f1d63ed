"""Choosing which few settings to try, and which of them to pick."""

import math
import statistics
from collections.abc import Callable, Iterable
from typing import NamedTuple

from hpcfit.core.feeding import BatchCosts

# Settings this close to the fastest count as equally fast, and then the cheapest wins.
TOLERANCE = 0.03
# A single trial can be off by this much.
_NOISE = 0.10
# A trainer still counts as fed if receiving finished batches takes up to this share of a step.
_HAND_OVER = 0.15


class Setting(NamedTuple):
    """Cheaper settings sort first."""

    workers: int
    prefetch: int


class Trial(NamedTuple):
    setting: Setting
    period: float
    """Seconds from one step to the next."""
    wait: float
    """The part of `period` spent waiting for data."""

    late: float
    """The part of `wait` before the batch was loaded. The rest is spent receiving the batch."""
    idle: float = 0
    """The share of their time in which the workers had nothing to load."""

    @property
    def keeps_up(self) -> bool:
        """Whether batches are ready in time, so that more workers could gain nothing."""
        return self.late <= TOLERANCE * self.period

    @property
    def fed(self) -> bool:
        return self.keeps_up and self.wait <= _HAND_OVER * self.period


def merged(trials: Iterable[Trial]) -> list[Trial]:
    """Return one averaged trial for each setting, cheapest first."""
    groups: dict[Setting, list[tuple[float, ...]]] = {}
    for trial in sorted(trials):
        groups.setdefault(trial.setting, []).append(trial[1:])
    return [
        Trial(setting, *map(statistics.fmean, zip(*figures, strict=True)))
        for setting, figures in groups.items()
    ]


def pick(trials: Iterable[Trial]) -> Trial:
    """Return the cheapest trial that is as fast as any, within the tolerance.

    A setting that keeps the trainer fed always is that fast, unless its workers slow the step.
    """
    means = merged(trials)
    best = min(trial.period for trial in means)
    return next(trial for trial in means if trial.period <= best * (1 + TOLERANCE))


def estimate(costs: BatchCosts, cores: int, counts: range, prefetch: int) -> Trial:
    """Pick a setting from the batch costs alone, with a 25% margin for uneven batches."""
    slower = costs._replace(load_wall=costs.load_wall * 1.25)
    counts = _useful(costs, cores, counts)
    guesses = (computed(slower, cores, Setting(each, prefetch)) for each in counts if each)
    return computed(costs, cores, pick(guesses).setting)


def computed(costs: BatchCosts, cores: int, setting: Setting) -> Trial:
    period = costs.period(setting.workers, cores)
    return Trial(setting, period, period - costs.step_wall, period - costs.step_wall)


def _useful(costs: BatchCosts, cores: int, counts: range) -> range:
    return counts if costs.waits_on_io else range(counts.start, min(counts.stop, cores + 1))


def search(
    costs: BatchCosts,
    cores: int,
    counts: range,
    prefetch: int,
    run: Callable[[Setting], Trial | None],
) -> list[Trial]:
    """Run trials, starting at the estimated setting and trying others while that may pay off.

    `counts` are the numbers of workers allowed. `run` returns None if it has no time for a trial.
    """
    first = estimate(costs, cores, counts, prefetch).setting
    counts = _useful(costs, cores, counts)
    trials: list[Trial] = []
    refused: set[Setting] = set()
    wanted = [first]
    while setting := next((each for each in wanted if each not in refused), None):
        if trial := run(setting):
            trials.append(trial)
        else:
            refused.add(setting)
        wanted = _worth_trying(trials, costs, cores, counts) if trials else []
    return trials


def _worth_trying(
    trials: list[Trial], costs: BatchCosts, cores: int, counts: range
) -> list[Setting]:
    """Return the settings to try next, the most promising first."""
    chosen, means = pick(trials), merged(trials)
    workers, prefetch = chosen.setting
    tried = {trial.setting.workers for trial in means}
    others = []
    if not chosen.keeps_up and workers == max(tried):
        others.append(min(math.ceil(workers * 1.5), counts[-1]))
    # Try fewer workers if the estimate says that they could keep up. If a lower number was already
    # too few, try halfway.
    too_few = max((each for each in tried if each < workers), default=-1)
    able = [
        each
        for each in range(max(counts.start, too_few + 1), workers)
        if costs.period(each, cores) <= chosen.period * (1 + _NOISE)
    ]
    if able and (too_few < 0 or workers - too_few > workers / 4):
        others.append(able[0] if too_few < 0 else able[len(able) // 2])
    wanted = [Setting(each, prefetch) for each in others if each not in tried]

    # Workers that idle while the trainer waits are held up by one slow batch: a longer queue helps.
    same_depth = len({trial.setting.prefetch for trial in means}) == 1
    if workers and same_depth and not chosen.keeps_up and chosen.idle > _NOISE:
        wanted.append(Setting(workers, prefetch * 2))

    # Noise may have decided between the pick and a close rival, so both get a second trial.
    rivals = [each for each in means if each.setting != chosen.setting]
    rival = min(rivals, key=lambda trial: trial.period, default=None)
    if rival and not chosen.keeps_up and rival.period <= chosen.period * (1 + _NOISE):
        settings = [trial.setting for trial in trials]
        wanted += [each.setting for each in (rival, chosen) if settings.count(each.setting) < 2]
    return wanted
