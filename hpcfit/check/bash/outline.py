"""Reduce a script to its outline: keywords, operators and one placeholder for each command."""

import re
from dataclasses import dataclass, field

from hpcfit.check.bash.text import UNKNOWN, Text, Unreadable, at
from hpcfit.check.bash.words import Arithmetic, Literal, Word, WordScanner, plain

MAX_TOKENS = 20_000

_OPERATOR = re.compile(r";;&?|;&|&&|\|[|&]?|&(?!>)|[;()]")
_REDIRECT = re.compile(r"(?:\d{1,3}|\{\w+\})?(?:<<<|<<-?|&>>?|>>|[<>]&|<>|>\||[<>](?!\())")
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|do|done|while|until|for|select|case|esac|function|time(?: -p)?"
    r"|[{}!]|\[\[)(?=[\s;&|<>()]|\Z)"
)
# `<project>` and `<your options>` are template placeholders, but `<in >out` is two redirections.
_PLACEHOLDER = re.compile(r"<[A-Za-z][\w ./@-]{0,80}(?<! )>(?![\w>&$\"'])")
_COMMENT = re.compile(r"#.*")
_CONTINUATIONS = ("then", "elif", "else", "fi", "do", "done", "esac", "}")
_CLOSERS = ("fi", "done", "esac", "}", ")")


@dataclass
class ShellCommand:
    """A simple command, or the words that head a loop, a function or a case."""

    line: int
    last_line: int = 0
    words: list[Word] = field(default_factory=list)
    stdin: Word | None = None
    stdout: Word | None = None
    appends: bool = False


