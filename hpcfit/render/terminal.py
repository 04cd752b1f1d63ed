"""The labelled rows of the plan and the report."""

import shutil
import textwrap

from click import style

LABEL_WIDTH = 10


def label(text: str, colour: str | None = None) -> str:
    return style(text.ljust(LABEL_WIDTH), bold=True, fg=colour)


def row(name: str, text: str, colour: str | None = None, indent: int = LABEL_WIDTH) -> str:
    width = min(100, max(60, shutil.get_terminal_size((100, 24)).columns)) - indent
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    return label(name.ljust(indent), colour) + ("\n" + " " * indent).join(lines)
