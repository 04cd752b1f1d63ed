"""Parse Slurm's host lists, such as gpu[01-04,07],rack[1-2]n[1-8]."""

import itertools
import math
import re
from collections.abc import Iterator

from hpcfit.core.errors import InputError

MAX_HOSTS = 250_000
_MAX_NAME = 255
_PIECE = re.compile(r"\[([^\[\]]*)\]|([^\[\],\s]+)|[,\s]+")
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)

_Ranges = list[tuple[range, int]]
"""A bracket's ranges, each with the width that its numbers are padded to."""


def _malformed(text: str) -> InputError:
    return InputError(f"{text[:60]!r} is not a list of hosts", "write it like gpu[01-04,07]")


def _ranges(text: str) -> _Ranges:
    ranges = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part.strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise _malformed(f"[{text}]")
        ranges.append((range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])))
    return ranges


def _patterns(text: str) -> list[list[str | _Ranges]]:
    patterns: list[list[str | _Ranges]] = [[]]
    position = length = 0
    while position < len(text):
        piece = _PIECE.match(text, position)
        if not piece:
            raise _malformed(text)
        position = piece.end()
        if piece[1] is None and piece[2] is None:
            patterns.append([])
            length = 0
            continue
        patterns[-1].append(piece[2] or _ranges(piece[1]))
        length += len(piece[2]) if piece[2] else 18
        if length > _MAX_NAME:
            raise _malformed(text)
    return [pattern for pattern in patterns if pattern]


def host_count(text: str) -> int:
    """Return how many hosts a list names, without expanding it."""
    return sum(
        math.prod(sum(len(r) for r, _ in piece) for piece in pattern if not isinstance(piece, str))
        for pattern in _patterns(text)
    )


def too_many_hosts() -> InputError:
    return InputError(f"it names more than {MAX_HOSTS:,} nodes", "keep the lines that you need")


def expand_hosts(text: str) -> Iterator[str]:
    if host_count(text) > MAX_HOSTS:
        raise too_many_hosts()
    for pattern in _patterns(text):
        choices = [
            [piece]
            if isinstance(piece, str)
            else [f"{number:0{width}}" for numbers, width in piece for number in numbers]
            for piece in pattern
        ]
        yield from map("".join, itertools.product(*choices))
