"""Split a command into words made of literal text and `$NAME` variables."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hpcfit.core.errors import InputError

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_VARIABLE = re.compile(rf"\$(?:({_NAME})|\{{({_NAME})(?:(:?-)|(?::?\?[^}}]*)?\}}))")
# Other ${…} forms, such as ${model.lr} and ${now:%Y}, are Hydra's and stay as they are.
_SHELL_EXPANSION = re.compile(
    rf"\$(?:[(0-9@*#?$!-]|\{{(?:[#!@*0-9]|{_NAME}(?:[%#/^,+=@\[]|:[=+ 0-9]))[^}}]*\}}?)|`"
)
_BLANK = " \t\n\r\f\v"
_PLAIN_TEXT = re.compile(r"[\w\s./,:=@+%{}-]*", re.ASCII)
_SKIPPED = re.compile(r"(?:[ \t\n\r\f\v]|#.*|\\(?=[ \t\n\r]|\Z))*")
_CONTINUATION = re.compile(r"\\[ \t]*\r?\n")
_PASTED = "“”„‟‘’‚‛«»\xa0\u200b\u202f"
_DASHES = "–—−"
_MOST_NESTED = 16
_IN_QUOTES = "if the program should get it as it is, put it in single quotes"


class Variable(NamedTuple):
    """`$NAME`, to be expanded on the node."""

    name: str
    operator: str = ""
    """This is `:-` or `-` if the variable has a default, and empty otherwise."""
    default: "Word" = ()


Word = tuple[str | Variable, ...]


class SplitText(NamedTuple):
    words: tuple[Word, ...]
    patterns: tuple[str, ...] = ()
    """The words that a shell would have expanded as glob patterns."""


def joined(pieces: Iterable[str | Variable]) -> Word:
    """Build a word from pieces, merging adjacent literal strings."""
    word: list[str | Variable] = []
    for piece in pieces:
        if word and isinstance(piece, str) and isinstance(word[-1], str):
            word[-1] += piece
        elif piece != "":
            word.append(piece)
    return tuple(word)


def variables_in(*words: Word) -> Iterator[Variable]:
    for piece in (piece for word in words for piece in word):
        if isinstance(piece, Variable):
            yield piece
            yield from variables_in(piece.default)


def spelling(word: Word) -> str:
    return "".join(
        piece
        if isinstance(piece, str)
        else f"${{{piece.name}{piece.operator}{spelling(piece.default)}}}"
        for piece in word
    )


def expand_here(word: Word) -> str | None:
    """Expand a word with this process's environment. Return None if a variable is unset."""
    values = [piece if isinstance(piece, str) else _value_here(piece) for piece in word]
    return None if None in values else "".join(map(str, values))


def _value_here(variable: Variable) -> str | None:
    value = os.environ.get(variable.name)
    absent = {"": False, "-": value is None, ":-": not value}[variable.operator]
    return expand_here(variable.default) if absent else value


def with_variables(text: str) -> Word:
    """Parse text in which only `$NAME`, `${NAME}` and `${NAME:-default}` are expanded."""
    return _Scanner(text, shell=False).word(until="")


def as_path(text: str) -> Word:
    """Parse a path like `with_variables`, and also expand a leading `~`."""
    return with_variables(re.sub(r"^~(?=/|$)", "${HOME}", text))


def split(command: str | Iterable[str]) -> SplitText:
    """Split a command into words.

    The items of a list are taken literally. A string is split as a shell would split it, but other
    shell syntax is refused.
    """
    if not isinstance(command, str):
        return SplitText(tuple(joined([word]) for word in command))
    scanner, words, patterns = _Scanner(command, shell=True), [], []
    if _PLAIN_TEXT.fullmatch(command):  # Most long commands need no scanning.
        return SplitText(tuple((word,) for word in command.split()))
    while scanner.find_word():
        words.append(scanner.word(until=_BLANK))
        if scanner.saw_pattern:
            patterns.append(spelling(words[-1]))
    return SplitText(tuple(words), tuple(patterns))


