"""Changes to single lines of a script."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hpcfit.check.sbatch.reading import Script


class Edit(NamedTuple):
    line: int
    old: str
    new: str | None  # The replacement may be several lines. None removes the line.


Edits = tuple[Edit, ...]


def rewrite(script: Script, line: int, new: str | None) -> Edits:
    old = script.rows[line - 1]
    return (Edit(line, old, new),) if new != old else ()


def substitute(script: Script, line: int, pattern: str, new: str) -> Edits:
    """Return an edit that replaces `pattern` in a line, or none unless it matches exactly once."""
    if not 0 < line <= len(script.rows):
        return ()
    row, places = re.subn(pattern, lambda _: new, script.rows[line - 1])
    return rewrite(script, line, row) if places == 1 else ()


def relying_on(script: Script, line: int) -> Edits:
    """Return a no-op edit, which makes `apply` skip its group if this line has changed."""
    return (Edit(line, script.rows[line - 1], script.rows[line - 1]),)


def keeps_lines(edits: Iterable[Edit]) -> bool:
    return all(edit.new is not None and "\n" not in edit.new for edit in edits)


def apply(source: str, changes: Iterable[Edits]) -> str:
    """Apply each group of edits in full, or skip the group if one of its lines has changed."""
    rows: list[str | None] = list(source.split("\n"))
    for edits in changes:
        if all(rows[edit.line - 1] == edit.old for edit in edits):
            for line, old, new in edits:
                crlf = new and old.endswith("\r") and new.endswith("\r")
                rows[line - 1] = re.sub(r"\r?\n", "\r\n", new) if new and crlf else new
    return "\n".join(row for row in rows if row is not None)
