"""Small file operations that every part needs."""

import json
import os
from contextlib import suppress

FilePath = str | os.PathLike[str]


def read_text(path: FilePath) -> str:
    """Return a kernel file's content, or an empty string if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def read_fields(path: FilePath, separator: str = ":") -> dict[str, str]:
    """Parse the `name: value` lines of a kernel file. A repeated name keeps its last value."""
    pairs = (line.partition(separator) for line in read_text(path).splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def list_folder(path: FilePath) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def tail(path: FilePath, lines: int, most_bytes: int = 65536) -> str:
    """Return the last lines of a log, or an empty string if it cannot be read."""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - most_bytes))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
    except OSError:
        return ""


def replace_file(path: FilePath, content: bytes) -> None:
    """Write a file in one step: a reader never sees half of it, and a failure keeps the old one."""
    partial = f"{os.fspath(path)}.{os.urandom(6).hex()}.partial"
    try:
        with open(partial, "wb") as file:
            with suppress(OSError):
                os.chmod(file.fileno(), os.stat(path).st_mode)
            file.write(content)
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)


def decode_text(content: bytes, errors: str = "replace") -> str:
    """Decode a user's text file, which may be in UTF-8, UTF-16 or UTF-32."""
    return content.decode(json.detect_encoding(content), errors)


def back_up(path: str | os.PathLike[str]) -> str:
    """Copy a file to NAME.bak, or to NAME.bak.1 and so on if that is taken, and return the name."""
    import shutil  # Imported late, since every rank loads this module and none calls this.

    backup, number = f"{path}.bak", 0
    while os.path.lexists(backup):
        backup = f"{path}.bak.{(number := number + 1)}"
    shutil.copy2(path, backup)
    return backup
