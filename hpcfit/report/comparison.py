"""What changed between two jobs, and what that gained."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from click import style

from hpcfit.core.files import read_text
from hpcfit.core.units import format_time
from hpcfit.core.words import printable
from hpcfit.render.terminal import row
from hpcfit.report import summary
from hpcfit.report.slurm_state import state_in_words
from hpcfit.report.summary import JSON_VERSION, Report
from hpcfit.report.timing.budget import PARTS

_PLANNED = (
    "node nodes gpus_per_node processes_per_node cores_per_process workers threads_per_worker"
)
# Two runs of the same job differ by about this much.
_NOISE = 1.05
_LABEL = 11


def _flat(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flat(f"{key}.{name}" if key else name, item)
    else:
        yield key, " ".join(map(str, value)) if isinstance(value, list | tuple) else value


def _settings(report: Report) -> dict[str, Any]:
    """Return the job's keys as the user gave them, and what the plan made of them."""
    found: dict[str, Any] = {}
    with suppress(ValueError, RecursionError):
        found |= _flat("", json.loads(read_text(report.job.folder.job)))
    if plan := report.job.plan:
        found |= {key: getattr(plan, key) for key in _PLANNED.split()}
        found |= _flat("", {"command": plan.command, "boost": plan.boost, "hpcfit": plan.hpcfit})
    return {key: value for key, value in found.items() if value not in (None, "")}


def _changes(first: Report, second: Report) -> list[dict[str, Any]]:
    before, after = _settings(first), _settings(second)
    # What only one of the jobs has recorded is not known to have changed.
    for found, report in ((before, first), (after, second)):
        if (stats := report.chosen.stats) and first.chosen.stats and second.chosen.stats:
            found |= {"the loader's workers": stats.workers, "the batch size": stats.batch_size}
    if first.code and second.code and first.code.first.content != second.code.first.content:
        before["the code"], after["the code"] = first.code.evidence()[1], second.code.evidence()[1]
    return [
        {"key": key, "before": before.get(key), "after": after.get(key)}
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _speedup(first: Report, second: Report) -> tuple[float, str] | None:
    """Return how much faster the second job trains, and by which measure."""
    before, after = first.chosen.stats, second.chosen.stats
    if not (before and after and before.enough and after.enough):
        return None
    if first.samples_per_second and second.samples_per_second:
        return second.samples_per_second / first.samples_per_second, "samples"
    return after.steps_per_second / before.steps_per_second, "steps"


def _gain(first: Report, second: Report) -> str:
    if not (found := _speedup(first, second)):
        return "One of the jobs has too few steps to compare their speed."
    ratio, unit = found
    if 1 / _NOISE < ratio < _NOISE:
        text = "The second job trains at about the same speed."
    else:
        text = f"The second job trains on {ratio:.2f} times as many {unit} a second."
    before, after = (each.budget.gpu_hours / (each.budget.elapsed or 1) for each in (first, second))
    if before and after and abs(after / before - 1) > 0.01:
        text += f" For each GPU, that is {ratio * before / after:.2f} times as many."
    saved = {part: first.budget.parts[part] - second.budget.parts[part] for part in PARTS}
    part = max(saved, key=lambda part: abs(saved[part]))
    if abs(saved[part]) >= 1:
        text += f" The largest change is {format_time(abs(saved[part]))} "
        text += f"{'less' if saved[part] > 0 else 'more'} under “{PARTS[part]}”."
    return text


def _column(report: Report) -> dict[str, str]:
    budget, stats, rate = report.budget, report.chosen.stats, report.samples_per_second
    return {
        "": report.id,
        "State": state_in_words(report.job.state),
        "Verdict": report.verdict or "-",
        "Steps": f"{stats.steps:,}" if stats else "-",
        "Step": format_time(stats.step_seconds) if stats else "-",
        "Samples/s": summary.rounded(rate) if rate else "-",
        "GPU-hours": summary.rounded(budget.gpu_hours),
        "Elapsed": format_time(budget.elapsed),
        **{
            f"  {name}": f"{format_time(seconds)} ({budget.share(part):.0%})" if seconds else "-"
            for part, name in PARTS.items()
            for seconds in [budget.parts[part]]
        },
    }


def as_text(first: Report, second: Report) -> str:
    before, after = _column(first), _column(second)
    width = max(map(len, before.values())) + 3
    table = [
        style(name.ljust(15), bold=True) + printable(before[name].ljust(width) + after[name])
        for name in before
        if (before[name], after[name]) != ("-", "-")
    ]
    changes = [
        "{key}: {before} → {after}".format_map(
            {k: "unset" if v is None else v for k, v in each.items()}
        )
        for each in _changes(first, second)
    ]
    changed = [row("Changed", printable(each), None, _LABEL) for each in changes or ["no setting"]]
    gain = row("Result", _gain(first, second), None, _LABEL)
    return "\n\n".join([gain, "\n".join(changed), "\n".join(table)])


def as_json(first: Report, second: Report) -> dict[str, Any]:
    speedup = _speedup(first, second)
    return {
        "format_version": JSON_VERSION,
        "changed": _changes(first, second),
        "speedup": round(speedup[0], 4) if speedup else None,
        "gpu_hours_saved": round(first.budget.gpu_hours - second.budget.gpu_hours, 6),
        "jobs": [summary.as_json(first), summary.as_json(second)],
    }
