"""Evaluate `test`, `[` and `[[` to True or False, or to None if the result cannot be known."""

import operator

from hpcfit.check.bash.expand import is_empty, matches
from hpcfit.check.bash.text import MARKER, to_number

Status = bool | None

_COMPARISONS = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def negate(status: Status) -> Status:
    return None if status is None else not status


def decide(words: list[str], patterns: bool) -> Status:
    if len(words) > 50 or "(" in words:
        return None
    for signs, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        for index, word in enumerate(words):
            if index and word in signs:
                sides = {decide(words[:index], patterns), decide(words[index + 1 :], patterns)}
                return decisive if decisive in sides else None if None in sides else not decisive
    match words:
        case ["!", *rest] if rest:
            return negate(decide(rest, patterns))
        case ["-z", text]:
            return is_empty(text)
        case ["-n", text] | [text]:
            return negate(is_empty(text))
        case [left, "=" | "==" | "!=" as sign, right] if not MARKER.search(left + right):
            equal = matches(left, right) if patterns else left == right
            return negate(equal) if sign == "!=" else equal
        case [left, sign, right] if sign in _COMPARISONS:
            numbers = to_number(left), to_number(right)
            return None if None in numbers else bool(_COMPARISONS[sign](*numbers))
    return None
