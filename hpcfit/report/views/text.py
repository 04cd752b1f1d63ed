"""The report in a terminal."""

from click import style

from hpcfit.core.notes import Note
from hpcfit.core.units import format_time
from hpcfit.render.terminal import row
from hpcfit.report.summary import Report, printable

_LABEL = 11
_MOST_RUNS = 16


def _row(label: str, text: str, colour: str | None = None) -> str:
    return row(label, printable(text), colour, _LABEL)


def _note(note: Note) -> str:
    if note.level == "warning":
        return _row("Warning", note.message, "yellow")
    return _row("Note", note.message)


def _runs(report: Report) -> list[str]:
    runs = report.runs
    if len(runs) < 2:
        return []
    rows = [("run", "state", "verdict", "steps", "step", "data wait")]
    for run in runs[:_MOST_RUNS]:
        step, wait = run["step_seconds"], run["data_wait_share"]
        figures = (format_time(step) if step else "-", "-" if wait is None else f"{wait:.0%}")
        rows.append((run["index"], run["state"], run["verdict"], f"{run['steps']:,}", *figures))
    lines = ["{:>4}  {:<13}{:<15}{:>8}{:>10}{:>11}".format(*each) for each in rows]
    if len(runs) > _MOST_RUNS:
        lines.append(f"… and {len(runs) - _MOST_RUNS:,} more; --json has them all")
    return [" " * (_LABEL - 1) + line for line in lines]


def as_text(report: Report) -> str:
    verdict, cause = report.chosen.verdict, report.cause
    colour = {"fed": "green", "too-short": None, "unmeasured": None}.get(verdict, "red")
    settings = [" " * _LABEL + line for line in report.job_yaml.splitlines()]
    blocks = [
        [style(printable(report.title), bold=True)],
        [_row("Failed", cause.text, "red"), _row("Fix", cause.fix)] if cause else [],
        [_row("Verdict", f"{verdict}. {report.headline}", colour)],
        [_row(label, text) for label, text in report.evidence],
        _runs(report),
        [_row("Advice", advice.message) for advice in report.advice],
        [style(f"In {report.job_file}", bold=True), *settings] if settings else [],
        [_note(note) for note in report.notes if not (cause and cause.fix == note.message)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)
