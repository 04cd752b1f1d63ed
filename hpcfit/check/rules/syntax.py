"""Rules for bash that does not run as it was meant to, or that could not be read."""

import re
import subprocess
from collections.abc import Iterator

from hpcfit.check.bash.outline import ShellCommand
from hpcfit.check.bash.words import Literal
from hpcfit.check.edits import Edits, rewrite
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.reading import Script

# A word that looks like an option or a Hydra override cannot be the start of a command.
_ARGUMENT = re.compile(r"--?[A-Za-z]|\+*[A-Za-z_]\w*(\.\w+)+=|\++\w+=")
_AFTER_BACKSLASH = re.compile(r"(?<!\\)\\[ \t]+(#.*)?$")
_OTHER_INTERPRETER = re.compile(r"#!(?!.*\b(ba)?sh\b)")


def _neighbours(script: Script) -> Iterator[tuple[ShellCommand, ShellCommand]]:
    """Yield the pairs of consecutive commands that are separated only by a line break."""
    tokens, commands = [*script.outline.tokens, ""], script.outline.commands
    for first, between, second, then in zip(*(tokens[skip:] for skip in range(4)), strict=False):
        if first[0] == second[0] == "_" and between == ";" and then != "pattern)":
            before, after = commands[int(first[1:])], commands[int(second[1:])]
            if before.words and after.line > before.last_line:
                yield before, after


def _starts_with_argument(command: ShellCommand) -> bool:
    first = command.words[0][0] if command.words else None
    return (
        isinstance(first, Literal) and not first.quoted and bool(_ARGUMENT.match(first.text.text))
    )


def _continued(comment: str) -> str:
    """Return a line ending that continues the command. A comment is kept, inside backticks."""
    comment = comment.rstrip("\\ \t")
    return f"`{comment}` \\" if comment else "\\"


def _ends_early(script: Script, before: ShellCommand, after: ShellCommand) -> Fault | None:
    """Return the fault for a command `after` that was meant as more arguments of `before`."""
    rows, last = script.rows, before.last_line
    # The backslash continued onto a comment or an empty line, so step back to the backslash.
    if rows[last - 1].strip()[:1] in ("", "#"):
        last -= 1
    row, gap = rows[last - 1], {line: rows[line - 1] for line in range(last + 1, after.line)}
    if any(text.strip()[:1] not in ("", "#") for text in gap.values()):
        return None
    edits: Edits = ()
    for line, text in list(gap.items())[:100]:
        edits += rewrite(script, line, text.removesuffix(text.lstrip()) + _continued(text.lstrip()))
    lost = f"and line {after.line} runs as a command of its own"
    if row.endswith("\\") and gap:
        # Options below an empty line may have been set aside on purpose.
        safe = all(text.strip() and "`" not in text for text in gap.values())
        what = "comment" if gap[last + 1].strip() else "empty line"
        message = f"this {what} ends the command, {lost}"
        return Fault(last + 1, message, f"remove the {what}", edits=edits, safe=safe)
    plain_end = not re.search(r"(?<!\S)#|;\s*$", row)
    edits = edits + rewrite(script, last, f"{row.rstrip()} \\") if plain_end else ()
    fix = "end the line with \\ and nothing after it, or remove the options below"
    return Fault(last, f"the command ends here, {lost}", fix, edits=edits, safe=False)


def _glued(script: Script) -> Faults:
    for command in script.outline.commands:
        for line in range(command.line, command.last_line) if command.stdin is None else ():
            row, below = script.rows[line - 1 : line + 1]
            if re.search(r"[\w}]\\$", row[-2:]) and re.match(r"--\w", below):
                message = "without a space before the \\, this word and the next option are one"
                edits = rewrite(script, line, f"{row[:-1]} \\")
                yield Fault(line, message, "put a space before the \\", edits=edits)


@rule("error", repairs=True)
def broken_continuation(script: Script) -> Faults:
    """A command of several lines ends early: at a comment, an empty line, a space after `\\` or a
    missing `\\`. The training runs without the options below, which fail only after it has ended.

    Bad:
        python train.py \\
            # --small \\
            --epochs 90
    Good:
        python train.py \\
            --epochs 90
    """
    if _OTHER_INTERPRETER.match(script.source):
        return
    yield from _glued(script)
    for before, after in _neighbours(script):
        line, lost = before.last_line, _starts_with_argument(after)
        row, end = script.rows[line - 1], before.words[-1][-1]
        found = _AFTER_BACKSLASH.search(row[-1000:])
        # The backslash escapes the space after it, so that space becomes an argument.
        quoted = isinstance(end, Literal) and end.text.text in (" ", "\t")
        if found and (lost or (after.line == line + 1 and (quoted or found[1]))):
            what = "a comment" if found[1] else "a space"
            yield Fault(
                line,
                f"{what} follows the \\, so the command ends here",
                "remove all that follows the \\",
                edits=rewrite(
                    script, line, row.removesuffix(found[0]) + _continued(found[1] or "")
                ),
                safe=lost and "`" not in (found[1] or ""),
            )
        elif lost and (fault := _ends_early(script, before, after)):
            yield fault


def _refusal_of_bash(script: Script) -> tuple[int, str] | None:
    """Return the line and message of the syntax error that `bash -n` finds, or None.

    Only bash can tell a real mistake from syntax that hpcfit does not follow. -n runs nothing.
    """
    if "parse" not in script.unread or _OTHER_INTERPRETER.match(script.source):
        return None
    try:
        done = subprocess.run(
            ["bash", "--norc", "-O", "extglob", "-n"],
            input=script.source.encode(errors="replace"),
            env={"PATH": "/usr/bin:/bin:/usr/local/bin", "LC_ALL": "C"},
            capture_output=True,
            timeout=10,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r"line (\d+): (?!warning)(.*)", done.stderr.decode(errors="replace"))
    if not done.returncode or not found:
        return None
    line = min(int(found[1]), len(script.source.rstrip("\n").split("\n")))
    # Text below an `exit`, such as notes, does no harm because bash never reaches it.
    return (
        None
        if any(re.match(r"exit\b", row) for row in script.rows[: line - 1])
        else (line, found[2])
    )


@rule("error")
def bash_syntax_error(script: Script) -> Faults:
    """bash cannot parse the script, so the job ends there. Only the directives were checked.

    Bad:
        python train.py --name "first try
    Good:
        python train.py --name "first try"
    """
    if refusal := _refusal_of_bash(script):
        fix = "close the quote, bracket or block that is open; then check again"
        yield Fault(refusal[0], f"bash cannot run this script: {refusal[1][:200]}", fix)


@rule("info")
def commands_not_checked(script: Script) -> Faults:
    """Only the directives were checked: the script is not bash, or is too long to follow. Or a
    condition that is sure to hold ends the script before any training, and the rest was not read.

    Bad:
        #!/usr/bin/env python
        #SBATCH --time=10
        import train
    Good:
        #!/bin/bash
        #SBATCH --time=10
        python train.py
    """
    if script.unread and not _refusal_of_bash(script):
        message = f"only the directives were checked: {script.unread}"
        fix = "to have its commands checked, start them from a short bash script"
        yield Fault(script.directives.first_command, message, fix)
    elif script.skipped and not any(t.says_training for t in script.trainings):
        message = "nothing from here on was checked: as it is written, the script exits above"
        fix = "check a copy in which the condition of that `exit` does not hold"
        yield Fault(script.skipped, message, fix)
