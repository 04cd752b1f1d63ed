"""Keeping forked processes from sharing a dataset's files, pipes and sockets."""

import fcntl
import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from hpcfit.caching.identity.generators import get_states, is_generator, set_states
from hpcfit.core import proc

Descriptors = dict[int, tuple[int, int]]
"""The device and inode behind each descriptor, since numbers are reused."""
_MOST_PARTS = 10_000


def open_files() -> Descriptors:
    """List the open regular files, pipes and sockets, except those behind stdout and stderr."""
    found = {}
    for fd in proc.open_descriptors():
        with suppress(OSError):
            status = os.fstat(fd)
            if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK):
                found[fd] = (status.st_dev, status.st_ino)
    output = (found.get(1), found.get(2))
    return {fd: file for fd, file in found.items() if file not in output}


def unshare(descriptors: Collection[int]) -> None:
    """In a fork, give each file a position of its own, and make using a pipe or socket an error.

    Two processes that ask over one connection would get each other's answers.
    """
    for fd in descriptors:
        with suppress(OSError):
            flags = fcntl.fcntl(fd, fcntl.F_GETFL)
            if not stat.S_ISREG(os.fstat(fd).st_mode):
                # Replace it rather than close it, or its number would be reused.
                own = os.open(os.devnull, os.O_PATH)
            elif flags & os.O_ACCMODE == os.O_WRONLY:
                # This is a log. Its writers share a position so as not to overwrite each other.
                continue
            else:
                position = os.lseek(fd, 0, os.SEEK_CUR)
                own = os.open(f"/proc/self/fd/{fd}", flags & ~(os.O_NOFOLLOW | os.O_TMPFILE))
                os.lseek(own, position, os.SEEK_SET)
            os.dup2(own, fd, os.get_inheritable(fd))
            os.close(own)


@contextmanager
def left_unopened(dataset: object) -> Iterator[None]:
    """Restore the dataset's attributes if the block leaves files or connections open.

    A dataset opens these on first use so that each worker gets its own. Reading it in the parent
    process must not defeat that.
    """
    before, undo = open_files(), _undo_steps(dataset)
    yield
    if open_files().items() - before.items():
        for step in undo:
            step()
    if still_open := dict(open_files().items() - before.items()):
        os.register_at_fork(after_in_child=partial(_unshare_if_open, still_open))


def _unshare_if_open(descriptors: Descriptors) -> None:
    unshare([fd for fd, _ in open_files().items() & descriptors.items()])


def _undo_steps(dataset: object) -> list[Callable[[], object]]:
    """Return functions that restore the attributes of a dataset and its nested datasets."""
    steps: list[Callable[[], object]] = []
    parts, seen = [dataset], {id(dataset)}
    for part in parts:
        attributes = getattr(part, "__dict__", None)
        if not isinstance(attributes, dict):
            continue
        steps.append(partial(_put_back, attributes, dict(attributes)))
        for value in list(attributes.values()):
            if type(value) in (dict, list, set) and not value:
                steps.append(value.clear)
            elif is_generator(value):
                steps.append(partial(set_states, [value], get_states([value])))
            several = type(value) in (list, tuple) and value and _is_dataset(value[0])
            for member in value[:_MOST_PARTS] if several else [value]:
                if _is_dataset(member) and id(member) not in seen and len(parts) < _MOST_PARTS:
                    seen.add(id(member))
                    parts.append(member)
    return steps


def _is_dataset(value: object) -> bool:
    return hasattr(type(value), "__getitem__") and hasattr(value, "__dict__")


def _put_back(attributes: dict[str, Any], former: dict[str, Any]) -> None:
    for name in attributes.keys() - former.keys():
        del attributes[name]
    attributes.update(former)
