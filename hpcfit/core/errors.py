"""The exception for invalid user input."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot work, with its cause and its fix.

    `key` is the dotted file key at fault, and `where` its `file:line` or option.
    """

    def __init__(self, cause: str, fix: str = "", *, key: str = "", where: str = "") -> None:
        super().__init__(cause)
        self.cause, self.fix, self.key, self.where = cause, fix, key, where

    def __str__(self) -> str:
        text = ": ".join(part for part in (self.where, self.key, self.cause) if part)
        return f"{text}\n  Fix: {self.fix}" if self.fix else text


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that a misspelt word most likely meant, or None."""
    from difflib import get_close_matches

    matches = get_close_matches(word, list(choices), n=1, cutoff=0.7)
    return matches[0] if matches else None


class NothingToResumeError(InputError):
    """There is nothing to resume, because every run has succeeded."""
