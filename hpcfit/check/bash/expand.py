"""Expand words as bash would, leaving a marker wherever a value cannot be known."""

import re
from abc import ABC, abstractmethod
from fnmatch import fnmatchcase

from hpcfit.check.bash.arithmetic import Number, calculate
from hpcfit.check.bash.state import ANYTHING, Budget, State, Value
from hpcfit.check.bash.text import (
    EMPTY,
    MARKER,
    SOMETHING,
    TASK_RANK,
    UNKNOWN,
    UNSET,
    Text,
    at,
    join,
)
from hpcfit.check.bash.words import Arithmetic, Literal, Parameter, Part, Substitution, Word, plain
from hpcfit.records.variables import PRIVATE_PREFIX

MAX_ITEMS = 64

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[|\+?=)", re.ASCII)
_RANGE = re.compile(r"\{([0-9]{1,9})\.\.([0-9]{1,9})\}")
_CHOICES = re.compile(r"([^{}]*)\{([^{},]*,[^{}]*)\}([^{}]*)")


def assigned(word: Word) -> tuple[str, str, Word] | None:
    """Split an assignment into its name, operator and value, or return None for another word.

    The operator is `=`, `+=`, or `[` for an array element.
    """
    first = word[0]
    if isinstance(first, Literal) and not first.quoted:
        match = _ASSIGNMENT.match(first.text.text)
        if match:
            return match[1], match[2], (Literal(first.text.cut(match.end()), False), *word[1:])
    return None


def is_empty(text: str) -> bool | None:
    rest = UNSET.sub("", text)
    return False if rest.strip(UNKNOWN) else None if rest else True


def matches(text: str, pattern: str) -> bool | None:
    if pattern == "*":
        return True
    if MARKER.search(text + pattern) or len(text) + len(pattern) > 500 or "[" in pattern:
        return None
    return fnmatchcase(text, pattern)


def sequence(first: int, last: int, step: int = 1) -> list[str]:
    numbers = range(first, last + (1 if step > 0 else -1), step)
    return [UNKNOWN] if len(numbers) > MAX_ITEMS else [str(number) for number in numbers]


def _edit(text: str, operator: str, operand: str) -> str | None:
    """Apply a string operator, as in `${name%suffix}`. Return None if the result is unknown."""
    if len(text) + len(operand) > 200:
        return None
    old, _, new = operand.partition("/")
    if operator in ("/", "//") and re.fullmatch(r"[^*?\[#%]+", old) and not MARKER.search(old):
        return text.replace(old, new, 1 if operator == "/" else -1)
    if MARKER.search(text + operand):
        return None
    cuts = list(range(len(text) + 1))[:: -1 if operator in ("##", "%") else 1]
    if operator in ("#", "##") and "[" not in operand:
        return next((text[cut:] for cut in cuts if fnmatchcase(text[:cut], operand)), text)
    if operator in ("%", "%%") and "[" not in operand:
        return next((text[:cut] for cut in cuts if fnmatchcase(text[cut:], operand)), text)
    return None


