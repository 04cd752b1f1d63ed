"""The exceptions for invalid user input, and those that are not for hpcfit to handle."""

from collections.abc import Iterable
from itertools import pairwise
from types import FrameType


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


def raise_if_from_signal_handler(error: Exception) -> None:
    """Raise a caught error again if a signal handler raised it.

    A handler runs in the middle of whatever code the signal finds. Its error, such as a dataset's
    timeout or torch's news of a dead worker, is meant for the training, so no guard may keep it.
    """
    entry = error.__traceback__ and error.__traceback__.tb_next
    handlers = _signal_handlers() if entry else []
    while entry:
        if _runs_signal_handler(entry.tb_frame, handlers):
            raise error
        entry = entry.tb_next


def _signal_handlers() -> list[object]:
    import signal

    return list(filter(callable, map(signal.getsignal, range(1, signal.NSIG))))


def _runs_signal_handler(frame: FrameType, handlers: list[object]) -> bool:
    if any(getattr(each, "__code__", None) is frame.f_code for each in handlers):
        return True
    # A handler may be any callable, and may have replaced itself by now. Its arguments still show
    # what it is: the signal's number, and then the frame that it interrupted.
    values = [
        each
        for value in frame.f_locals.values()
        for each in (value[-2:] if type(value) is tuple else (value,))
    ]
    return any(
        type(number) is int and type(interrupted) is FrameType and interrupted is frame.f_back
        for number, interrupted in pairwise(values)
    )
