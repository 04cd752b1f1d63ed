"""Shell arithmetic over values that may be unknown."""

import operator
import re
from collections.abc import Callable

from hpcfit.check.bash.text import BATCH_RANK, SOMETHING, TASK_RANK, UNKNOWN, UNSET

# An unknown number is represented by a marker string, which says why it is unknown.
Number = int | str

_TOKEN = re.compile(r"\w+#?\w*|[\ue000-\ue1ff]+|\*\*|<<|>>|&&|\|\||\+\+|--|[-+*/%<>=!]=|\S")


def _divide(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda left, right: left << right % 64, ">>": lambda left, right: left >> right % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda left, right: left - _divide(left, right) * right},
    {"**": lambda left, right: pow(left, abs(right), 2**64)},
]
_BINARY = {sign: (level, apply) for level, row in enumerate(_LEVELS) for sign, apply in row.items()}


def _why_unknown(text: str) -> str:
    if TASK_RANK in text:
        return TASK_RANK
    if unset := UNSET.search(text):
        return unset[0]
    return SOMETHING if text.strip(BATCH_RANK) or not text else BATCH_RANK


def _combine(sign: str, left: Number, right: Number) -> Number:
    if isinstance(left, str) or isinstance(right, str):
        return _why_unknown("".join(side for side in (left, right) if isinstance(side, str)))
    if sign in "/%" and not right:
        return SOMETHING
    return (int(_BINARY[sign][1](left, right)) + 2**63) % 2**64 - 2**63


def _literal(text: str) -> Number:
    if match := re.fullmatch(r"(-?[1-9][0-9]{0,18}|0)|10#([0-9]{1,18})", text.strip()):
        return int(match[1] or match[2])
    return _why_unknown(text) if text else 0


class _Expression:
    def __init__(
        self, text: str, get: Callable[[str], str], put: Callable[[str, str], None]
    ) -> None:
        self.tokens = _TOKEN.findall(text.replace("10#" + UNKNOWN, UNKNOWN))[::-1]
        self.get, self.put = get, put

    def skip(self, *signs: str) -> str:
        return str(self.tokens.pop()) if self.tokens and self.tokens[-1] in signs else ""

    def sequence(self) -> Number:
        value = self.choice()
        while self.skip(","):
            value = self.choice()
        return value

    def choice(self) -> Number:
        condition = self.binary(0)
        if not self.skip("?"):
            return condition
        first = self.choice()
        self.skip(":")
        second = self.choice()
        return (
            _why_unknown(condition)
            if isinstance(condition, str)
            else (second, first)[bool(condition)]
        )

    def binary(self, least: int) -> Number:
        value = self.operand()
        while self.tokens and _BINARY.get(self.tokens[-1], (-1,))[0] >= least:
            sign = self.tokens.pop()
            value = _combine(sign, value, self.binary(_BINARY[sign][0] + (sign != "**")))
        return value

    def store(self, name: str, value: Number) -> Number:
        self.put(name, str(value))
        return value

    def operand(self) -> Number:
        token = self.tokens.pop() if self.tokens else ""
        if token == "(":
            value = self.sequence()
            self.skip(")")
            return value
        if token in ("-", "+", "!"):
            return _combine(token.replace("!", "=="), 0, self.operand())
        if token in ("++", "--") and self.tokens:
            name = self.tokens.pop()
            return self.store(name, _combine(token[0], _literal(self.get(name)), 1))
        if not token.isidentifier():
            return _literal(token or UNKNOWN)
        if self.skip("="):
            return self.store(token, self.choice())
        value = _literal(self.get(token))
        if sign := self.skip("+=", "-=", "*=", "/=", "%="):
            return self.store(token, _combine(sign[0], value, self.choice()))
        if sign := self.skip("++", "--"):
            self.store(token, _combine(sign[0], value, 1))
        return value


def calculate(text: str, get: Callable[[str], str], put: Callable[[str, str], None]) -> Number:
    """Evaluate an expression, reading variables with `get` and assigning them with `put`."""
    expression = _Expression(text, get, put)
    value = expression.sequence()
    return _why_unknown(text.replace(BATCH_RANK, UNKNOWN)) if expression.tokens else value
