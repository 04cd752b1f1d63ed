"""Records as JSON files. A record is a named tuple, and its annotations are its format.

A key that is added later needs a default, so that older files still open. Keys that only a later
hpcfit knows are ignored. The version rises when an older hpcfit would misread a file.
"""

import json
import os
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, get_args, get_origin

from hpcfit.core.errors import InputError
from hpcfit.core.files import FilePath, replace_file

LARGEST_NUMBER = 10**19
_Record = TypeVar("_Record")
_Reader = Callable[[Any], Any]
OnDamage = Callable[[str], None]
"""A callback that gets the path of a file that exists but cannot be parsed."""


def _above_zero(number: float) -> float:
    if number < 1e-9:
        raise ValueError("not above zero")
    return number


Positive = Annotated[int, _above_zero]
PositiveFloat = Annotated[float, _above_zero]


class Format(Generic[_Record]):
    """One kind of stored file."""

    def __init__(self, record: type[_Record], version: int, most_bytes: int = 1 << 20) -> None:
        self.record: Any = record
        self.version, self.most_bytes = version, most_bytes

    def encode(self, record: _Record) -> bytes:
        return json.dumps({"format_version": self.version, **_plain(record)}).encode() + b"\n"

    def write(self, path: FilePath, record: _Record) -> None:
        replace_file(path, self.encode(record))

    def decode(self, content: bytes | str, where: str = "") -> _Record | None:
        """Return the record, or None if the content is damaged.

        A newer format version raises InputError.
        """
        try:
            data = json.loads(content)
            version = _reader(Positive)(data["format_version"])
            if version <= self.version:
                record: _Record = _reader(self.record)(data)
                return record
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
            return None
        cause = f"it has format {version}, and this hpcfit reads up to {self.version}"
        raise InputError(cause, "upgrade hpcfit", where=where)

    def read(self, path: FilePath, on_damage: OnDamage | None = None) -> _Record | None:
        """Return the record, or None if the file is missing or damaged."""
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                fits = os.fstat(file.fileno()).st_size <= self.most_bytes
                content = file.read() if fits else b""
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            content = b""
        record = self.decode(content, os.fspath(path))
        if record is None and on_damage:
            on_damage(os.fspath(path))
        return record


def _plain(value: Any) -> Any:
    if hasattr(value, "to_json"):
        return value.to_json()
    if hasattr(value, "_fields"):
        # An optional key without a value is left out.
        pairs = value._asdict().items()
        absent = {name for name, default in value._field_defaults.items() if default is None}
        return {key: _plain(item) for key, item in pairs if item is not None or key not in absent}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _checked(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"not a {kinds[0].__name__}")
    return value


def _number(value: Any, *kinds: type) -> Any:
    if not 0 <= _checked(value, *kinds) <= LARGEST_NUMBER:  # The range check also rejects NaN.
        raise ValueError("out of range")
    return value


@cache
def _reader(kind: Any) -> _Reader:
    """Return a function that checks parsed JSON against an annotation and builds the value."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        base = _reader(parts[0])
        return lambda value: parts[1](base(value))
    if origin is Literal:
        return lambda value: parts[parts.index(value)]
    if origin in (Union, UnionType):
        [present] = (_reader(part) for part in parts if part is not NoneType)
        return lambda value: None if value is None else present(value)
    if origin is tuple:
        member = _reader(parts[0])
        return lambda value: tuple(map(member, _checked(value, list)))
    if origin is dict:
        key, item = map(_reader, parts)
        return lambda value: {key(k): item(v) for k, v in _checked(value, dict).items()}
    if hasattr(kind, "_fields"):
        fields = {name: _reader(hint) for name, hint in kind.__annotations__.items()}
        return lambda value: kind(
            **{k: fields[k](v) for k, v in _checked(value, dict).items() if k in fields}
        )
    if hasattr(kind, "from_json"):
        return lambda value: kind.from_json(_checked(value, dict))
    if kind in (int, float):
        return lambda value: _number(value, kind, int)
    return lambda value: _checked(value, kind)
