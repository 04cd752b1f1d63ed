"""Follow a script's control flow. If a condition is unknown, follow both branches."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from hpcfit.check.bash.conditions import Status, negate
from hpcfit.check.bash.expand import MAX_ITEMS, Expander, matches
from hpcfit.check.bash.outline import Outline, ShellCommand
from hpcfit.check.bash.state import ANYTHING, Budget, State, merge
from hpcfit.check.bash.syntax import Statement, parse
from hpcfit.check.bash.text import Text, at, join
from hpcfit.check.bash.words import Arithmetic, plain
from hpcfit.check.sbatch.calls import Call, Context, Fate

Action = Callable[[], Status]

_REACH = {"": 0, "continue": 1, "break": 2, "return": 3, "exit": 4}


def _keeps_status(statement: Statement) -> bool:
    words = statement.command.words if statement.kind == "simple" else []
    return [plain(word) for word in words] in (["exit"], ["return"])


class Flow(Expander):
    def __init__(self, state: State) -> None:
        self.state, self.budget, self.context = state, Budget(), Context()
        self.given, self.defaulted = frozenset(), set()
        self.calls: list[Call] = []
        # These are the calls of the last branch that was sure to be taken and ended in `exit`.
        self.exiting: list[Call] | None = None
        self.skipped = 0  # This is the first line that was not followed because of that `exit`.
        self.output: list[Text] = []
        self.stdin: Text | None = None
        # The first line of the running statement in each open block. A setup command resets them to
        # 0.
        self.starts: list[int] = []
        self._parsed: dict[Text, Statement] = {}
        self._background_jobs = 0
        # These are the states of branches that left by break, continue or return.
        self._departed: list[State] = []

    @abstractmethod
    def simple(self, command: ShellCommand) -> Status: ...

    def parsed(self, source: Text) -> Statement:
        if source not in self._parsed:
            self.budget.spend(10 + len(source.text) / 4)
            self._parsed[source] = parse(Outline(source).scan())
        return self._parsed[source]

    def fork(self) -> State:
        self.budget.spend((len(self.state.variables) + len(self.state.functions)) / 50)
        return self.state.copy()

    @contextmanager
    def subshell(self, context: Context | None = None) -> Iterator[None]:
        outer = self.state, self.context
        self.state, self.context = self.fork(), context or self.context
        departed = len(self._departed)
        yield
        del self._departed[departed:]
        self.state, self.context = outer

    @contextmanager
    def rejoining(self, keyword: str) -> Iterator[None]:
        """After the block, merge back in the branches that left it by `keyword`."""
        start = len(self._departed)
        yield
        departed, self._departed[start:] = self._departed[start:], []
        if self.state.leaving == keyword:
            self.state.leaving = ""
        for state in departed:
            if state.leaving == keyword:
                state.leaving = ""
                self._merge(state)
            else:
                self._departed.append(state)

    def _merge(self, other: State) -> None:
        self.budget.spend(len(other.variables) / 10)
        if other.leaving == self.state.leaving:
            self.state = merge(other, self.state)
            return
        staying, leaving = sorted((other, self.state), key=lambda state: _REACH[state.leaving])
        staying.tested_rank |= leaving.tested_rank
        self._departed += [leaving] * (leaving.leaving != "exit")
        self.state = staying

    def capture(self, action: Action) -> Text:
        outer, self.output = self.output, []
        with self.subshell():
            action()
        captured, self.output = join(self.output), outer
        return captured

    def output_of(self, source: Text) -> Text:
        text = self.capture(partial(self.run, self.parsed(source)))
        return text.cut(0, len(text.text.rstrip("\n")))

    def branch(self, condition: Status, then: Action, otherwise: Action) -> Status:
        if condition is not None:
            calls, running = len(self.calls), not self.state.leaving
            status = then() if condition else otherwise()
            if running and self.state.leaving == "exit":
                self.exiting = self.calls[calls:]
            return status
        before, printed = self.fork(), len(self.output)
        first = then()
        after, self.state = self.state, before
        second = otherwise()
        self._merge(after)
        if len(self.output) > printed:
            self.output[printed:] = ANYTHING
        return first if first == second else None

    def _settle(self, first: int, fate: Fate) -> None:
        """Record what becomes of the exit status of the calls from index `first` on."""
        self.budget.spend((len(self.calls) - first) / 50)
        self.calls[first:] = [c if c.fate else c._replace(fate=fate) for c in self.calls[first:]]

    def _tested(self, condition: Action) -> Status:
        first = len(self.calls)
        status = condition()
        self._settle(first, "tested")
        return status

    def run(self, statement: Statement) -> Status:
        self.budget.spend()
        if self.state.leaving:
            return None
        kind, children = statement.kind, statement.children
        actions: list[Action] = [partial(self.run, child) for child in children]
        if kind in ("if", "||", "while", "until"):
            actions[0] = partial(self._tested, actions[0])
        status: Status = True
        if kind == "simple":
            return self.simple(statement.command)
        if kind == "block":
            status = self._block(children)
        elif kind == "if":
            status = self.branch(actions[0](), actions[1], actions[2])
        elif kind == "&&":
            status = self.branch(actions[0](), actions[1], lambda: False)
        elif kind == "||":
            status = self.branch(actions[0](), lambda: True, actions[1])
        elif kind == "!":
            status = negate(actions[0]())
        elif kind == "subshell":
            with self.subshell():
                status = actions[0]()
        elif kind == "&":
            self._background_jobs += 1
            job = self.context.background or self._background_jobs
            with self.subshell(self.context._replace(background=job)):
                actions[0]()
        elif kind == "function":
            self.state.functions[self.string(statement.command.words[0]).text] = children[0]
        else:
            return self._compound(statement, actions)
        return status

    def _block(self, statements: tuple[Statement, ...]) -> Status:
        status: Status = True
        self.starts.append(0)
        for statement, following in zip(statements, [*statements[1:], None], strict=False):
            self.starts[-1] = statement.line or self.starts[-1]
            if self.state.leaving == "exit" and self.exiting is not None:
                self.skipped = self.skipped or statement.line
            first = len(self.calls)
            status = self.run(statement)
            goes_on = not self.state.leaving and "errexit" not in self.state.options
            if following and goes_on and not _keeps_status(following):
                self._settle(first, "later")
        self.starts.pop()
        return status

    def _compound(self, statement: Statement, actions: list[Action]) -> Status:
        if statement.kind == "|":
            outer, first = self.stdin, len(self.calls)
            for action in actions:
                if "pipefail" not in self.state.options:
                    self._settle(first, "pipe")
                self.stdin = self.capture(action)
            self.output.append(self.stdin or ANYTHING[0])
            self.stdin = outer
        elif statement.kind == "case":
            subject = self.string(statement.command.words[0])
            self.state.note_test([subject])
            self._case(subject.text, statement.children)
        elif statement.kind == "for":
            with self.rejoining("break"):
                self._for(statement.command, actions[0])
        else:
            goes_on = actions[0] if statement.kind == "while" else lambda: negate(actions[0]())
            with self.rejoining("break"):
                self._while(goes_on, actions[1], lambda: None)
        return None

    def _case(self, subject: str, items: tuple[Statement, ...]) -> Status:
        if not items:
            return None
        found = {matches(subject, self.string(word).text) for word in items[0].command.words}
        return self.branch(
            True if True in found else None if None in found else False,
            partial(self.run, items[0].children[0]),
            partial(self._case, subject, items[1:]),
        )

    def _iterate(self, body: Action) -> bool:
        """Run a loop's body once, and return whether the loop continues."""
        with self.rejoining("continue"):
            body()
        return not self.state.leaving

    def _repeat(self, body: Action) -> None:
        """Follow a loop with an unknown number of iterations.

        The body runs twice. The first pass only finds the variables that change between iterations.
        """
        outer, self.context = self.context, self.context._replace(repeated=True)
        calls = len(self.calls)
        for _ in range(2):
            del self.calls[calls:]
            self.branch(None, partial(self._iterate, body), lambda: None)
        self.context = outer

    def _while(self, condition: Action, body: Action, advance: Callable[[], object]) -> None:
        def round_() -> Status:
            goes_on = self._iterate(body)
            advance()
            return goes_on

        calls = len(self.calls)
        for rounds in range(MAX_ITEMS):
            before = dict(self.state.variables)
            goes_on = condition()
            if goes_on is False or (goes_on and not round_()):
                return
            if goes_on is None or (rounds and before == self.state.variables):
                break
        # A polling loop keeps the script alive as `wait` does, so record it as a `wait`.
        self.calls.insert(calls, Call((at(0, "wait"),), self.context, {}))
        self._repeat(round_)

    def _for(self, head: ShellCommand, body: Action) -> None:
        name, *rest = head.words
        if rest and isinstance(rest[0][0], Arithmetic):
            clauses = self.string(rest[0][0].expression).text.split(";")
            start, test, advance = (
                partial(self.holds, c, head.line) for c in [*clauses, "", ""][:3]
            )
            start()
            self._while(test, body, advance)
            return
        variable = plain(name) or ""
        items = self.fields(rest[1:]) if rest else list(self.state.arguments or ANYTHING)
        if len(items) > MAX_ITEMS or any(item.anything or "*" in item.text for item in items):
            self.state.put(variable, *ANYTHING)
            self._repeat(body)
            return
        for item in items:
            self.state.put(variable, item)
            if not self._iterate(body):
                break

    def holds(self, expression: str, line: int) -> Status:
        value = self.calculate(expression, line)
        self.state.note_test([at(line, value)])
        return None if isinstance(value, str) else value != 0
