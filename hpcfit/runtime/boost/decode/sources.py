"""Identifying encoded files, so that a changed file is never mistaken for its old version.

The kernel sets a file's ctime at every change, and no program can set it back. So the result of
`stat` identifies the content without reading it, provided that the filesystem really keeps a ctime
and that its clock has moved on since. Everything else is identified by its SHA-256.
"""

import hashlib
import io
import os
import stat
import sys
import time
from functools import cache
from typing import Any, NamedTuple

from hpcfit.core import proc
from hpcfit.runtime import context

# A ctime must be this old to be trusted. Some filesystems count whole seconds, and a server's clock
# may lag.
SETTLED_SECONDS = {
    **dict.fromkeys(("tmpfs", "ext3", "ext4", "xfs", "btrfs", "zfs"), 2),
    **dict.fromkeys(("lustre", "gpfs", "nfs", "nfs4"), 30),
}
_BLOCK = 1 << 20
_filesystem_type = cache(proc.filesystem_type)


class OpenFile(NamedTuple):
    fd: int
    start: int = 0
    size: int | None = None
    """The size of the part to identify, or None for the rest of the file."""


Source = str | list[str] | bytes | memoryview | OpenFile
"""A path, several paths, the encoded bytes themselves, or an open file."""


def identify(source: Source) -> bytes | None:
    """Return bytes that identify the content, or None if it cannot be read twice, like a pipe."""
    if isinstance(source, OpenFile):
        return _identify_file(source)
    if isinstance(source, list):
        identities = [identify(path) for path in source]
        return repr(identities).encode() if all(identities) else None
    if not isinstance(source, str):
        return hashlib.sha256(source).digest()
    if not stat.S_ISREG(os.stat(source).st_mode):
        return None
    # Opening checks the permission, and makes NFS ask its server.
    fd = os.open(source, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return _identify_file(OpenFile(fd))
    finally:
        os.close(fd)


def _identify_file(file: OpenFile) -> bytes | None:
    status = os.fstat(file.fd)
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        return None
    if version := settled_version(status):
        return repr((version, file[1:])).encode()
    digest, at = hashlib.sha256(), file.start
    end = status.st_size if file.size is None else at + file.size
    while at < end and (block := os.pread(file.fd, min(_BLOCK, end - at), at)):
        digest.update(block)
        at += len(block)
    return digest.digest()


def settled_version(status: os.stat_result) -> tuple[int, ...] | None:
    """Return what identifies a file's content, or None if a change might not show in its status."""
    seconds = SETTLED_SECONDS.get(_filesystem_type(status.st_dev))
    if seconds is None or time.time() - status.st_ctime <= seconds:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_older_than_the_process(status: os.stat_result) -> bool:
    seconds = SETTLED_SECONDS.get(_filesystem_type(status.st_dev))
    return seconds is not None and status.st_ctime + seconds < context.PYTHON_STARTED


def descriptor(file: Any) -> int | None:
    """Return the descriptor of a plain file object, or None for any other kind.

    Other kinds may have a descriptor too, but they decompress or buffer writes.
    """
    raw = file.raw if type(file) is io.BufferedReader else file
    return raw.fileno() if type(raw) is io.FileIO else None


def whole_file(file: Any) -> Source | None:
    """Return the source behind a file object, or None if it cannot be identified.

    The source matches what a reader gets if it goes on from the current position.
    """
    if type(file) is io.BytesIO:
        return file.getvalue()
    if (fd := descriptor(file)) is not None:
        if is_older_than_the_process(os.fstat(fd)):
            return OpenFile(fd)  # On Lustre, the comparison below would read all of it again.
        # The buffer is as old as the object, and the file may have been rewritten since.
        ahead = file.peek() if type(file) is io.BufferedReader else b""
        return OpenFile(fd) if ahead == os.pread(fd, len(ahead), file.tell()) else None
    tarfile = sys.modules.get("tarfile")
    # Members of compressed archives are left out, since seeking back decompresses from the start.
    if tarfile and type(file) is tarfile.ExFileObject and descriptor(file.raw.fileobj) is not None:
        position = file.tell()
        try:
            file.seek(0)
            content: bytes = file.read()
            return content
        except tarfile.TarError:
            return None
        finally:
            file.seek(position)
    return None


def path_of(name: Any) -> str | None:
    """Return the path of a string or a pathlib object, or None for other, ambiguous types."""
    plain = isinstance(name, str) or type(name).__module__.partition(".")[0] == "pathlib"
    return os.fspath(name) if plain else None
