"""Run the rules on a script."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hpcfit.check.bash.options import Options
from hpcfit.check.bash.text import MARKER, Text
from hpcfit.check.edits import Edits, apply, keeps_lines
from hpcfit.check.ignores import read_ignores
from hpcfit.check.rules import RULES
from hpcfit.check.rules.rule import Fault, Level, Rule
from hpcfit.check.sbatch.reading import Cluster, Script, read_script

_MAX_REPAIRS = 20
_MAX_SUBMITTED = 20


class Finding(NamedTuple):
    line: int
    code: str
    level: Level
    message: str
    fix: str
    edits: Edits = ()  # These are the edits that --fix makes.

    @property
    def fails(self) -> bool:
        return self.level != "info"


class Result(NamedTuple):
    findings: list[Finding]
    notes: list[str]


def _faults(rule: Rule, script: Script, ignored: set[tuple[int, str]]) -> list[Fault]:
    faults = (fault._replace(line=max(1, fault.line)) for fault in rule.check(script))
    return [fault for fault in faults if (fault.line, rule.code) not in ignored]


def _repairs(script: Script, ignored: set[tuple[int, str]]) -> Iterator[tuple[Rule, list[Fault]]]:
    for rule in RULES:
        faults = _faults(rule, script, ignored) if rule.repairs else []
        if faults := [fault for fault in faults if fault.edits and keeps_lines(fault.edits)]:
            yield rule, faults


def _check(source: str, cluster: Cluster, command_line: Options) -> tuple[Result, Script]:
    found: dict[tuple[int, str], Finding] = {}
    guessed: set[int] = set()  # These lines were repaired by a guess at what was meant.

    def record(rule: Rule, faults: list[Fault]) -> None:
        for fault in faults:
            safe = fault.safe and guessed.isdisjoint(edit.line for edit in fault.edits)
            message, fix = (MARKER.sub("…", text) for text in (fault.message, fault.fix))
            key = fault.line, rule.code
            finding = Finding(*key, fault.level or rule.level, message, fix, fault.edits * safe)
            if key not in found or (finding.fails and not found[key].fails):
                found[key] = finding

    # A typo is reported and then repaired in memory, so that it neither causes other findings nor
    # hides them.
    for _ in range(_MAX_REPAIRS):
        script = read_script(source, cluster, command_line)
        ignored, notes = read_ignores(script)
        if not (repair := next(_repairs(script, ignored), None)):
            break
        rule, faults = repair
        record(rule, faults)
        guessed.update(edit.line for fault in faults if not fault.safe for edit in fault.edits)
        source = apply(source, (fault.edits for fault in faults))
    for rule in RULES:
        record(rule, _faults(rule, script, ignored))
    return Result(list(found.values()), notes), script


def _submitted(text: Text, cluster: Cluster, options: Options) -> Iterator[Finding]:
    """Check a script that the outer script writes. Report findings at the outer script's lines."""
    # Take each row's line from its last character, since its start may come from a variable.
    lines = [text.cut(max(0, row.end() - 1)).line for row in re.finditer(r".*\n?", text.text)]
    source = re.sub(r"(?m)^\t+", "", text.text)  # Strip leading tabs, as `<<-` does.

    def outer(line: int) -> int:
        return lines[min(line, len(lines)) - 1] or 1

    def renumbered(words: str) -> str:
        return re.sub(r"(?<=\bline )[0-9]{1,7}\b", lambda found: str(outer(int(found[0]))), words)

    for line, code, level, message, fix, _ in _check(source, cluster, options)[0].findings:
        yield Finding(outer(line), code, level, renumbered(message), renumbered(fix))


def check_source(source: str, cluster: Cluster) -> Result:
    """Check a script, and return at most one finding per line and rule, in file order."""
    (findings, notes), script = _check(source, cluster, Options())
    ignored = read_ignores(script)[0] if script.submitted else set()
    for text, options in list(script.submitted.items())[:_MAX_SUBMITTED]:
        findings += _submitted(text, cluster, options)
    unique = {(finding.line, finding.code): finding for finding in reversed(findings)}
    return Result([unique[key] for key in sorted(unique) if key not in ignored], notes)
