"""CPU lists in the kernel's notation: 0-23,48-71."""

from collections.abc import Iterable

from hpcfit.core.errors import InputError

MAX_CPUS = 16384


def parse_cpus(text: str) -> tuple[int, ...]:
    """Parse a CPU list into sorted ids. A range may have a stride, as in 0-62:2."""
    cpus: set[int] = set()
    listed = 0
    for part in filter(None, (part.strip() for part in text.split(","))):
        bounds, _, stride = part.partition(":")
        first, dash, last = bounds.partition("-")
        try:
            low, high, step = int(first), int(last if dash else first), int(stride or 1)
        except ValueError:
            low, high, step = 0, -1, 1
        if not 0 <= low <= high < MAX_CPUS or step < 1:
            raise InputError(
                f"{part!r} is not a range of CPU ids below {MAX_CPUS}", "write it like 0-23,48-71"
            )
        listed += len(span := range(low, high + 1, step))
        if listed > 2 * MAX_CPUS:
            raise InputError("the list repeats its CPU ids many times", "list each id once")
        cpus.update(span)
    return tuple(sorted(cpus))


def format_cpus(cpus: Iterable[int]) -> str:
    """Format CPU ids as ranges, in the form that `parse_cpus` and taskset read."""
    ranges: list[list[int]] = []
    for cpu in sorted(set(cpus)):
        if ranges and ranges[-1][1] == cpu - 1:
            ranges[-1][1] = cpu
        else:
            ranges.append([cpu, cpu])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in ranges)
