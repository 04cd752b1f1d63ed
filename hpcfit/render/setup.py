"""The user's `setup` lines, so that any one that fails is noticed."""

import re
import shlex
from collections.abc import Iterable

_GOES_ON = re.compile(r"(&&|\||\\|;;|[({]|\b(then|do|in))\s*$")
# `[ -f .env ] && source .env` is a condition, not a failure.
_CONDITION = re.compile(r"\s*(#|(\[\[?|test|if|elif|while|until)\s|\(\()")


def checked_lines(setup: Iterable[str]) -> list[str]:
    """bash does not count the failure of `a` in `a && b`, so a line after it repeats the status."""
    lines: list[str] = []
    for item in setup:
        command = ""
        # A here-document's lines are data, so such an item is checked only as a whole.
        for line in [item.rstrip("\n")] if "<<" in item else item.splitlines():
            lines.append(line)
            command += f"{line}\n"
            if _is_complete(command):
                if "&&" in command and not _CONDITION.match(command):
                    lines.append(f"(exit $?) # of: {command.splitlines()[0].strip()}")
                command = ""
    return lines


def _is_complete(command: str) -> bool:
    try:
        shlex.split(command, comments=True)
    except ValueError:  # A quote is open.
        return False
    return not _GOES_ON.search(command)
