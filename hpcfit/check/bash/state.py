"""The state of one shell at one point of a script."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hpcfit.check.bash.syntax import Statement
from hpcfit.check.bash.text import EMPTY, TASK_RANK, UNKNOWN, Text, Unreadable, at

# A scalar is an array of one item. A variable that is known to be unset is an empty array.
Value = tuple[Text, ...]
ANYTHING: Value = (at(0, UNKNOWN),)
_LETTERS = {"a": "allexport", "e": "errexit"}


class Budget:
    """Limits the total work on one script, despite loops, recursion or values that keep growing."""

    def __init__(self) -> None:
        self.left = 60_000.0

    def spend(self, steps: float = 1, characters: int = 0) -> None:
        self.left -= steps + characters / 50
        if self.left < 0:
            raise Unreadable("it is too long to follow")


@dataclass
class State:
    variables: dict[str, Value] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    functions: dict[str, Statement] = field(default_factory=dict)
    arguments: Value | None = None  # None stands for the unknown arguments given to sbatch.
    name: Text = ANYTHING[0]  # This is the value of $0.
    options: frozenset[str] = frozenset()  # These are on, by the names that `set -o` takes.
    sourced: bool = False  # True if unread code, such as a sourced file, may have set any variable.
    # True once the script has tested a task's rank, so tasks may take different branches.
    tested_rank: bool = False
    leaving: str = ""  # This is the pending break, continue, return or exit, if any.

    def copy(self) -> "State":
        return replace(
            self,
            variables=dict(self.variables),
            exported=set(self.exported),
            functions=dict(self.functions),
        )

    def get(self, name: str) -> Text:
        value = self.variables.get(name, ANYTHING)
        return value[0] if value else EMPTY

    def put(self, name: str, *value: Text, export: bool = False) -> None:
        self.variables[name] = value
        if export or "allexport" in self.options:
            self.exported.add(name)

    def set_options(self, words: Sequence[str]) -> None:
        """Apply options such as `-eo pipefail`, as `set` and bash itself take them."""
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if re.fullmatch(r"[-+][a-zA-Z]+", word):
                names = {
                    following if each == "o" else _LETTERS.get(each, each) for each in word[1:]
                }
                self.options = self.options | names if word[0] == "-" else self.options - names

    def restore(self, saved: dict[str, Value | None]) -> None:
        for name, value in saved.items():
            self.variables.pop(name, None)
            if value is not None:
                self.variables[name] = value

    def environment(self) -> dict[str, Text]:
        return {name: self.get(name) for name in self.exported if self.variables.get(name, True)}

    def note_test(self, words: list[Text]) -> None:
        self.tested_rank |= any(TASK_RANK in word.text for word in words)


def _common(first: Value | None, second: Value | None) -> Value:
    if first is second and first is not None:
        return first
    if first is None or second is None:
        return ANYTHING
    return first if [item.text for item in first] == [item.text for item in second] else ANYTHING


def merge(first: State, second: State) -> State:
    """Return the state that holds whichever of two branches the script took."""
    return State(
        {
            name: _common(first.variables.get(name), second.variables.get(name))
            for name in first.variables | second.variables
        },
        first.exported | second.exported,
        first.functions | second.functions,
        first.arguments if first.arguments == second.arguments else ANYTHING,
        first.name,
        first.options | second.options,
        first.sourced or second.sourced,
        first.tested_rank or second.tested_rank,
        first.leaving,
    )
