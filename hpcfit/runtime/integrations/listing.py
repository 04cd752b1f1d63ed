"""Listing a staged folder in an order that does not depend on the node.

Scripts split their data by shuffling an unsorted listing. A disk lists a folder by hashes of its
own, so there a folder's copy is put in its source's order, and an archive's is sorted. A folder's
copy in RAM needs no hook, since staging makes its files in the order that gives the source's.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from types import ModuleType
from typing import Any

from hpcfit.core.archives import archive_kind
from hpcfit.core.notes import warn
from hpcfit.records import variables
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.log import say_once
from hpcfit.runtime.hooks.wrapping import replacing_builtin

_list_folder = os.listdir


class _Entries:
    """What `os.scandir` returns, from a list."""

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


@lru_cache(maxsize=4096)
def _places(folder: str) -> dict[str, int]:
    """Return the place of each name in a listing of the source."""
    try:
        return {name: place for place, name in enumerate(_list_folder(folder))}
    except OSError:
        return {}  # The training has made this folder, or the source is an archive.


def _order_of(path: Any, copy: str, source: str) -> Callable[[Any], tuple[int, str]] | None:
    """Return a key that sorts the names in a folder, or None if that is no part of the copy."""
    named = f"/proc/self/fd/{path}" if isinstance(path, int) else os.fsdecode(path or ".")
    if not f"{(real := os.path.realpath(named))}/".startswith(f"{copy}/"):
        return None
    if not (archive_kind(source) or os.path.exists(source)):
        cause = f"{source} cannot be seen from here, so its staged copy lists in sorted order"
        say_once(f"{cause}; bind it into the container for the original's order", how=warn)
    places = _places(source + real[len(copy) :])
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