class Expander(ABC):
    state: State
    budget: Budget
    given: frozenset[str]  # Whoever submits the script is taken to set these variables.
    defaulted: set[str]  # These variables took their defaults, though the submitter might set them.

    @abstractmethod
    def output_of(self, source: Text) -> Text:
        """Return what a command substitution prints."""

    def calculate(self, expression: str, line: int) -> Number:
        def put(name: str, value: str) -> None:
            self.state.put(name, at(line, value))

        self.budget.spend(len(expression) / 4)
        return calculate(expression, lambda name: self.state.get(name).text[:100], put)

    def string(self, word: Word) -> Text:
        """Expand a word without splitting it, as in an assignment."""
        return join(join(self._values(part), " ") for part in word)

    def fields(self, words: list[Word]) -> list[Text]:
        return [field for word in words for field in self._braces(word) or self._split(word)]

    def _braces(self, word: Word) -> list[Text]:
        text, items = plain(word) or "", []
        if match := _RANGE.fullmatch(text):
            first, last = int(match[1]), int(match[2])
            items = sequence(first, last, 1 if first <= last else -1)
        elif len(text) < 500 and (match := _CHOICES.fullmatch(text)):
            items = [match[1] + item + match[3] for item in match[2].split(",")]
        return [at(self.string(word).line, item) for item in items]

    def _split(self, word: Word) -> list[Text]:
        fields: list[list[Text]] = [[]]
        for part in word:
            splits = isinstance(part, Parameter | Substitution) and not part.quoted
            for index, value in enumerate(self._values(part)):
                if index:
                    fields.append([])
                if not splits:
                    fields[-1].append(value)
                    continue
                for piece in re.finditer(r"(\s+)|\S+", value.text):
                    self.budget.spend(0.25)
                    if piece[1]:
                        fields.append([])
                    else:
                        fields[-1].append(value.cut(*piece.span()))
        return [join(field) for field in fields if field]

    def _values(self, part: Part) -> Value:
        values: Value = ANYTHING
        if isinstance(part, Literal):
            values = (part.text,)
        elif isinstance(part, Substitution):
            values = (self.output_of(part.source),)
        elif isinstance(part, Arithmetic):
            values = (at(part.line, self.calculate(self.string(part.expression).text, part.line)),)
        elif isinstance(part, Parameter):
            values = tuple(
                value if value.line else at(part.line, value.text)
                for value in self._parameter(part)
            )
        self.budget.spend(len(values) / 2, sum(len(value.text) for value in values))
        return values

    def _lookup(self, part: Parameter) -> Value | None:
        """Return a parameter's value, or None if the script does not set it.

        None does not mean unset, because whoever submits the script might set it.
        """
        name, arguments = part.name, self.state.arguments
        if name == "0":
            return (self.state.name,)
        if name in ("$", "!", "?", "-", "RANDOM", "HOME", "USER", "PWD"):
            return (at(0, SOMETHING),)
        if name in ("@", "*"):
            return arguments
        if name == "#" or name.isdigit():
            if arguments is None:
                return None
            wanted = len(arguments) + 1 if name == "#" else int(name[:9])
            if any(argument.anything for argument in arguments[: wanted - 1]):
                return ANYTHING
            return (at(0, len(arguments)),) if name == "#" else arguments[wanted - 1 : wanted]
        items = self.state.variables.get(name)
        subscript = self.string(part.subscript).text if part.subscript else "0"
        if items is None or subscript in ("@", "*"):
            return items
        if subscript == "0":
            return items[:1]
        index = self.calculate(subscript, part.line)
        if isinstance(index, str):
            return (at(0, TASK_RANK),) if index == TASK_RANK else ANYTHING
        return ANYTHING if any(item.anything for item in items) else items[index:][:1]

    def _parameter(self, part: Parameter) -> Value:
        found = self._lookup(part)
        subscript = plain(part.subscript or ()) or part.name
        if part.operator[-1:] in ("-", "=", "+", "?"):
            return self._defaulted(part, found)
        # `${!…}` is a list of names or an indirect value, and neither is tracked.
        if part.prefix == "!":
            return (at(0, SOMETHING),) if part.operator == "@" else ANYTHING
        if found is None:
            return ANYTHING
        if part.operator == ":" and subscript in ("@", "*"):
            return self._slice(part, found)
        if part.prefix == "#":
            if subscript in ("@", "*") and not any(item.anything for item in found):
                return (at(0, len(found)),)
            return (at(0, SOMETHING),)
        if part.operator:
            return tuple(self._edited(item, part) for item in found)
        return found if subscript == "@" else (join(found, " "),)

    def _slice(self, part: Parameter, items: Value) -> Value:
        bounds = [self.calculate(b, part.line) for b in self.string(part.operand).text.split(":")]
        numbers = [bound for bound in bounds if isinstance(bound, int) and bound >= 0]
        items = items if part.subscript else (self.state.name, *items)
        if numbers != bounds or any(
            item.anything for item in items[not part.subscript : numbers[0]]
        ):
            return ANYTHING
        return items[numbers[0] :][: numbers[1] if numbers[1:] else None]

    def _edited(self, item: Text, part: Parameter) -> Text:
        if UNSET.fullmatch(item.text) or item.text == TASK_RANK:
            return item
        self.budget.spend(min(len(item.text), 200) / 4)
        edited = _edit(item.text, part.operator, self.string(part.operand).text)
        return at(item.line, UNKNOWN if edited is None else edited)

    def _defaulted(self, part: Parameter, found: Value | None) -> Value:
        """Expand `${name:-word}` and the related forms with `=`, `+` and `?`.

        A variable that the script does not set is assumed to be unset, so it takes its default,
        unless it is in `given`.
        """
        sign, text = part.operator[-1], join(found or ()).text
        if sign == "+" and part.name.startswith(PRIVATE_PREFIX):
            # This prefix from hpcfit's runtime only wraps the command after it, so drop it.
            return (EMPTY,)
        missing = is_empty(text)
        if missing and found and not part.operator.startswith(":") and not UNSET.search(text):
            missing = False
        if missing and (found is None or UNSET.search(text)):
            if self.state.sourced or part.name in self.given:
                missing = None
            else:
                self.defaulted.add(part.name)
        if missing is None or part.prefix or (missing and sign == "?"):
            if sign == "?":
                self.state.put(part.name, *ANYTHING)
            return ANYTHING
        if sign == "+":
            if missing:
                return ANYTHING if found is None else () if part.subscript else (EMPTY,)
            return (self.string(part.operand),)
        if not missing:
            return found or ()
        default = self.string(part.operand)
        if sign == "=":
            self.state.put(part.name, default)
        return (default,)
