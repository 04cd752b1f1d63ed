"""Changes to single lines of a script."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hpcfit.check.sbatch.reading import Script


class Edit(NamedTuple):
    line: int
    old: str
    new: str | None  # one line or several; None removes it


Edits = tuple[Edit, ...]


def rewrite(script: Script, line: int, new: str | None) -> Edits:
    old = script.rows[line - 1]
    return (Edit(line, old, new),) if new != old else ()


def substitute(script: Script, line: int, pattern: str, new: str) -> Edits:
    """Nothing unless the pattern fits exactly one place of the line."""
    if not 0 < line <= len(script.rows):
        return ()
    row, places = re.subn(pattern, lambda _: new, script.rows[line - 1])
    return rewrite(script, line, row) if places == 1 else ()


def relying_on(script: Script, line: int) -> Edits:
    """No change, but its group is left out unless the file has this line just as it was read."""
    return (Edit(line, script.rows[line - 1], script.rows[line - 1]),)


def keeps_lines(edits: Iterable[Edit]) -> bool:
    return all(edit.new is not None and "\n" not in edit.new for edit in edits)


def apply(source: str, changes: Iterable[Edits]) -> str:
    """Make each group of edits whole, or not at all if one of its lines has changed."""
    rows: list[str | None] = list(source.split("\n"))
    for edits in changes:
        if all(rows[edit.line - 1] == edit.old for edit in edits):
            for line, old, new in edits:
                crlf = new and old.endswith("\r") and new.endswith("\r")
                rows[line - 1] = re.sub(r"\r?\n", "\r\n", new) if new and crlf else new
    return "\n".join(row for row in rows if row is not None)