class Outline(WordScanner):
    def __init__(self, source: Text, position: int = 0, effort: list[int] | None = None) -> None:
        super().__init__(source, position)
        self.tokens: list[str] = []
        self.commands: list[ShellCommand] = []
        self.comments: list[Text] = []
        self.placeholders: list[Text] = []
        # Maps the index of each line's first token to that line's number.
        self.line_starts: dict[int, int] = {}
        self._documents: list[tuple[ShellCommand, Word, bool]] = []
        self._expects_pattern = False
        # Nested scanners share this counter, since telling `$((` from `$( (` may scan text twice.
        self._effort = effort or [0]

    def _spend(self) -> None:
        self._effort[0] += 1
        if self._effort[0] > 3 * MAX_TOKENS or len(self.tokens) > MAX_TOKENS:
            raise Unreadable("it is too long to follow")

    def arithmetic(self) -> Word | None:
        self._spend()
        return super().arithmetic()

    def skip_commands(self) -> None:
        inner = Outline(self.source, self.position, self._effort)
        inner.scan(nested=True)
        self.position = inner.position
        self.placeholders += inner.placeholders

    def scan(self, nested: bool = False) -> "Outline":
        depth, self.line_starts[0] = 0, self.line
        while True:
            self._spend()
            self.skip_blanks()
            start = self.position
            if start >= len(self.text):
                if nested:
                    raise self.fail()
                return self
            if self.take(_COMMENT):
                self.comments.append(self.source.cut(start, self.position))
            elif self.skip("\n"):
                self._end_statement()
                self._read_documents()
                self.line_starts[len(self.tokens)] = self.line
            elif self._expects_pattern and not re.match(r"esac\b", self.text[start : start + 5]):
                self._pattern()
            elif (expression := self.arithmetic()) is not None:
                self._add(ShellCommand(self.line, words=self._marked("((", expression)))
            elif operator := self.take(_OPERATOR):
                depth += (operator == "(") - (operator == ")")
                if nested and depth < 0:
                    return self
                self._expects_pattern = operator.startswith((";;", ";&"))
                self._emit(";;" if self._expects_pattern else operator.replace("|&", "|"))
            elif keyword := self.take(_KEYWORD):
                self._keyword(keyword)
            else:
                self._simple()

    def _emit(self, *tokens: str) -> None:
        self.tokens += tokens

    def _add(self, command: ShellCommand) -> None:
        command.last_line = self.line
        self._emit(f"_{len(self.commands)}")
        self.commands.append(command)

    def _marked(self, name: str, expression: Word) -> list[Word]:
        return [(Literal(at(self.line, name), True),), (Arithmetic(expression, self.line),)]

    def _end_statement(self) -> None:
        last = self.tokens[-2:] or [""]
        if last != ["(", ")"] and (last[-1].startswith("_") or last[-1] in _CLOSERS):
            self._emit(";")

    def _keyword(self, keyword: str) -> None:
        self._expects_pattern = False
        self.skip_blanks()
        command = ShellCommand(self.line)
        if keyword == "[[":
            command.words.append((Literal(at(self.line, "[["), True),))
            while self.take(re.compile(r"(?:\s|\\\n)*")) or not self.skip("]]"):
                if operator := self.take(re.compile(r"&&|\|\|?|[<>()]")):
                    command.words.append((Literal(at(self.line, operator), False),))
                elif not self.text.startswith("]]", self.position):
                    command.words.append(self.word())
            self._add(command)
        elif keyword in ("for", "select"):
            self._emit("for")
            if (expression := self.arithmetic()) is not None:
                command.words = self._marked("((", expression)
            else:
                command.words.append(self.word())
                self.skip_blanks()
                if re.match(r"in\b", self.text[self.position : self.position + 3]):
                    self._words(command)
            self._add(command)
        elif keyword in ("case", "function"):
            command.words.append(self.word())
            if keyword == "case":
                self._emit("case")
            self._add(command)
            self._emit(*([] if keyword == "case" else "()"))
            self._expects_pattern = bool(keyword == "case" and self.take(re.compile(r"\s*in\b")))
            self.take(re.compile(r"[ \t]*\([ \t]*\)"))
        elif not keyword.startswith("time"):
            if keyword in _CONTINUATIONS:  # bash needs no `;` in `done }`, but the parser does.
                self._end_statement()
            self._emit(keyword)

    def _pattern(self) -> None:
        command = ShellCommand(self.line)
        self.skip("(")
        while not self.skip(")"):
            self.skip_blanks()
            command.words.append(self.word())
            self.skip_blanks()
            self.skip("|")
        self._add(command)
        self._emit("pattern)")
        self._expects_pattern = False

    def _simple(self) -> None:
        command = ShellCommand(self.line)
        self._words(command)
        # Redirections without any words belong to the compound command before them.
        if command.words or not self.tokens or self.tokens[-1] not in _CLOSERS:
            self._add(command)

    def _words(self, command: ShellCommand) -> None:
        while True:
            self._spend()
            self.skip_blanks()
            start = self.position
            if self.take(_PLACEHOLDER):
                self.placeholders.append(self.source.cut(start, self.position))
                command.words.append((Literal(at(self.line, UNKNOWN), False),))
            elif redirect := self.take(_REDIRECT):
                self.skip_blanks()
                self._redirect(command, redirect, self.word())
            elif self.text[self.position : self.position + 1] in "\n#|&;()":
                return
            else:
                command.words.append(self.word())

    def _redirect(self, command: ShellCommand, operator: str, target: Word) -> None:
        if operator.endswith("<<<"):
            command.stdin = target
        elif "<<" in operator:
            self._documents.append((command, target, operator.endswith("-")))
        elif operator in ("<", "0<"):
            command.stdin = (Literal(at(self.line, UNKNOWN), True),)
        elif operator.lstrip("1&") in (">", ">>", ">|", ">&"):
            command.stdout, command.appends = target, ">>" in operator

    def _read_documents(self) -> None:
        for command, word, indented in self._documents:
            name = "".join(part.text.text for part in word if isinstance(part, Literal))
            ending = "^" + r"\t*" * indented + re.escape(name) + r"(?:\n|\Z|(?=\)))"
            match = re.compile(ending, re.MULTILINE).search(self.text, self.position)
            end, after = match.span() if match else (len(self.text), len(self.text))
            body, self.position = self.source.cut(self.position, end), after
            expands = plain(word) is not None
            scanner = Outline(body, 0, self._effort)
            command.stdin = scanner.parts("", True) if expands else (Literal(body, True),)
            command.last_line = body.cut(-1).line + 1
        self._documents.clear()
