"""Command-line options, read as getopt and argparse read them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hpcfit.check.bash.text import EMPTY, UNKNOWN, Text


class Option(NamedTuple):
    name: str
    value: Text
    line: int


class Grammar(NamedTuple):
    """A program's options: those that take a value, their aliases, and the known switches.

    An option that is not listed is treated as a switch.
    """

    valued: frozenset[str]
    aliases: Mapping[str, str]
    switches: frozenset[str]

    def resolve(self, name: str) -> str:
        name = name.replace("_", "-")
        if name not in self.valued and name not in self.switches and name not in self.aliases:
            spellings = (*self.valued, *self.aliases, *self.switches)
            longer = {self.aliases.get(each, each) for each in spellings if each.startswith(name)}
            # Not every switch is listed, so prefer a valued option when an abbreviation fits both.
            longer = longer & self.valued or longer
            name = longer.pop() if len(longer) == 1 else name
        return self.aliases.get(name, name)


def grammar(valued: str, switches: str = "") -> Grammar:
    """Build a Grammar from two space-separated lists of `name` or `alias/name`."""
    entries = [entry.split("/") for entry in f"{valued} {switches}".split()]
    return Grammar(
        frozenset(entry.split("/")[-1] for entry in valued.split()),
        {alias: names[-1] for names in entries for alias in names[:-1]},
        frozenset(entry.split("/")[-1] for entry in switches.split()),
    )


class Options(NamedTuple):
    given: tuple[Option, ...] = ()
    rest: tuple[Text, ...] = ()
    open: bool = False  # True if a word with an unknown value may hold more options.

    def get(self, *names: str) -> Option | None:
        """Return the last given option that has one of these names, or None."""
        return next((option for option in self.given[::-1] if option.name in names), None)

    def text(self, *names: str) -> str | None:
        option = self.get(*names)
        return option.value.text if option else None

    def number(self, *names: str) -> int | None:
        option = self.get(*names)
        return option.value.number if option else None


def read_options(words: Sequence[Text], rules: Grammar, *, guess: bool = False) -> Options:
    """Read options up to the first operand. With `guess`, unlisted ones may take a value too."""
    given: list[Option] = []
    rest, is_open = list(words[::-1]), False
    while rest and (rest[-1].text.startswith("-") or rest[-1].anything) and rest[-1].text != "-":
        word = rest.pop()
        if word.text == "--":
            break
        if UNKNOWN in word.text.partition("=")[0][:3]:
            is_open = True
        elif word.text.startswith("--"):
            spelt, equals, _ = word.text[2:].partition("=")
            name, value = rules.resolve(spelt), word.cut(len(spelt) + 3)
            if rest and not equals:
                plausible = not rest[-1].text.startswith("-") and not rest[-1].text.endswith(".py")
                if name in rules.valued or (guess and plausible and name not in rules.switches):
                    value = rest.pop()
            given.append(Option(name, value, word.line))
        else:
            for end, letter in enumerate(word.text[1:20], 2):
                name = rules.aliases.get(letter, letter)
                if name in rules.valued:
                    value = word.cut(end) if word.text[end:] or not rest else rest.pop()
                    given.append(Option(name, value, word.line))
                    break
                given.append(Option(name, EMPTY, word.line))
    return Options(tuple(given), tuple(rest[::-1]), is_open)
