"""Shell words: quoting and expansions, scanned but not yet evaluated."""

import re
from abc import ABC, abstractmethod
from typing import NamedTuple

from hpcfit.check.bash.text import EMPTY, UNKNOWN, Text, Unreadable, at


class Literal(NamedTuple):
    text: Text
    quoted: bool


class Parameter(NamedTuple):
    """`$name`, or `${prefix name [subscript] operator operand}`."""

    name: str
    line: int
    quoted: bool
    prefix: str = ""
    subscript: "Word | None" = None
    operator: str = ""
    operand: "Word" = ()


class Substitution(NamedTuple):
    source: Text
    quoted: bool


class Arithmetic(NamedTuple):
    expression: "Word"
    line: int


class Array(NamedTuple):
    items: "tuple[Word, ...]"


Part = Literal | Parameter | Substitution | Arithmetic | Array
Word = tuple[Part, ...]

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_PLAIN = re.compile(r"""[^\\'"`$\s|&;<>(){}\[\]]+|.""", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_]\w*|[0-9@*#?$!-]", re.ASCII)
_BRACED = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_]\w*|[0-9]+|[@*#?$!-])?", re.ASCII)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|//?|:|\^\^?|,,?|@|")
_CLOSERS = {"}": "{", "]": "[", ")": "("}
WORD_ENDS = " \t\n|&;<>()"


def plain(word: Word) -> str | None:
    """Return a word's text, or None if the word has any quoting or expansion."""
    if len(word) == 1 and isinstance(word[0], Literal) and not word[0].quoted:
        return word[0].text.text
    return None


class WordScanner(ABC):
    def __init__(self, source: Text, position: int = 0) -> None:
        self.source, self.text, self.position = source, source.text, position

    @abstractmethod
    def skip_commands(self) -> None:
        """Move past the `)` that closes a substitution."""

    @property
    def line(self) -> int:
        return self.source.cut(min(self.position, len(self.text) - 1), self.position + 1).line

    def take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.position)
        self.position = match.end() if match else self.position
        return match[0] if match else ""

    def skip(self, text: str) -> bool:
        found = self.text.startswith(text, self.position)
        self.position += len(text) * found
        return found

    def skip_blanks(self) -> None:
        self.take(_BLANKS)

    def fail(self) -> Unreadable:
        return Unreadable(f"its bash does not parse at line {self.line}")

    def word(self) -> Word:
        if self.skip("<(") or self.skip(">("):
            self.skip_commands()
            return (Literal(at(self.line, UNKNOWN), True),)
        start = self.position
        parts = self.parts(WORD_ENDS)
        if not parts:
            raise self.fail()
        last = self.text[self.position - 1]
        if last == "=" and self.skip("("):
            return (*parts, self._array())
        if last in "?*+@!" and self.position - start > (last == "!") and self.skip("("):
            self.enclosed(")")  # Skip an extended glob, such as `@(a|b)`.
            return (Literal(at(self.line, UNKNOWN), False), *self.parts(WORD_ENDS))
        return parts

    def _array(self) -> Array:
        items = []
        while self.take(re.compile(r"(?:\s|\\\n|#.*)*")) or not self.skip(")"):
            if not self.text.startswith(")", self.position):
                items.append(self.word())
        return Array(tuple(items))

    def enclosed(self, closer: str, quoted: bool = False) -> Word:
        parts = self.parts(closer, quoted)
        if not self.skip(closer):
            raise self.fail()
        return parts

    def parts(self, ends: str, quoted: bool = False) -> Word:
        """Scan up to one of the characters in `ends`.

        If it is empty, scan a here-document's body.
        """
        parts: list[Part] = []
        opener, depth, run = _CLOSERS.get(ends), 0, self.position
        while self.position < len(self.text):
            char = self.text[self.position]
            if char in ends and not depth:
                break
            if char in "\\$`" or (char == '"' and ends) or (char == "'" and not quoted):
                if run < self.position:
                    parts.append(Literal(self.source.cut(run, self.position), quoted))
                self.position += 1
                parts += self._special(char, quoted, bool(ends))
                run = self.position
            else:
                depth += (char == opener) - (char == ends)
                self.take(_PLAIN)
        if run < self.position:
            parts.append(Literal(self.source.cut(run, self.position), quoted))
        return tuple(parts)

    def _until(self, pattern: str) -> Text:
        start = self.position
        if not self.take(re.compile(pattern, re.DOTALL)):
            raise self.fail()
        return self.source.cut(start, self.position - 1)

    def _special(self, char: str, quoted: bool, has_quotes: bool) -> Word:
        if char == "'":
            return (Literal(self._until("[^']*'"), True),)
        if char == '"':
            return self.enclosed('"', True) or (Literal(EMPTY, True),)
        if char == "`":
            return (Substitution(self._until(r"(?:[^`\\]|\\.)*`"), quoted),)
        if char == "$":
            return self._dollar(quoted)
        escaped = self.source.cut(self.position, self.position + 1)
        if quoted and escaped.text not in "\n\\$`" + '"' * has_quotes:
            return (Literal(at(self.line, "\\"), True),)
        self.position += len(escaped.text)
        return () if escaped.text == "\n" else (Literal(escaped, True),)

    def arithmetic(self) -> Word | None:
        """Scan `((…))` and return its inside, or None if no arithmetic expression starts here.

        Two nested subshells also start with `((`, and give None.
        """
        start = self.position
        if self.skip("(("):
            expression = self.enclosed(")", True)
            if self.skip(")"):
                return expression
        self.position = start
        return None

    def _dollar(self, quoted: bool) -> Word:
        line = self.line
        if (expression := self.arithmetic()) is not None:
            return (Arithmetic(expression, line),)
        if self.skip("["):
            return (Arithmetic(self.enclosed("]", True), line),)
        if self.skip("("):
            start = self.position
            self.skip_commands()
            return (Substitution(self.source.cut(start, self.position - 1), quoted),)
        if self.skip("{"):
            head = _BRACED.match(self.text, self.position)
            assert head  # The pattern always matches, because every group is optional.
            self.position = head.end()
            subscript = self.enclosed("]") if self.skip("[") else None
            operator = self.take(_OPERATOR)
            operand = self.enclosed("}", quoted and operator[-1:] in ("-", "=", "+", "?"))
            prefix, name = head.groups("")
            return (Parameter(name, line, quoted, prefix, subscript, operator, operand),)
        if not quoted and self.skip("'"):
            inside = self._until(r"(?:[^'\\]|\\.)*'")
            return (Literal(at(line, UNKNOWN) if "\\" in inside.text else inside, True),)
        if name := self.take(_NAME):
            return (Parameter(name, line, quoted),)
        return (Literal(at(line, "$"), quoted),)
