"""The JSON files of a job's folder."""

import json
import os
from contextlib import suppress
from typing import Any

from hpcfit.core.errors import InputError

FORMAT_VERSION = 1


def write_record(path: str | os.PathLike[str], record: dict[str, Any]) -> None:
    """Replace a file in one step, so that a reader never sees half of it."""
    partial = f"{os.fspath(path)}.{os.getpid()}.partial"
    try:
        with open(partial, "w", encoding="utf-8") as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION, **record}) + "\n")
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)


def read_record(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """The record, or None if it is missing or was cut short."""
    try:
        with open(path, encoding="utf-8") as file:
            record = json.load(file)
    except (OSError, ValueError):
        return None
    if not isinstance(record, dict):
        return None
    if record.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"it has format {record.get('format_version')}, and this hpcfit reads {FORMAT_VERSION}",
            "upgrade hpcfit",
            where=os.fspath(path),
        )
    return record
