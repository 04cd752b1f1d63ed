"""Tables of plain text, for logs and terminals."""

from collections.abc import Mapping, Sequence

from hpcfit.core.words import printable

_WIDEST_VALUE, _WIDEST_LAST_CELL = 32, 100


def _shortened(cell: str, most: int) -> str:
    text = printable(cell[: most + 1])
    return text if len(text) <= most else f"{text[: most - 1]}…"


def varying(runs: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the names whose values tell runs apart, or all names if none does."""
    names = list(runs[0]) if runs else []
    return [name for name in names if len({run.get(name) for run in runs}) > 1] or names


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a line for each row. The last column may be long, and an empty cell is a dash."""
    cells = [[_shortened(cell, _WIDEST_VALUE) or "-" for cell in row[:-1]] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([*map(str.ljust, first, widths), _shortened(row[-1], _WIDEST_LAST_CELL)]).rstrip()
        for first, row in zip(cells, rows, strict=True)
    ]
