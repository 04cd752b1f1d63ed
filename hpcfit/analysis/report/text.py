"""The report in a terminal."""

import shutil
import textwrap

from click import style

from hpcfit.analysis.report.summary import Report, printable
from hpcfit.core.notes import Note

_LABEL = 11


def _row(label: str, text: str, colour: str | None = None) -> str:
    width = min(100, max(60, shutil.get_terminal_size((100, 24)).columns)) - _LABEL
    lines = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
    return style(label.ljust(_LABEL), bold=True, fg=colour) + ("\n" + " " * _LABEL).join(lines)


def _note(note: Note) -> str:
    if note.level == "warning":
        return _row("Warning", note.message, "yellow")
    return _row("Note", note.message)


def as_text(report: Report) -> str:
    verdict = report.chosen.verdict
    colour = {"fed": "green", "too-short": None}.get(verdict, "red")
    settings = [" " * _LABEL + line for line in report.job_yaml.splitlines()]
    blocks = [
        [style(printable(report.title), bold=True)],
        [_row("Verdict", f"{verdict}. {report.headline}", colour)],
        [_row(label, text) for label, text in report.evidence],
        [_row("Advice", advice.message) for advice in report.advice],
        [style("In job.yaml", bold=True), *settings] if settings else [],
        [_note(note) for note in report.notes],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)
