"""Measurements over time that stay small however long the job runs."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from hpcfit.records.formats import LARGEST_NUMBER

MOST_POINTS = 120
LONGEST_SAVING_PERIOD = 30.0


def saving_period(age: float) -> float:
    """Return the seconds between saves, such that a kill loses at most a tenth of the run."""
    return min(LONGEST_SAVING_PERIOD, max(1.0, age / 10))


class Timeline:
    """Running totals against `time`. A `peak_…` column holds maxima since the point before."""

    def __init__(self, columns: Mapping[str, Sequence[float]]) -> None:
        self.columns = {name: array("d", values) for name, values in columns.items()}
        self.times: Sequence[float] = self.columns.get("time", ())

    def to_json(self) -> dict[str, list[float]]:
        rounded = ((name, [round(each, 3) for each in row]) for name, row in self.columns.items())
        return {
            name: [int(each) if each % 1 == 0 else each for each in row] for name, row in rounded
        }

    @classmethod
    def from_json(cls, columns: dict[str, Any]) -> "Timeline":
        timeline = cls(columns)
        for values in timeline.columns.values():
            if len(values) != len(timeline.times):
                raise ValueError("columns differ in length")
            if values and not (
                math.isfinite(sum(values)) and min(values) >= 0 and max(values) <= LARGEST_NUMBER
            ):
                raise ValueError("out of range")
        if any(later < earlier for earlier, later in pairwise(timeline.times)):
            raise ValueError("time runs backwards")
        return timeline

    def total(self, name: str) -> float:
        return self.columns[name][-1] if self.columns.get(name) else 0.0

    def at(self, name: str, time: float) -> float:
        values, times = self.columns.get(name), self.times
        if not values:
            return 0.0
        after = bisect_left(times, time)
        if after in (0, len(times)):
            return values[min(after, len(times) - 1)]
        part = (time - times[after - 1]) / (times[after] - times[after - 1])
        return values[after - 1] + part * (values[after] - values[after - 1])

    def gain(self, name: str, start: float, end: float) -> float:
        return max(0.0, self.at(name, end) - self.at(name, start))

    def peak(self, name: str, start: float = 0, end: float = float("inf")) -> float:
        first, last = bisect_right(self.times, start), bisect_left(self.times, end)
        return max(self.columns.get(name, ())[first : last + 1], default=0.0)


class GrowingTimeline:
    """A timeline that merges points as it grows. That loses detail, but keeps sums and peaks."""

    def __init__(self) -> None:
        self.points: list[dict[str, float]] = []
        self.spacing = 0.0

    def add(self, point: Mapping[str, float]) -> None:
        self._append(dict(point))
        if len(self.points) > MOST_POINTS:
            points, self.points = self.points, []
            self.spacing = (points[-1]["time"] - points[0]["time"]) / (MOST_POINTS / 2) or 1.0
            for each in points:
                self._append(each)

    def _append(self, point: dict[str, float]) -> None:
        points = self.points
        if len(points) > 1 and points[-1]["time"] - points[-2]["time"] < self.spacing:
            for name, value in points.pop().items():
                if name.startswith("peak_"):
                    point[name] = max(value, point.get(name, 0))
        points.append(point)

    def finished(self) -> Timeline:
        names = self.points[-1] if self.points else ()
        return Timeline({name: [point.get(name, 0) for point in self.points] for name in names})
