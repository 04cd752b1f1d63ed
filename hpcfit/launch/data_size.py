"""The room that a staged copy of a dataset will take."""

import mmap
import os
import stat
import subprocess
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Literal

from hpcfit.core.archives import archive_kind
from hpcfit.core.errors import InputError
from hpcfit.core.notes import say
from hpcfit.core.units import format_size
from hpcfit.core.words import count

TIME_LIMIT = 30.0
_PROGRESS_SECONDS = 3.0
# tmpfs charges an inode and a directory entry to the job, on top of the pages.
_ENTRY_BYTES = 1024
_BROKEN = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError)


def staged_size(path: str, time_limit: float = TIME_LIMIT) -> int:
    """Return the bytes that the data takes in RAM once staged, rounding each file up to pages."""
    started = reported = time.monotonic()
    total, files = _ENTRY_BYTES, 0
    try:
        for size in _sizes(path):
            if size is not None:
                total += -(-size // mmap.PAGESIZE) * mmap.PAGESIZE + _ENTRY_BYTES
                files += 1
            if (now := time.monotonic()) - started > time_limit:
                cause = f"measuring it takes over {time_limit:g} s ({format_size(total)} so far)"
                raise InputError(cause, "give its unpacked size as `data.size` or --data-size")
            if now - reported > _PROGRESS_SECONDS:
                reported = now
                say(f"measuring {path}: {count(files, 'file')}, {format_size(total)}")
    except _BROKEN as error:
        raise InputError(f"{path} is damaged or cut short ({error})", "copy it again") from None
    except OSError as error:
        cause = f"cannot read {error.filename or path}: {error.strerror or error}"
        raise InputError(cause, "repair or remove it, since the job would fail on it") from None
    return total


def _sizes(path: str) -> Iterator[int | None]:
    """Yield each entry's size. Yield None now and then while skipping over a large entry."""
    kind = archive_kind(path)
    if os.path.isdir(path):
        yield from _folder(path)
    elif kind is None:
        yield os.path.getsize(path)
    elif kind == "zip":
        with zipfile.ZipFile(path) as archive:
            yield from (member.file_size for member in archive.infolist())
    elif kind == "zstd":
        yield from _zstd(path)
    else:
        with open(path, "rb") as file:
            yield from _tar(file, "r:" if kind == "tar" else "r:gz")


def _folder(path: str) -> Iterator[int]:
    # Links are followed, as staging does: a copied link could point at nothing.
    pending: list[tuple[str, tuple[tuple[int, int], ...]]] = [(path, ())]
    while pending:
        folder, ancestors = pending.pop()
        own = os.stat(folder)
        if (own.st_dev, own.st_ino) in ancestors:
            raise InputError(f"the link {folder} leads back to a folder above it", "remove it")
        with os.scandir(folder) as entries:
            for entry in entries:
                status = entry.stat()
                if stat.S_ISDIR(status.st_mode):
                    pending.append((entry.path, (*ancestors, (own.st_dev, own.st_ino))))
                yield status.st_size if stat.S_ISREG(status.st_mode) else 0


def _tar(file: IO[bytes], mode: Literal["r:", "r:gz", "r|"]) -> Iterator[int | None]:
    stride = 64 * 1024 * 1024
    with tarfile.open(fileobj=file, mode=mode) as archive:
        archive.ignore_zeros = True  # Staging also reads concatenated archives to the end.
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep millions.
            yield member.size
            if not member.issparse():
                for offset in range(stride, member.size, stride):
                    archive.fileobj.seek(member.offset_data + offset)
                    yield None


def _zstd(path: str) -> Iterator[int | None]:
    with open(path, "rb") as file:
        try:
            unpacker = subprocess.Popen(
                ["zstd", "-dcq"], stdin=file, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        except FileNotFoundError:
            fix = "install zstd, or give `data.size` if only the compute nodes have it"
            raise InputError("the zstd program is needed to read it", fix) from None
    with unpacker:
        assert unpacker.stdout is not None
        yield from _tar(unpacker.stdout, "r|")
