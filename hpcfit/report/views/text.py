"""The report in a terminal."""

from click import style

from hpcfit.core.notes import Note
from hpcfit.core.tables import aligned
from hpcfit.core.units import format_time
from hpcfit.core.words import printable
from hpcfit.render.terminal import row
from hpcfit.report.errors.cause import Cause
from hpcfit.report.runs import as_cells
from hpcfit.report.summary import Report
from hpcfit.report.timing.budget import PARTS, Budget

_LABEL = 11
_MOST_RUNS = 40
_BAR_WIDTH = 46
_MARKS = {
    "start": ("s", "cyan"),
    "compute": ("#", "green"),
    "data_wait": ("w", "yellow"),
    "validation": ("v", "blue"),
    "checkpoint": ("c", "magenta"),
    "hung": ("!", "red"),
    "end": ("e", "cyan"),
    "other": (".", None),
}


def _row(label: str, text: str, colour: str | None = None) -> str:
    return row(label, printable(text), colour, _LABEL)


def _note(note: Note) -> str:
    if note.level == "warning":
        return _row("Warning", note.message, "yellow")
    return _row("Note", note.message)


def _runs(report: Report) -> list[str]:
    if len(runs := report.runs) < 2:
        return []
    lines = aligned(as_cells(runs, _MOST_RUNS))
    if len(runs) > _MOST_RUNS:
        lines.append(f"… and {len(runs) - _MOST_RUNS:,} more; --json has them all")
    return lines


def _bar(budget: Budget) -> str:
    """Draw each part with its own character, so that the bar can be read without colours."""
    bar, drawn, passed = "", 0, 0.0
    for part, (mark, colour) in _MARKS.items():
        passed += budget.share(part)
        width = round(_BAR_WIDTH * passed) - drawn
        bar, drawn = bar + style(mark * width, fg=colour), drawn + width
    return f"[{bar}]"


def _time(report: Report) -> list[str]:
    budget = report.budget
    if not budget.elapsed:
        return []
    lines = [_row("Time", report.time_summary)]
    if report.verdict:
        lines.append(" " * _LABEL + _bar(budget))
        lines += (
            f"{'':{_LABEL}} {style(mark, fg=colour)} {PARTS[part]:<12}"
            f"{budget.share(part):>4.0%}  {format_time(budget.parts[part])}"
            for part, (mark, colour) in _MARKS.items()
            if budget.parts[part]
        )
    return lines


def _failure(cause: Cause) -> list[str]:
    lines = [_row("Failed", cause.text, "red")]
    lines += [_row("", cause.detail)] if cause.detail else []
    return lines + ([_row("Fix", cause.fix)] if cause.fix else [])


def _repeats(note: Note, cause: Cause) -> bool:
    same_error = note.code == "gpu-out-of-memory" and "out of memory" in cause.error
    return same_error or note.message == cause.fix


def as_text(report: Report) -> str:
    verdict, cause = report.verdict, report.cause
    colour = {"fed": "green", "too-short": None, "unmeasured": None}.get(verdict or "", "red")
    judged = (
        _row("Verdict", f"{verdict}. {report.headline}", colour) if verdict else report.headline
    )
    settings = [" " * _LABEL + line for line in report.job_yaml.splitlines()]
    blocks = [
        [style(printable(report.title), bold=True)],
        _failure(cause) if cause else [],
        _time(report),
        [judged] if verdict or not cause else [],
        [_row(label, text) for label, text in report.evidence],
        _runs(report),
        [_row("Advice", advice.message) for advice in report.advice],
        [style(f"In {report.job_file}", bold=True), *settings] if settings else [],
        [_note(note) for note in report.notes if not (cause and _repeats(note, cause))],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)
