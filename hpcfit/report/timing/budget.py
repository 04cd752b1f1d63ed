"""Dividing a job's elapsed time into parts that add up to it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hpcfit.report.folder import AttemptKey, JobRecords
from hpcfit.report.ranks import RankTime
from hpcfit.report.timing.hangs import Hang

PARTS = {
    "start": "start",
    "compute": "compute",
    "data_wait": "data wait",
    "validation": "validation",
    "checkpoint": "checkpoints",
    "hung": "hung",
    "end": "end",
    "other": "other",
}
"""Each part's key, and its name for people."""
_RECORDED = ("compute", "data_wait", "validation", "checkpoint")
Parts = dict[str, float]
Period = tuple[float, float]


class Budget(NamedTuple):
    elapsed: float
    gpu_hours: float
    parts: Parts
    start: Parts
    """The start's own parts: `staging`, `imports` and `setup`."""
    is_measured: bool
    """Whether ranks have recorded their validation and checkpoints. Old records lack those."""

    def share(self, part: str) -> float:
        return self.parts[part] / self.elapsed if self.elapsed else 0

    @property
    def lost_share(self) -> float | None:
        """The share of the time that went to neither training nor validation, if that is known."""
        known = self.parts["compute"] or self.parts["hung"]
        return max(0, 1 - self.share("compute") - self.share("validation")) if known else None


def _overlap(first: Period, second: Period) -> Period:
    start = max(first[0], second[0])
    return start, max(start, min(first[1], second[1]))


def _awake(period: Period, hung: Sequence[Period]) -> float:
    lengths = (end - start for start, end in (_overlap(period, each) for each in hung))
    return max(0, period[1] - period[0] - sum(lengths))


def _booked(processes: Iterable[RankTime], window: Period, hung: Sequence[Period]) -> Parts:
    """Return what one rank's processes recorded in the window, apart from the hangs."""
    booked = dict.fromkeys(_RECORDED, 0.0)
    for timeline in (each.timeline for each in processes):
        for part in _RECORDED:
            in_hangs = sum(timeline.gain(part, *_overlap(window, each)) for each in hung)
            booked[part] += max(0, timeline.gain(part, *window) - in_hangs)
    return booked


def divide(
    window: Period, ranks: Sequence[RankTime], hung: Sequence[Period], *, running: bool
) -> Parts:
    """Divide a window of one training's time.

    The ranks move together, so what holds up one holds up all. The others then seem to compute,
    while they only wait for it in their next collective.
    """
    parts = dict.fromkeys(PARTS, 0.0)
    began = min((each.began for each in ranks), default=window[1])
    until = max((each.until for each in ranks), default=window[1])
    parts["hung"] = window[1] - window[0] - _awake(window, hung)
    parts["start"] = _awake(_overlap(window, (0, began)), hung)
    parts["other" if running else "end"] = _awake(_overlap(window, (until, window[1])), hung)
    by_rank = defaultdict(list)
    for each in ranks:
        by_rank[each.rank].append(each)
    booked = [_booked(each, window, hung) for each in by_rank.values()]
    middle = _awake(_overlap(window, (began, until)), hung)
    # Trainings that a script of the user's own runs side by side book more than the elapsed time.
    booked = [
        {k: v * min(1, middle / (sum(each.values()) or 1)) for k, v in each.items()}
        for each in booked
    ]
    for part in ("checkpoint", "validation", "data_wait", "compute"):
        parts[part] = min(middle, max((each[part] for each in booked), default=0))
        middle -= parts[part]
    parts["other"] += middle
    return parts


def hung_periods(hangs: Iterable[Hang], key: AttemptKey, run: int | None) -> list[Period]:
    return [(each.since, each.until) for each in hangs if each.is_certain and each.is_in(key, run)]


def _packed(
    job: JobRecords, key: AttemptKey, ranks: list[RankTime], hangs: list[Hang], running: bool
) -> Parts:
    """Return the mean over the node's slots. A slot that has no run left counts as `end`."""
    window, by_run = job.attempts[key], defaultdict(list)
    hosts = {place.host for place in job.nodes if (place.attempt, place.element) == key}
    for each in ranks:
        by_run[each.run].append(each)
    periods = {
        run: (min(each.python_started for each in own), max(each.saved for each in own))
        for run, own in by_run.items()
    }
    for run, status in job.runs.items():
        if status.host in hosts and window[0] <= status.started <= window[1]:
            ended = window[1] if status.state == "running" else status.started + status.seconds
            began = periods[run][0] if run in periods else status.started
            periods[run] = min(status.started, began), ended
    slots, parts = job.plan.processes_per_node if job.plan else 1, dict.fromkeys(PARTS, 0.0)
    for index, period in periods.items():
        hung = hung_periods(hangs, key, index)
        goes_on = running and period[1] >= window[1]
        own = divide(_overlap(window, period), by_run[index], hung, running=goes_on)
        if not by_run[index] and not goes_on:
            own["other"], own["start"] = own["start"], 0
        parts = {part: parts[part] + own[part] / slots for part in PARTS}
    first_run = min((start for start, _ in periods.values()), default=window[1])
    parts["start"] += max(0, first_run - window[0])
    parts["end"] += max(0, window[1] - window[0] - sum(parts.values()))
    return parts


def ranks_by_attempt(job: JobRecords) -> dict[AttemptKey, list[RankTime]]:
    found = defaultdict(list)
    for each in job.rank_times:
        found[each.location.attempt, each.location.element].append(each)
    return found


def _start_parts(ranks: list[RankTime], start: float, slots: int | None) -> Parts:
    """The time of packed runs is the mean over the node's `slots`, so their imports are too."""
    staging = min(start, max((each.staging for each in ranks), default=0))
    imports = [each.imports for each in ranks] or [0]
    return {
        "staging": staging,
        "imports": min(start - staging, sum(imports) / slots if slots else max(imports)),
    }


def time_budget(job: JobRecords, hangs: list[Hang]) -> Budget:
    """Return the budget of all attempts together. An array's elements run side by side."""
    plan, ranks = job.plan, ranks_by_attempt(job)
    slots = plan.processes_per_node if plan and plan.runs else None
    sums: Parts = defaultdict(float)
    by_element: dict[int | None, float] = defaultdict(float)
    for key, window in job.attempts.items():
        running = job.is_running(key)
        if slots:
            parts = _packed(job, key, ranks[key], hangs, running)
        else:
            parts = divide(window, ranks[key], hung_periods(hangs, key, None), running=running)
            if not ranks[key] and job.state in ("COMPLETED", "ENDED"):
                parts["other"], parts["start"] = parts["start"], 0  # It was no training.
        parts |= _start_parts(ranks[key], parts["start"], slots)
        for part, seconds in parts.items():
            sums[part] += seconds
        by_element[key[1]] += window[1] - window[0]
    elapsed = round(max(by_element.values(), default=0), 1)
    scale = elapsed / (sum(sums[part] for part in PARTS) or 1)
    parts = {part: round(sums[part] * scale, 1) for part in PARTS}
    largest = max(parts, key=parts.__getitem__)
    parts[largest] = round(parts[largest] + elapsed - sum(parts.values()), 1)
    start = {part: round(sums[part] * scale, 1) for part in ("staging", "imports")}
    start["setup"] = round(max(0, parts["start"] - sum(start.values())), 1)
    gpus = (plan.held_gpus or plan.gpus_per_node) * (1 if slots else plan.nodes) if plan else 0
    hours = sum(by_element.values()) * gpus / 3600
    return Budget(elapsed, hours, parts, start, any(each.is_measured for each in job.rank_times))
