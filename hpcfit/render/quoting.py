"""Users' text as shell words and as directive values. Each has its own rules."""

import re
import shlex

from hpcfit.model.command import Variable, Word, as_path


def encode(text: str) -> bytes:
    """A script's bytes, whatever the locale. Arguments that were not UTF-8 stay as they came."""
    return text.encode(errors="surrogateescape")


def quote(text: str) -> str:
    """One literal shell word, on one line."""
    if text.isprintable():
        return shlex.quote(text)
    plain = set(range(32, 127)) - set(b"'\\")
    escaped = (chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in encode(text))
    return f"$'{''.join(escaped)}'"


def shell_word(word: Word, unset: str = "?") -> str:
    """A word whose variables expand on the node. An unset one is an error, or with "-" empty."""
    pieces = (
        f'"${{{piece.name}{unset}}}"' if isinstance(piece, Variable) else quote(piece)
        for piece in word
    )
    return "".join(pieces) or "''"


def shell_path(text: str) -> str:
    """A path from the folder of submission, wherever `setup` moves to.

    One that starts with a variable is taken to be absolute.
    """
    word = as_path(text)
    rooted = isinstance(word[0], Variable) or word[0].startswith("/") or "://" in text
    return shell_word(word) if rooted else f'"$_HPCFIT_START"/{shell_word(word)}'


def directive(name: str, value: str | bool) -> str:
    """An #SBATCH line. sbatch splits at spaces, and starts a comment at an unquoted #."""
    if value is True:
        return f"#SBATCH --{name}"
    text = str(value)
    if re.search(r"""[\s#'"]""", text):
        text = '"' + text.replace('"', '\\"') + '"'
    return f"#SBATCH --{name}={text}"
