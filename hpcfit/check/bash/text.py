"""Text that remembers the line of each character, with markers for what cannot be known."""

import re
from collections.abc import Iterable
from typing import NamedTuple

# Markers are private-use characters, so they travel through any string operation.
UNKNOWN = "\ue000"  # Stands for anything: no word, one word or several.
SOMETHING = "\ue001"  # Stands for exactly one word, such as a job id.
BATCH_RANK = "\ue002"  # Stands for a rank as the batch shell sees it, which is always 0.
TASK_RANK = "\ue003"  # Stands for a value that differs from task to task.
OWN_HOST = "\ue004"  # Stands for the host name of the task that expands it.
FIRST_UNSET = 0xE100  # Each unset Slurm variable has its own marker, from this code point on.

MARKER = re.compile("[\ue000-\ue1ff]")
UNSET = re.compile("[\ue100-\ue1ff]")


class Unreadable(Exception):
    """The bash does not parse, or following it would take too long."""


class Text(NamedTuple):
    """A string with the source line of each character.

    `lines` holds chr(line) for each character. Line 0 marks text that Slurm supplies.
    """

    text: str
    lines: str

    @property
    def line(self) -> int:
        return ord(self.lines[0]) if self.lines else 0

    @property
    def known(self) -> bool:
        return not MARKER.search(self.text)

    @property
    def number(self) -> int | None:
        return to_number(self.text)

    @property
    def anything(self) -> bool:
        """Whether this word could stand for any words, options included."""
        return bool(self.text) and not self.text.strip(UNKNOWN)

    def cut(self, start: int, end: int | None = None) -> "Text":
        return Text(self.text[start:end], self.lines[start:end])

    def words(self) -> list["Text"]:
        return [self.cut(*match.span()) for match in re.finditer(r"\S+", self.text)]


EMPTY = Text("", "")


def at(line: int, text: object) -> Text:
    return Text(str(text), chr(line) * len(str(text)))


def join(parts: Iterable[Text], separator: str = "") -> Text:
    pieces = list(parts)
    glue = chr(pieces[0].line if pieces else 0) * len(separator)
    return Text(
        separator.join(piece.text for piece in pieces), glue.join(piece.lines for piece in pieces)
    )


def numbered(source: str) -> Text:
    rows = source.split("\n")
    lines = "".join(chr(line) * (len(row) + 1) for line, row in enumerate(rows, 1))
    return Text(MARKER.sub(UNKNOWN, source), lines[:-1])


def to_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None
