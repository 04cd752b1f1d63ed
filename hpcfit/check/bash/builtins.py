"""Assignments, and the builtins that change a shell's own state."""

import re
from collections.abc import Sequence

from hpcfit.check.bash.expand import assigned
from hpcfit.check.bash.flow import Flow
from hpcfit.check.bash.options import grammar, read_options
from hpcfit.check.bash.state import ANYTHING, State, Value
from hpcfit.check.bash.text import UNKNOWN, Text, at, join, to_number
from hpcfit.check.bash.words import Array, Word

DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
_READ = grammar("a d n N p t u i")


class Builtins(Flow):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.traps: dict[str, Text] = {}
        # The files that the script wrote are kept, in case it runs one later.
        self.files: dict[str, Text] = {}
        self.replaced = False  # True once `exec` has replaced the shell.
        self.calling: list[str] = []
        self.locals: list[dict[str, Value | None]] = []

    def assign(self, word: Word, export: bool = False) -> None:
        name, operator, rest = assigned(word) or ("", "[", ())
        old = self.state.variables.get(name, ())
        if operator == "[":
            value = ANYTHING
        elif isinstance(rest[-1], Array):
            items = self.fields(list(rest[-1].items))
            keyed = any(item.text.startswith("[") for item in items)
            value = ANYTHING if keyed else (*(old if operator == "+=" else ()), *items)
        elif operator == "+=":
            value = (join([*old[:1], self.string(rest)]),)
        else:
            value = (self.string(rest),)
        self.budget.spend(len(value) / 10, sum(len(item.text) for item in value))
        self.state.put(name, *value, export=export)

    def declare(self, builtin: str, words: list[Word]) -> None:
        flags = "x" if builtin == "export" else ""
        for word in words:
            if found := assigned(word):
                self._localise(builtin, flags, found[0])
                self.assign(word)
                self._apply(flags, found[0])
                continue
            for field in self.fields([word]):
                name, equals, _ = field.text.partition("=")
                if name.startswith("-"):
                    flags += name
                elif UNKNOWN in name:
                    self.state.sourced = True
                elif "f" not in flags:
                    if self._localise(builtin, flags, name):
                        self.state.put(name)
                    if equals:
                        self.state.put(name, field.cut(len(name) + 1))
                    self._apply(flags, name)
        if "f" in flags and builtin != "export":
            # Inner shells see all functions in this model, so `declare -f` may print a no-op.
            self.output.append(at(0, ":\n"))

    def _localise(self, builtin: str, flags: str, name: str) -> bool:
        if not self.locals or builtin in ("export", "readonly") or "g" in flags:
            return False
        self.locals[-1].setdefault(name, self.state.variables.get(name))
        return True

    def _apply(self, flags: str, name: str) -> None:
        value = self.state.get(name)
        if "i" in flags and value.text:
            self.state.put(name, at(value.line, self.calculate(value.text, value.line)))
        if "A" in flags or ("n" in flags and "x" not in flags):
            self.state.put(name, *ANYTHING)
        if "x" in flags:
            (self.state.exported.discard if "n" in flags else self.state.exported.add)(name)

    def builtin(self, name: str, words: Sequence[Text]) -> bool:
        """Apply the builtin `name`. Return False if it is not a builtin that is handled here."""
        state, texts = self.state, [word.text for word in words]
        if name in ("exit", "return", "break", "continue"):
            state.leaving = name
        elif name == "unset":
            for text in texts:
                state.put(text.partition("[")[0], *(ANYTHING if "[" in text else ()))
                state.exported.discard(text)
                state.sourced |= UNKNOWN in text
        elif name == "set":
            self._set(words)
        elif name == "shift":
            count = to_number(texts[0]) if texts else 1
            known = state.arguments and not any(word.anything for word in state.arguments[:count])
            state.arguments = (state.arguments or ())[count:] if known and count else ANYTHING
        elif name == "let":
            for word in words:
                self.calculate(word.text, word.line)
        elif name == "trap":
            action, *signals = [word for word in words if word.text != "--"] or ANYTHING
            for signal in signals:
                self.traps[re.sub("^0$", "EXIT", signal.text.upper()).removeprefix("SIG")] = action
        elif name in ("read", "mapfile", "readarray", "getopts"):
            self._read(name, words)
        elif name == "printf" and texts[:1] == ["-v"] and texts[1:]:
            state.put(texts[1], *ANYTHING)
        else:
            return name in ("true", "false", ":")
        return True

    def _set(self, words: Sequence[Text]) -> None:
        texts = [word.text for word in words]
        end = texts.index("--") if "--" in texts else None
        self.state.set_options(texts[:end])
        if end is not None:
            self.state.arguments = tuple(words[end + 1 :])

    def _read(self, builtin: str, words: Sequence[Text]) -> None:
        options = read_options(words, _READ)
        if builtin == "read" and options.text("d") == "" and len(options.rest) == 1 and self.stdin:
            self.state.put(options.rest[0].text, self.stdin)
            return
        for word in words:
            if word.text.isidentifier():
                self.state.put(word.text, *ANYTHING)
