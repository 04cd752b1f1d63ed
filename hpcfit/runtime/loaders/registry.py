"""Data about the training's objects, stored outside them so that they can still be pickled."""

import weakref
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class ByIdentity(Generic[_Value]):
    """A weak mapping by object identity, so the keys need not be hashable."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], _Value]] = {}

    def get(self, target: object) -> _Value | None:
        entry = self._entries.get(id(target))
        return entry[1] if entry else None

    def put(self, target: object, value: _Value) -> _Value:
        entries, key = self._entries, id(target)
        entries[key] = weakref.ref(target, lambda _: entries.pop(key, None)), value
        return value
