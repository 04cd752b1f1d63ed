"""Split sinfo's tables into cells by their header. Any columns may appear, in any order."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NUMBER = r"\d{1,12}\+?"
# The columns that say something about a node, and what their cells look like.
_COLUMNS = {
    title: re.compile(pattern, re.ASCII)
    for title, pattern in {
        "NODELIST": r"\w[\w.,\[\]-]*|",
        "HOSTNAMES": r"\w[\w.,\[\]-]*",
        "PARTITION": r"\w[\w.+-]*\*?",
        "TIMELIMIT": r"[\d:-]+|infinite|n/a",
        "CPUS": _NUMBER,
        "CPUS(A/I/O/T)": r"\d{1,9}(/\d{1,9}){3}",
        "SOCKETS": _NUMBER,
        "CORES": _NUMBER,
        "THREADS": _NUMBER,
        "S:C:T": rf"{_NUMBER}(:{_NUMBER})?(:{_NUMBER})?:?",
        "MEMORY": _NUMBER,
        "GRES": r"\(null\)?|[\w:.,()/=+-]+",
        "AVAIL_FEATURES": r"\S*",
        "FEATURES": r"\S*",
        "OVERSUBSCRIBE": r"[A-Z:\d]+",
        "MAX_CPUS_PER_NODE": r"\d{1,9}|UNLIMITED",
    }.items()
}
_OTHERS = ("NODES", "AVAIL")  # These are whole titles, although they look like truncated ones.
_HEADER = re.compile(r"^[ |]*[A-Z][A-Z_:/() |,;]*$", re.MULTILINE)
_TITLE = re.compile(r"[A-Z][A-Z_:/()]*")
_RULE = re.compile(r"[\s|:=+`-]*")
_FREE_TEXT = ("REASON", "COMMENT", "EXTRA")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # This is empty if the line could not be read.
    full: frozenset[str] = frozenset()
    """The titles of the cells that fill their column, which sinfo may have silently truncated."""


def _column(title: str) -> str:
    """Return a column's full title, since sinfo truncates the title of a narrow column too."""
    if title in _COLUMNS or title in _OTHERS or len(title) < 3:
        return title
    return next((name for name in _COLUMNS if name.startswith(title)), title)


def _ways_to_cut(row: str, header: str, spans: list[tuple[int, int]]) -> Iterator[list[str]]:
    if separator := next((sign for sign in "|;," if sign in header), None):
        cells = row.split(separator)[header.lstrip().startswith(separator) :]
        cells = cells[: len(cells) - header.rstrip().endswith(separator)]
        # Commas also occur inside host and resource lists, so a second split below skips those.
        yield [cell.strip() for cell in cells]
        if separator == ",":
            yield [cell.strip() for cell in re.split(r",(?![^\[(]*[\])])", row)]
        return
    cells = row.split()
    free = [index for index, (start, end) in enumerate(spans) if header[start:end] in _FREE_TEXT]
    if free and len(cells) > len(spans):
        del cells[free[0] + 1 : free[0] + 1 + len(cells) - len(spans)]
    yield cells
    # Finally, split by position, because a cell may be empty or touch the next one.
    starts = [start for start, _ in spans]
    yield [row[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _full(row: str, texts: list[str], spans: list[tuple[int, int]]) -> set[int]:
    """Return the indices of cells without padding, or none if the row is not aligned."""
    full = set()
    for index, (text, (start, end)) in enumerate(zip(texts, spans, strict=True)):
        left, right = row.startswith(text, start), row[max(0, end - len(text)) : end] == text
        if not left and not right:
            return set()
        if left and spans[index + 1 :] and start + len(text) + 1 >= spans[index + 1][0]:
            full.add(index)
        if right and index and end - len(text) <= spans[index - 1][1] + 1:
            full.add(index)
    return full


def _read_row(line: int, row: str, header: str, spans: list[tuple[int, int]]) -> Row:
    titles = [_column(header[start:end]) for start, end in spans]
    for texts in _ways_to_cut(row, header, spans):
        cells: dict[str, str] = {}
        for title, text in zip(titles, texts, strict=False):
            if title in _COLUMNS:
                cells.setdefault(title, text)
        if len(texts) != len(titles) or not all(_COLUMNS[t].fullmatch(c) for t, c in cells.items()):
            continue
        full = {titles[index] for index in _full(row, texts, spans)}
        # `sinfo -Nl` has room for six digits of memory, even if pasting changed the alignment.
        if len(cells.get("MEMORY", "")) == 6 and "MEMORY TMP_DISK WEIGHT" in " ".join(titles):
            full.add("MEMORY")
        return Row(line, cells, frozenset(full))
    return Row(line, {})


def _is_header(row: str) -> bool:
    titles = _TITLE.findall(row[:2000]) if _HEADER.fullmatch(row) else []
    return "JOBID" not in titles and any(title in _COLUMNS for title in titles)


def read_rows(text: str) -> Iterator[Row]:
    """Yield the rows of every table. Two consecutive lines that do not fit end a table."""
    if not any(_is_header(found[0]) for found in _HEADER.finditer(text)):
        return
    header, spans, misfit = "", [], None
    for line, row in enumerate(text.split("\n"), 1):
        if _is_header(row):
            header, spans, misfit = row, [title.span() for title in _TITLE.finditer(row)], None
        elif header and not _RULE.fullmatch(row):
            found = _read_row(line, row, header, spans)
            if found.cells:
                yield from filter(None, (misfit, found))
            header, misfit = (header, None) if found.cells else ("" if misfit else header, found)
