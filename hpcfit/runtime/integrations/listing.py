"""Listing a staged folder in an order that does not depend on the node.

Scripts split their data by shuffling an unsorted listing. A disk filesystem lists a folder in its
own hash order. So a folder staged to disk is listed in its source's order, and an unpacked archive
in sorted order. A folder staged to RAM needs no hook, since staging creates its files in an order
that reproduces the source's listing.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from types import ModuleType
from typing import Any

from hpcfit.core.archives import archive_kind
from hpcfit.core.files import replace_file
from hpcfit.core.notes import warn
from hpcfit.records import variables
from hpcfit.records.folder import ORDER_FOLDER
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.log import say_once
from hpcfit.runtime.hooks.wrapping import replacing_builtin

_list_folder = os.listdir


class _Entries:
    """A replacement for the iterator that `os.scandir` returns, backed by a list."""

    def __init__(self, entries: Iterable[Any]) -> None:
        self._rest = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._rest)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._rest = iter(())


def _source_names(folder: str, note: str) -> list[str]:
    """List a source folder, only once per node, since a dataset may list one for every sample."""
    with suppress(OSError), open(note, "rb") as file:
        return os.fsdecode(file.read()).split("/")
    try:
        names = _list_folder(folder)
    except OSError:
        return []  # The training has made this folder, or the source is an archive.
    with suppress(OSError):
        os.makedirs(os.path.dirname(note), exist_ok=True)
        replace_file(note, os.fsencode("/".join(names)))
    return names


@cache
def _is_folder(source: str) -> bool:
    if not (archive_kind(source) or os.path.exists(source)):
        cause = f"{source} cannot be seen from here, so its staged copy lists in sorted order"
        say_once(f"{cause}; bind it into the container for the original's order", how=warn)
    return os.path.isdir(source)


def _order_of(path: Any, copy: str, source: str) -> Callable[[Any], tuple[int, str]] | None:
    """Return a sort key for the names in a folder, or None if it is outside the staged copy."""
    named = f"/proc/self/fd/{path}" if isinstance(path, int) else os.fsdecode(path or ".")
    if not f"{(real := os.path.realpath(named))}/".startswith(f"{copy}/"):
        return None
    note = f"{os.path.dirname(copy)}/{ORDER_FOLDER}/{sha256(os.fsencode(real)).hexdigest()[:32]}"
    names = _source_names(source + real[len(copy) :], note) if _is_folder(source) else []
    places = {name: place for place, name in enumerate(names)}
    return lambda name: (places.get(os.fsdecode(name), len(places)), os.fsdecode(name))


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    copy, source = os.path.realpath(os.environ[variables.DATA]), os.environ[variables.DATA_SOURCE]
    list_names, scan = module.listdir, module.scandir

    @replacing_builtin(module, "listdir")
    def listdir(path: Any = None) -> Any:
        names = list_names(path)
        return sorted(names, key=key) if (key := _order_of(path, copy, source)) else names

    @replacing_builtin(module, "scandir")
    def scandir(path: Any = None) -> Any:
        entries = scan(path)
        if (key := _order_of(path, copy, source)) is None:
            return entries
        with entries:
            return _Entries(sorted(entries, key=lambda entry: key(entry.name)))

    module.supports_fd.update((module.listdir, module.scandir))
