"""Quotes the user's text as shell words and as #SBATCH values, which follow different rules."""

import re
import shlex
from collections.abc import Iterable

from hpcfit.model.words import Variable, Word, as_path
from hpcfit.records import variables

_HYDRA_HINT = "is not set. For Hydra, put it in single quotes"


def encode(text: str) -> bytes:
    """Encode a script as UTF-8 in any locale. Arguments that were not UTF-8 keep their bytes."""
    return text.encode(errors="surrogateescape")


def quote(text: str) -> str:
    """Quote the text as one literal shell word, on one line."""
    if not text.isprintable():
        plain = set(range(32, 127)) - set(b"'\\")
        escaped = (chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in encode(text))
        return f"$'{''.join(escaped)}'"
    # In single quotes these would look like a mistake, to a reader and to ShellCheck.
    return _double_quoted(text) if re.search(r"[$`\\']", text) else shlex.quote(text)


def _double_quoted(text: str) -> str:
    return '"' + re.sub(r'([$`\\"])', r"\\\1", text) + '"'


def shell_word(word: Word, *, required: bool = True) -> str:
    """Quote a word so that its variables expand on the node.

    An unset variable is an error if `required`, and otherwise expands to nothing.
    """
    pieces = (
        f'"{_expansion(piece, required)}"' if isinstance(piece, Variable) else quote(piece)
        for piece in word
    )
    return "".join(pieces) or "''"


def _expansion(variable: Variable, required: bool) -> str:
    if not variable.operator:
        hint = _HYDRA_HINT if variable.name.islower() else ""
        return f"${{{variable.name}{f'?{hint}' if required else '-'}}}"
    pieces = (
        _expansion(piece, required) if isinstance(piece, Variable) else _in_default(piece)
        for piece in variable.default
    )
    return f"${{{variable.name}{variable.operator}{''.join(pieces)}}}"


def _in_default(text: str) -> str:
    """Quote text for the default of "${NAME:-…}", where single quotes are ordinary characters."""
    if re.fullmatch(r"[\w./,:=@+-]+", text, re.ASCII):
        return text
    return re.sub(r"([<>])\(", r'\1""(', _double_quoted(text))  # bash would run <(…) here.


def shell_path(
    text: str, start: str = f'"${variables.START_DIR}"', *, required: bool = True
) -> str:
    """Quote a path, anchored at the submission folder even if `setup` changes directory.

    A path that starts with a variable is taken to be absolute.
    """
    word = as_path(text)
    rooted = isinstance(word[0], Variable) or word[0].startswith("/") or "://" in text
    return ("" if rooted else f"{start}/") + shell_word(word, required=required)


def wrapped(words: Iterable[str], width: int) -> list[str]:
    """Wrap shell words into lines, without splitting any word."""
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1]) + 1 + len(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def directive(name: str, value: str | bool) -> str:
    """Format an #SBATCH line. sbatch splits at spaces, and starts a comment at an unquoted #."""
    if value is True:
        return f"#SBATCH --{name}"
    text = str(value)
    if re.search(r"""[\s#'"]""", text):
        text = '"' + text.replace('"', '\\"') + '"'
    return f"#SBATCH --{name}={text}"
