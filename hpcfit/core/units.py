"""Sizes and durations, as people and Slurm write them."""

import math
import re

from hpcfit.core.errors import InputError

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
_SIZE_UNITS = {"B": 1, "K": KIB, "M": MIB, "G": GIB, "T": TIB, "P": 1024 * TIB}
_NUMBER = r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([KMGTP])(?:I?B|I)?|B)", re.ASCII)

_TIME_UNITS = {
    name: seconds
    for names, seconds in {
        "ms": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 604800,
    }.items()
    for name in names.split()
}
_TIME_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*", re.ASCII)
_SLURM_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", re.ASCII)


def _tidy(text: str) -> str:
    # Also turns the no-break spaces of text pasted from a web page into plain ones.
    return " ".join(text.split())


def parse_size(text: str) -> int:
    """Parse a size into bytes.

    Every suffix is binary, as in Slurm: 1G, 1GB and 1GiB are the same.
    """
    text = _tidy(text)
    if re.fullmatch(_NUMBER, text):
        raise InputError(f"{text} has no unit", f"write {text}G or {text}M, whichever you mean")
    match = _SIZE.fullmatch(text.upper())
    if not match:
        raise InputError(f"{text!r} is not a size", "write it like 500G, 512000M or 1.5T")
    return round(float(match[1]) * _SIZE_UNITS[match[2] or "B"])


def format_size(size: float) -> str:
    """Format a size, rounded for reading: 500G, 1.5T, 64M."""
    unit = next((unit for unit in "TGMK" if size >= _SIZE_UNITS[unit]), "B")
    value = size / _SIZE_UNITS[unit]
    return f"{round(value, 0 if value >= 100 else 1):g}{unit}"


def exact_size(size: int) -> str:
    """Format a size in the largest unit that needs no rounding: 500G, 500000M."""
    unit = next(unit for unit in "TGMKB" if size % _SIZE_UNITS[unit] == 0)
    return f"{size // _SIZE_UNITS[unit]}{unit}"


def parse_seconds(text: str) -> float | None:
    """Parse a duration with units (90s, 1h30m, 2 days) into seconds, or return None."""
    text = _tidy(text).lower()
    position, total = 0, 0.0
    while position < len(text):
        part = _TIME_PART.match(text, position)
        if not part or part[2] not in _TIME_UNITS:
            return None
        position, total = part.end(), total + float(part[1]) * _TIME_UNITS[part[2]]
    return total if text else None


def parse_time(text: str) -> int:
    """Parse a time limit, with units or in any Slurm format, into seconds. 0 means unlimited."""
    text = _tidy(text)
    if text.lower() in ("infinite", "unlimited"):
        return 0
    if match := _SLURM_TIME.fullmatch(text):
        fields = [int(field) for field in match[2].split(":")]
        # Without days, one or two fields start at minutes: 10:00 is ten minutes.
        weights = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
        return int(match[1] or 0) * 86400 + sum(map(int.__mul__, fields, weights))
    seconds = parse_seconds(text)
    if seconds is None:
        raise InputError(f"{text!r} is not a time", "write it like 12h, 90m or 1-00:00:00")
    return math.ceil(round(seconds, 6))


def slurm_time(seconds: int) -> str:
    """Format seconds as D-HH:MM:SS, or as HH:MM:SS if they are less than a day."""
    days, rest = divmod(seconds, 86400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def format_time(seconds: float) -> str:
    """Format a duration, rounded for reading: 19.4 days, 12 h, 90 s, 4.2 ms."""
    for unit, length, least in (("days", 86400, 3), ("h", 3600, 1), ("min", 60, 2), ("s", 1, 1)):
        if seconds >= length * least:
            return f"{round(seconds / length, 1):,g} {unit}"
    return f"{round(seconds * 1000, 1):g} ms"
