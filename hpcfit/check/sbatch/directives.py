"""#SBATCH lines, read as sbatch reads them."""

import re
from typing import NamedTuple

from hpcfit.check.bash.options import Option, read_options
from hpcfit.check.bash.text import UNKNOWN, Text, at
from hpcfit.check.sbatch.known_options import SBATCH

_ARGUMENT = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s#"'\\])+|#.*""")
_QUOTING = re.compile(r"""\\(.)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""")
_MAX_LENGTH = 4096
_MAX_OPTIONS = 500


class Directives(NamedTuple):
    components: tuple[tuple[Option, ...], ...]  # A heterogeneous job has more than one component.
    late: tuple[Option, ...]
    first_command: int  # sbatch stops reading directives at this line.
    # These are the words of each directive by line number, including the late directives.
    words: dict[int, list[Text]]

    @property
    def open(self) -> bool:
        """Whether a word with an unknown value may hold more options."""
        return any(words[0].anything for words in self.words.values() if words)


def _unquote(text: str) -> str:
    return _QUOTING.sub(lambda m: m[1] or re.sub(r"\\(.)", r"\1", m[2] or m[3] or ""), text)


def has_open_quote(row: str) -> bool:
    rest = _ARGUMENT.sub("", row[len("#SBATCH") : _MAX_LENGTH])
    return len(row) < _MAX_LENGTH and ("'" in rest or '"' in rest)


def arguments(row: str, line: int) -> list[Text]:
    found = _ARGUMENT.findall(row[len("#SBATCH") : _MAX_LENGTH])
    return [at(line, _unquote(text)) for text in found if not text.startswith("#")]


def options_in(words: list[Text]) -> tuple[Option, ...]:
    given: list[Option] = []
    while words:
        options = read_options(words, SBATCH)
        given += options.given
        words = list(options.rest[1:])
    return tuple(given)


def read_directives(rows: list[str], comment_lines: set[int]) -> Directives:
    """Parse a script's #SBATCH lines, including late ones below the first command.

    `comment_lines` distinguishes a late directive from text in a here-document or a string.
    """
    components: list[list[Option]] = [[]]
    late: list[Option] = []
    spelt: dict[int, list[Text]] = {}
    first_command = 0
    for line, row in enumerate(rows, 1):
        if not row.startswith("#SBATCH"):
            # An unknown line that an outer script fills in may hold directives, so it is no
            # command.
            if not first_command and row.strip() and not row.lstrip().startswith(("#", UNKNOWN)):
                first_command = line
            continue
        if len(spelt) + len(late) + len(components[-1]) > _MAX_OPTIONS:
            break
        if first_command and line not in comment_lines:
            continue
        words = arguments(row, line)[:50]
        if words and words[0].text.lower() in ("hetjob", "packjob"):
            components += [[]] * (not first_command)
            words = words[1:]
        spelt[line] = words
        (late if first_command else components[-1]).extend(options_in(words))
    return Directives(tuple(map(tuple, components)), tuple(late), first_command, spelt)
