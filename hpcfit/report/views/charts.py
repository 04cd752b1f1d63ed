"""Timelines as the steps of an SVG path, on a canvas of 100 by 100."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from hpcfit.core.units import format_size, format_time
from hpcfit.records.measurements import RANK, NodeRecord
from hpcfit.records.timeline import Timeline
from hpcfit.report.ranks import training_index
from hpcfit.report.verdict import Diagnosis

# Each span has a start time, an end time and a value.
Spans = list[tuple[float, float, float]]


class Series(NamedTuple):
    title: str
    lines: dict[str, Spans]
    label: Callable[[float], str]
    top: float = 0
    """The least value for the top of the chart."""


class Chart(NamedTuple):
    title: str
    top: str
    length: str
    paths: dict[str, str]


def _rate(timeline: Timeline, name: str, per: str = "time") -> Spans:
    points = zip(*(timeline.columns.get(each, ()) for each in ("time", name, per)), strict=False)
    return [
        (start, end, max(0.0, after - before) / (last - first))
        for (start, before, first), (end, after, last) in pairwise(points)
        if last > first
    ]


def _level(timeline: Timeline, name: str) -> Spans:
    values = timeline.columns.get(name, ())[1:]
    return [(*span, value) for span, value in zip(pairwise(timeline.times), values, strict=False)]


def _rank_series(diagnosis: Diagnosis) -> Iterator[Series]:
    record = RANK.read(diagnosis.rank.file) if diagnosis.rank else None
    if record and (index := training_index(record)) is not None:
        loader = record.loaders[index]
        wait = _rate(loader.timeline, "wait_seconds", "seconds")
        if diagnosis.waits:
            yield Series("Data wait", {"share of a step": wait}, "{:.0%}".format, 1)
        yield Series("Step time", {"mean": _rate(loader.timeline, "seconds", "steps")}, format_time)
        yield Series("Workers", {"adapted": _level(loader.timeline, "peak_workers")}, "{:g}".format)


def _node_series(record: NodeRecord, device: str | None) -> Iterator[Series]:
    timeline = record.timeline
    columns = {"job": "cpu", "queued": "delay", "others": "others_cpu"}
    cpu = {label: _rate(timeline, f"{name}_seconds") for label, name in columns.items()}
    offered = max((value for *_, value in _rate(timeline, "offered_cpu_seconds")), default=1)
    yield Series("CPUs", cpu, "{:g}".format, round(offered))
    memory = {"job": "peak_memory_bytes", "/dev/shm": "peak_dev_shm_bytes"}
    yield Series(
        "Memory", {key: _level(timeline, name) for key, name in memory.items()}, format_size
    )
    for index, gpu in enumerate(record.gpus):
        if gpu.device == device:
            load = _rate(timeline, f"gpu{index}_busy_seconds", f"gpu{index}_sampled_seconds")
            used = _level(timeline, f"peak_gpu{index}_bytes") if gpu.memory_bytes else []
            share = [(start, end, size / gpu.memory_bytes) for start, end, size in used]
            yield Series(f"GPU {device}", {"load": load, "memory": share}, "{:.0%}".format, 1)
    reads = {"a second": _rate(timeline, "read_bytes")}
    yield Series("Reads", reads, format_size)


def _round_up(value: float) -> float:
    """Round up to two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return round(math.ceil(value / unit) * unit, 12)


def charts(diagnosis: Diagnosis) -> list[Chart]:
    """The charts of the judged rank and of its node, on one time axis."""
    series = list(_rank_series(diagnosis))
    if diagnosis.node:
        series += _node_series(
            diagnosis.node.record, diagnosis.gpu.device if diagnosis.gpu else None
        )
    spans = [span for each in series for line in each.lines.values() for span in line]
    start = min((span[0] for span in spans), default=0)
    length = max((span[1] for span in spans), default=0) - start
    drawn = []
    for title, lines, label, least in series if length else ():
        highest = max((value for line in lines.values() for *_, value in line), default=0)
        top = least if least and highest < 1.05 * least else _round_up(max(1.1 * highest, 1e-6))
        paths = {
            name: "M"
            + "L".join(
                f"{100 * (begin - start) / length:.2f} {100 - 100 * min(1, value / top):.1f}"
                f"H{100 * (end - start) / length:.2f}"
                for begin, end, value in line
            )
            for name, line in lines.items()
            if line
        }
        if paths:
            drawn.append(Chart(title, label(top), format_time(length), paths))
    return drawn
