"""The list of a user's output folders, with which `hpcfit report ID` finds a job from anywhere."""

import os
from contextlib import suppress


def _list_file() -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(state, "hpcfit", "output-folders")


def known_output_folders() -> list[str]:
    with suppress(OSError), open(_list_file(), "rb") as file:
        return list(dict.fromkeys(map(os.fsdecode, file.read().splitlines())))
    return []


def remember_output_folder(path: str) -> None:
    """A home that is full or read-only only costs this convenience."""
    if path not in known_output_folders():
        with suppress(OSError):
            os.makedirs(os.path.dirname(_list_file()), exist_ok=True)
            with open(_list_file(), "ab") as file:
                file.write(os.fsencode(path) + b"\n")
