"""The doctor's result, as JSON and as text."""

import sys
import textwrap
from typing import Any

from hpcfit.core.notes import Note
from hpcfit.core.words import count
from hpcfit.doctor.ask import ask, interpreter
from hpcfit.doctor.gaps import find_gaps
from hpcfit.doctor.libraries import LEVELS, cpu_level, libraries_in
from hpcfit.hardware.devices import usable_accelerators
from hpcfit.kernels import library
from hpcfit.model.node import Node

JSON_VERSION = 1
_KEYS = ("name", "owner", "status", "version", "isa", "threads", "error")


def check_up(python: str | None, node: Node | None) -> dict[str, Any]:
    """Examine an interpreter: the given one, else the node file's, else `python`."""
    answer = ask(interpreter(node.job.python if python is None and node else python))
    libraries, here = libraries_in(answer), cpu_level(answer)
    gpu_here = next((gpu.vendor for gpu in usable_accelerators()), None)
    kernels, lack = _kernels()
    notes = [*lack, *find_gaps(answer, libraries, node, gpu_here)]
    return {
        "format_version": JSON_VERSION,
        "python": answer["python"],
        "python_version": answer["version"],
        "isa": answer["machine"] if here is None else LEVELS[here],
        "cpus": answer["cpus"],
        "libraries": [{key: getattr(each, key) for key in _KEYS} for each in libraries],
        "tcmalloc": answer["tcmalloc"]["path"],
        "kernels": kernels,
        "env": answer["env"],
        "notes": [note._asdict() for note in notes],
    }


def _kernels() -> tuple[str | None, list[Note]]:
    """Return the vector kernels' instruction set, or None and a warning if they are unavailable.

    The kernels belong to hpcfit's own installation, whichever Python runs the training.
    """
    try:
        return library.SET_NAMES[library.load().instruction_set], []
    except library.Unavailable as error:
        message = f"--boost has no vector kernels, since {error}. To get them, "
        return None, [Note("no-kernels", "warning", f"{message}{error.fix(sys.executable)}.")]


def as_text(result: dict[str, Any]) -> str:
    rows: list[tuple[str, ...]] = [("LIBRARY", "VERSION", "USES", "THREADS")]
    for each in result["libraries"]:
        uses = {"missing": "not installed", "broken": "broken"}.get(each["status"], each["isa"])
        name = f"  {each['name']}" if each["owner"] else each["name"]
        cells = (str(cell or "-") for cell in (each["version"], uses, each["threads"]))
        rows.append((name, *cells))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    variables = " ".join(f"{name}={value}" for name, value in result["env"].items())
    lines = [
        f"Python {result['python_version']} at {result['python']}",
        f"{count(result['cpus'], 'CPU')} with {result['isa']}",
        "",
        *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
        "",
        f"Thread, binding and device variables: {variables or 'none'}",
        f"Vector kernels, for --boost: {result['kernels'] or 'none'}",
        f"tcmalloc, for --boost: {result['tcmalloc'] or 'none'}",
        "",
    ]
    for note in result["notes"]:
        text = f"{note['level']}: {note['message']}"
        lines += textwrap.wrap(text, 100, subsequent_indent="  ", break_on_hyphens=False)
    if all(note["level"] != "warning" for note in result["notes"]):
        examined = any(each["status"] == "ok" for each in result["libraries"])
        lines.append("No gaps found." if examined else "No library to examine; try --python.")
    return "\n".join(lines)
