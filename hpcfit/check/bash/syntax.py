"""A script's statements, parsed from the tokens of its outline."""

from typing import NamedTuple

from hpcfit.check.bash.outline import Outline, ShellCommand
from hpcfit.check.bash.text import Unreadable

_END = ""


class Statement(NamedTuple):
    """A node of the syntax tree.

    `kind` is an operator, a keyword, "simple", "block", "subshell", "function" or "pattern".
    """

    kind: str
    children: "tuple[Statement, ...]" = ()
    command: ShellCommand = ShellCommand(0)
    line: int = 0  # This is 0 unless the statement starts a line of the file.


def parse(outline: Outline, *, whole_file: bool = False) -> Statement:
    return _Parser(outline, outline.line_starts if whole_file else {}).block(_END)


class _Parser:
    def __init__(self, outline: Outline, line_starts: dict[int, int]) -> None:
        self.line_starts = line_starts
        self.tokens, self.commands, self.at = [*outline.tokens, _END], outline.commands, 0

    def take(self, *wanted: str) -> str | None:
        if (token := self.tokens[self.at]) not in wanted:
            return None
        self.at += 1
        return token

    def expect(self, *wanted: str) -> None:
        if not all(map(self.take, wanted)):
            raise Unreadable("its bash does not parse")

    def command(self) -> ShellCommand:
        token = self.tokens[self.at]
        self.expect(token if token.startswith("_") else "a command")
        return self.commands[int(token[1:])]

    def block(self, *ends: str) -> Statement:
        """Parse statements up to one of the tokens in `ends`, without consuming that token."""
        statements = []
        while self.tokens[self.at] not in ends:
            line = self.line_starts.get(self.at, 0)
            statement = self.pipeline()
            while operator := self.take("&&", "||"):
                statement = Statement(operator, (statement, self.pipeline()))
            if self.take("&"):
                statement = Statement("&", (statement,))
            elif self.tokens[self.at] not in ends:
                self.expect(";")
            statements.append(statement._replace(line=line))
        return Statement("block", tuple(statements))

    def enclosed(self, opener: str, closer: str) -> Statement:
        self.expect(opener)
        body = self.block(closer)
        self.expect(closer)
        return body

    def pipeline(self) -> Statement:
        if self.take("!"):
            return Statement("!", (self.pipeline(),))
        parts = [self.statement()]
        while self.take("|"):
            parts.append(self.statement())
        return Statement("|", tuple(parts)) if parts[1:] else parts[0]

    def statement(self) -> Statement:
        if self.tokens[self.at] == "{":
            return self.enclosed("{", "}")
        if self.tokens[self.at] == "(":
            return Statement("subshell", (self.enclosed("(", ")"),))
        if self.take("if"):
            return self.conditional()
        if loop := self.take("while", "until"):
            return Statement(loop, (self.block("do"), self.enclosed("do", "done")))
        if self.take("for"):
            head = self.command()
            self.take(";")
            body = self.statement() if self.tokens[self.at] == "{" else self.enclosed("do", "done")
            return Statement("for", (body,), head)
        if self.take("case"):
            return self.case()
        command = self.command()
        if not (command.words and self.take("(")):
            return Statement("simple", command=command)
        self.expect(")")
        return Statement("function", (self.statement(),), command)

    def conditional(self) -> Statement:
        condition = self.block("then")
        self.expect("then")
        then, otherwise = self.block("elif", "else", "fi"), Statement("block")
        if self.take("elif"):
            return Statement("if", (condition, then, self.conditional()))
        if self.take("else"):
            otherwise = self.block("fi")
        self.expect("fi")
        return Statement("if", (condition, then, otherwise))

    def case(self) -> Statement:
        subject, items = self.command(), []
        self.take(";")
        while not self.take("esac"):
            patterns = self.command()
            self.expect("pattern)")
            items.append(Statement("pattern", (self.block(";;", "esac"),), patterns))
            self.take(";;")
        return Statement("case", tuple(items), subject)
