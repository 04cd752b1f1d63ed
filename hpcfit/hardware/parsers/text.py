"""Convert saved terminal output to plain text, however it was captured."""

import re

_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,64}[A-Za-z]|\x1b\][^\x07\x1b\n]{0,512}\x07?|\x1b\(B")
# nvidia-smi underlines its header even into a pipe, and pasting drops the escape character.
_BARE_UNDERLINE = re.compile(r"(?:\^\[|\\e|\\x1b|\\033|\ufffd)?\[[04]m")
_SPACES = re.compile(r"[\t\xa0\u2000-\u200a\u202f\u3000]")
_INVISIBLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u200b\u2028\u2029\ufeff]")
_QUOTED = re.compile(r"^(?:> ?)+", re.MULTILINE)


def plain_text(text: str) -> str:
    """Remove colours, tabs, carriage returns and e-mail quote marks from the text."""
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # The `if` before each substitution only saves time on a large cluster's output.
    text = _ESCAPES.sub("", text) if "\x1b" in text else text
    text = _BARE_UNDERLINE.sub("", text) if "[4m" in text or "[0m" in text else text
    if not text.replace("\n", "").isprintable():
        text = _INVISIBLE.sub("", _SPACES.sub(" ", text))
    return _QUOTED.sub("", text) if "\n>" in text or text.startswith(">") else text


def one_line(text: str) -> str:
    """Collapse whitespace to single spaces, and drop unprintable characters."""
    text = " ".join(text.split())
    return text if text.isprintable() else "".join(filter(str.isprintable, text))
