"""The comments that silence findings."""

import re

from hpcfit.check.rules import RULES
from hpcfit.check.sbatch.reading import Script
from hpcfit.core.errors import closest

_IGNORE = re.compile(r"#[ \t]*hpcfit:[ \t]*ignore\[([^\]]{0,1000})\]")


def read_ignores(script: Script) -> tuple[set[tuple[int, str]], list[str]]:
    """Return the silenced (line, code) pairs, and notes about codes that do not exist.

    A comment after a command covers that command. One alone on its line covers the next command.
    """
    ignored: set[tuple[int, str]] = set()
    notes: list[str] = []
    if "hpcfit:" not in script.source:
        return ignored, notes
    codes = [rule.code for rule in RULES]
    spans: dict[int, range] = {}
    for command in script.outline.commands:
        span = range(command.line, command.last_line + 1)
        spans |= dict.fromkeys(span, span) if len(span) > 1 else {}
    pending: set[str] = set()
    for line, row in enumerate(script.rows, 1):
        for listed in _IGNORE.findall(row):
            for code in listed.replace(",", " ").split():
                if code in codes:
                    pending.add(code)
                elif len(notes) < 10:
                    meant = closest(code, codes)
                    hint = f"; did you mean {meant}?" if meant else ""
                    notes.append(f"line {line} ignores {code!r}, which is not a rule{hint}")
        if pending:
            ignored |= {(each, code) for each in spans.get(line, [line])[:1000] for code in pending}
            if row.startswith("#SBATCH") or not row.lstrip().startswith("#"):
                pending = set()
    return ignored, notes