class _Scanner:
    def __init__(self, text: str, shell: bool) -> None:
        self.text, self.shell, self.at = text, shell, 0
        self.saw_pattern = False

    def find_word(self) -> bool:
        """Skip blanks and comments, and return whether a word follows.

        A lone backslash is skipped too: it is left from a continuation whose lines were joined.
        """
        skipped = _SKIPPED.match(self.text, self.at)
        self.at, self.saw_pattern = skipped.end() if skipped else self.at, False
        if self.text[self.at : self.at + 1] in tuple(_DASHES):
            raise self._refusal(self.text[self.at], "is a typographic dash", "type - or --")
        return self.at < len(self.text)

    def word(self, until: str, quoted: bool = False, depth: int = 0) -> Word:
        """Read up to one of the characters in `until`."""
        pieces: list[str | Variable] = []
        braces = 0  # Count nested braces, because a default may contain a {placeholder}.
        while self.at < len(self.text):
            char = self.text[self.at]
            if char in until and not braces:
                break
            if char == "$" and (match := _VARIABLE.match(self.text, self.at)):
                pieces.append(self._variable(match, quoted, depth))
            elif self.shell and (char in '$`\\"' or not quoted):
                pieces += self._shell_character(char, quoted, depth)
            else:
                pieces.append(char)
                self.at += 1
            if until == "}":
                braces += (char == "{") - (char == "}")
        return joined(pieces)

    def _variable(self, match: re.Match[str], quoted: bool, depth: int) -> Variable:
        self.at = match.end()
        if not match[3]:
            return Variable(match[1] or match[2])
        if depth >= _MOST_NESTED:
            raise InputError("defaults are nested too deeply", "set the variable under `env`")
        default = self.word("}", quoted, depth + 1)
        self._close("}", f"{match[0]} is left open", "close it with }")
        if not spelling(default).isprintable():
            raise InputError(f"the default of {match[2]} has a line break or tab", "remove it")
        return Variable(match[2], match[3], default)

    def _close(self, closer: str, cause: str, fix: str) -> None:
        if not self.text.startswith(closer, self.at):
            raise InputError(cause, fix)
        self.at += 1

    def _shell_character(self, char: str, quoted: bool, depth: int) -> Word:
        start, self.at = self.at, self.at + 1
        following = self.text[self.at : self.at + 1]
        if char == "\\":
            if continuation := _CONTINUATION.match(self.text, start):
                self.at = continuation.end()
                return ()
            if quoted and following not in '$`"\\':
                return (char,)
            self.at += 1
            return (following,)
        if char in "'\"":
            if char == '"':
                inner = self.word('"', True, depth)
            else:
                inner = (self.text[self.at :].partition("'")[0],)
                self.at += len(str(inner[0]))
            self._close(char, "a quote is left open", "close the quote")
            return inner
        if expansion := _SHELL_EXPANSION.match(self.text, start):
            fix = "set a variable to it in `setup`, as in NAME=$(hostname), and write $NAME here"
            if expansion[0][1:].strip("{}") in tuple("0123456789@*#"):
                fix = "a job has no arguments: write the value, or use `runs` with named values"
            raise self._refusal(expansion[0], "is shell syntax, and a command is not shell", fix)
        if not quoted:
            self._check_unquoted(char, following, start, depth)
        return (char,)

    def _check_unquoted(self, char: str, following: str, start: int, depth: int) -> None:
        if char in _PASTED:
            what = "a typographic quote" if char.isprintable() else "a special space"
            raise self._refusal(char, f"is {what}", "type a plain one")
        if char == "$" and following == "'":
            raise self._refusal("$'", "is shell syntax", "give the command as a list")
        if char in "<>" and not depth:
            fix = "output goes to the job's log, which `sbatch: {output: FILE}` names"
            raise self._refusal(char, "is a redirection, and a command is not shell", fix)
        if char in "|&;" and not depth:
            fix = "put what runs first in `setup`, or write `bash -c '…'` with `launcher: none`"
            raise self._refusal(char, "joins commands, and a command is not shell", fix)
        if char in "*?" or re.compile(r"\[\w-\w\]").match(self.text, start):
            self.saw_pattern = True

    def _refusal(self, found: str, problem: str, fix: str) -> InputError:
        return InputError(f"{found[:40]!r} {problem}", f"{fix}; {_IN_QUOTES}")
