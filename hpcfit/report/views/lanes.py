"""Each rank's time as stacked areas of an SVG, on a canvas of 100 by 100."""

from collections import defaultdict
from itertools import groupby, pairwise
from typing import NamedTuple

from hpcfit.report.folder import AttemptKey
from hpcfit.report.ranks import RankTime
from hpcfit.report.summary import Report
from hpcfit.report.timing.budget import PARTS, Parts, divide, hung_periods

_COLUMNS, _MOST_LANES = 100, 64


class Lane(NamedTuple):
    label: str
    host: str
    areas: dict[str, str]
    """A path for each part. Each one covers a piece of the one before."""


def _columns(
    report: Report, by_attempt: dict[AttemptKey, list[RankTime]], length: float
) -> list[Parts]:
    """Return the seconds of each part in each column. Attempts follow one another without gaps."""
    job, columns = report.job, [dict.fromkeys(PARTS, 0.0) for _ in range(_COLUMNS)]
    edges = [length * index / _COLUMNS for index in range(_COLUMNS + 1)]
    for key, ranks in by_attempt.items():
        start, end = job.attempts[key]
        earlier = (b - a for (n, e), (a, b) in job.attempts.items() if n < key[0] and e == key[1])
        origin, run = start - sum(earlier), ranks[0].run
        hung, running = hung_periods(report.hangs, key, run), job.is_running(key)
        if run is not None:
            start, end = min(r.python_started for r in ranks), max(r.saved for r in ranks)
        for column, (left, right) in zip(columns, pairwise(edges), strict=True):
            window = max(start, origin + left), min(end, origin + right)
            if window[0] < window[1]:
                for part, seconds in divide(window, ranks, hung, running=running).items():
                    column[part] += seconds
    return columns


def _areas(columns: list[Parts], column_seconds: float) -> dict[str, str]:
    areas, heights = {}, [0.0] * len(columns)
    for part in PARTS:
        heights = [below + column[part] for below, column in zip(heights, columns, strict=True)]
        if any(column[part] > column_seconds / 200 for column in columns):
            path, right = "M0 100", 0
            for top, same in groupby(100 - round(100 * each / column_seconds) for each in heights):
                right += len(list(same))
                path += f"V{max(0, top)}H{right}"
            areas[part] = f"{path}V100Z"
    return dict(reversed(areas.items()))


def lanes(report: Report) -> tuple[list[Lane], int]:
    """Return the ranks' lanes, and how many are left out. The judged rank is never left out."""
    found: dict[tuple[int, int], dict[AttemptKey, list[RankTime]]] = defaultdict(dict)
    for each in report.job.rank_times:
        key = each.location.attempt, each.location.element
        found[each.run or 0, each.rank].setdefault(key, []).append(each)
    chosen = report.chosen.rank and (report.chosen.rank.run or 0, report.chosen.rank.rank)
    shown = sorted(sorted(found, key=lambda key: (key != chosen, key))[:_MOST_LANES])
    drawn, length = [], report.budget.elapsed
    for name in shown if length else ():
        latest = [*found[name].values()][-1][-1]
        areas = _areas(_columns(report, found[name], length), length / _COLUMNS)
        drawn.append(Lane(latest.label, latest.location.host, areas))
    return drawn, len(found) - len(drawn)
