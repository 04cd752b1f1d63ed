"""What an adapter knows of its library, and whether the library is still as it was released."""

import base64
import csv
import glob
import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from operator import is_
from types import FunctionType, ModuleType
from typing import Any

from hpcfit.core.files import read_text

# Python adds these to a class when it is first copied or inspected.
_ADDED_BY_PYTHON = {"__slotnames__", "__annotations__", "__annotations_cache__"}


class Unknown(Exception):
    """A step, an argument or a result is not of a kind that is known to be safe to keep."""


class Library:
    """The deterministic steps of a library, and the objects that they hold and return.

    `modules` are the starts of the names of the modules that do the steps' work. `attributes`
    returns all that an object's behaviour depends on, or raises Unknown.
    """

    def __init__(
        self,
        package: ModuleType,
        modules: tuple[str, ...],
        known: Iterable[Any],
        attributes: Callable[[Any], Mapping[str, Any]],
    ) -> None:
        self.known, self.attributes = frozenset(known), attributes
        loaded = [each for name, each in sys.modules.copy().items() if name.startswith(modules)]
        self.edited = _edited(package, loaded)
        """Why the library's files cannot be trusted, or an empty string."""
        classes = {
            base
            for each in self.known
            for base in getattr(each, "__mro__", ())
            if base.__module__.startswith(modules)
        }
        self._sizes = [(each, _size(each)) for each in classes]
        self._code = [_functions(owner) for owner in (*classes, *loaded)]

    def is_patched(self) -> bool:
        """Return whether the training has replaced any function that the steps may call."""
        return any(_size(each) != size for each, size in self._sizes) or not all(
            all(map(is_, map(namespace.get, names), values))
            for namespace, names, values in self._code
        )


def _size(cls: type) -> int:
    return len(vars(cls)) - len(_ADDED_BY_PYTHON & vars(cls).keys())


def _functions(owner: Any) -> tuple[Mapping[str, Any], list[str], list[Any]]:
    kinds = FunctionType, staticmethod, classmethod, property
    found = {name: value for name, value in vars(owner).items() if type(value) in kinds}
    return vars(owner), list(found), list(found.values())


def _edited(package: ModuleType, modules: list[ModuleType]) -> str:
    """Compare the files with pip's list, since researchers edit a library and keep its version."""
    name, site = package.__name__, os.path.dirname(package.__path__[0])
    lists = glob.glob(f"{glob.escape(site)}/{name}-*.dist-info/RECORD")
    rows = csv.reader(line for each in lists for line in read_text(each).splitlines())
    digests = {row[0]: row[1] for row in rows if len(row) > 1}
    for path in filter(None, (vars(module).get("__file__") for module in modules)):
        with open(path, "rb") as file:
            digest = base64.urlsafe_b64encode(hashlib.sha256(file.read()).digest()).decode()
        if digests.get(path.removeprefix(f"{site}/")) != f"sha256={digest.rstrip('=')}":
            return f"{path} is not as pip installed it with a release of {name}"
    return ""
