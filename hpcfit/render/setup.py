"""The user's `setup` lines, in which the script's ERR trap has to see every failure."""

import re
from collections.abc import Iterable

STATUS_CHECK = "(exit $?) # "
# This matches a line and its continuations: open quotes, a backslash or a trailing operator.
_COMMAND = re.compile(
    r"""(?:(?:&&|\|)[ \t]*\n|'[^']*'|"(?:[^"\\]|\\.)*"|\\.|(?<!\S)#[^\n]*|[^\n])+""", re.DOTALL
)
# `[ -f .env ] && source .env` is a condition, not a failure.
_NO_FAILURE = re.compile(
    r"^\s*(#|(\[\[?|test|if|elif|while|until)\s|\(\()|(;;|[({]|\b(then|do|in))\s*\Z"
)


def checked_lines(setup: Iterable[str]) -> list[str]:
    """Return the `setup` lines, with a status check after each `a && b`.

    bash's ERR trap ignores a failure of `a`, so the added line repeats the exit status.
    """
    lines = []
    for item in setup:
        # A here-document's lines are data, so such an item is checked only as a whole.
        for command in [item.rstrip("\n")] if "<<" in item else _COMMAND.findall(item):
            lines.append(command)
            goes_on = command.rstrip().endswith(("&&", "|", "\\"))
            if "&&" in command and not goes_on and not _NO_FAILURE.search(command):
                lines.append(STATUS_CHECK + command.splitlines()[0].strip()[:100])
    return lines
