"""Read a script's file without losing any byte, and write it back."""

from hpcfit.core.errors import InputError
from hpcfit.core.files import back_up, decode_text

MAX_BYTES = 1_000_000
BOM = "\ufeff"


def encode(source: str) -> bytes:
    return source.encode(errors="surrogateescape")


def read_source(path: str) -> str:
    """Return a script's text.

    The text starts with BOM if `encode` would not reproduce the file's bytes, which is the case
    for UTF-16 and for UTF-8 with a byte order mark.
    """
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        cause = f"it cannot be read: {(error.strerror or 'unknown error').lower()}"
        raise InputError(cause, "name an sbatch script", where=path) from None
    try:
        source = decode_text(content, "surrogateescape")
    except UnicodeError:
        source = "\0"
    if "\0" in source or len(content) > MAX_BYTES:
        cause = "it is larger than 1 MB" if len(content) > MAX_BYTES else "it is not text"
        raise InputError(cause, "name an sbatch script", where=path)
    return source if encode(source) == content else BOM + source


def write_source(path: str, source: str) -> str:
    """Overwrite a script, and return the name of its backup. Earlier backups are kept."""
    try:
        # Write in place, to keep the file's owner, permissions and links.
        with open(path, "r+b") as file:
            backup = back_up(path)
            file.write(encode(source))
            file.truncate()
    except OSError as error:
        cause = f"it cannot be fixed: {(error.strerror or 'it is no plain file').lower()}"
        fix = "make the file and its folder writable, or see the changes with --diff"
        raise InputError(cause, fix, where=path) from None
    return backup
