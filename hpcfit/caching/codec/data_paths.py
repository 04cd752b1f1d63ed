"""The job's data folder, whose path differs from job to job and from node to node."""

import os
from collections.abc import Callable

from hpcfit.records import variables


def data_folder() -> str:
    """Return `$HPCFIT_DATA` if it is an absolute path, and otherwise an empty string."""
    folder = os.environ.get(variables.DATA, "").rstrip("/")
    return folder if folder.startswith("/") else ""


def path_neutraliser() -> Callable[[str], str]:
    """Return a function that rewrites a text so that it is the same for every staged copy."""
    if not (folder := data_folder()):
        return str
    source = os.environ.get(variables.DATA_SOURCE, "").rstrip("/") or f"${variables.DATA}"
    # Replace the longer path first, since it may contain the shorter one.
    longer, shorter = sorted((folder, os.path.realpath(folder)), key=len, reverse=True)
    return lambda text: source.join(part.replace(shorter, source) for part in text.split(longer))
