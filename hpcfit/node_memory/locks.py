"""Locks that show whether a file is in use. A flock is released however its holder ends."""

import fcntl
import os
from contextlib import suppress


def try_lock(fd: int, kind: int) -> bool:
    """Return False if somebody else holds the lock. A filesystem without locks grants them all."""
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def try_to_lock(path: str, mode: int = os.O_RDWR) -> int | None:
    """Lock the file and return its descriptor, or None if a process or thread holds it."""
    fd = os.open(path, mode)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        return None
    return fd


def unlock(fd: int) -> None:
    """Close a file and give up its lock, even if forked processes still have it open."""
    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)
    os.close(fd)


def in_use(path: str) -> bool:
    try:
        fd = os.open(path, os.O_RDWR)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    try:
        return not try_lock(fd, fcntl.LOCK_EX)
    finally:
        unlock(fd)


def remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
