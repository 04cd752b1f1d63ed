"""Decodes stored samples. All data is copied out, and no module named in the file is imported."""

import ctypes
import json
import struct
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from enum import Enum
from functools import lru_cache
from itertools import cycle, islice
from typing import Any

from hpcfit.caching.codec.classes import loaded_class
from hpcfit.caching.codec.data_paths import data_folder

_Memory = ctypes.c_char * (sys.maxsize // 2)


class UnknownForm(LookupError):
    """The sample was stored with a type that this process does not have."""


class Cursor:
    """A position in stored bytes."""

    __slots__ = ("at", "data")

    def __init__(self, data: memoryview, at: int) -> None:
        self.data, self.at = data, at

    def count(self) -> int:
        at = self.at
        if (byte := self.data[at]) < 128:
            self.at = at + 1
            return byte
        number, shift = byte & 127, 0
        while byte > 127:
            at, shift = at + 1, shift + 7
            byte = self.data[at]
            number |= (byte & 127) << shift
        self.at = at + 1
        return number

    def take(self, size: int) -> memoryview:
        self.at += size
        return self.data[self.at - size : self.at]

    def blob(self) -> memoryview:
        size = self.count()
        self.at += size
        return self.data[self.at - size : self.at]


Decoder = Callable[[Cursor], Any]


@lru_cache(maxsize=256)
def decoder(skeleton: bytes) -> Decoder:
    return _build(json.loads(skeleton))


def round_trip(sample: object, index: int) -> Any:
    """Return the sample as a cache would give it back."""
    from hpcfit.caching.codec.encoding import encode

    skeleton, payload = encode(sample, index)
    return decoder(json.dumps(skeleton).encode())(Cursor(memoryview(payload), 0))


def named_classes(skeleton: Any) -> Iterator[type]:
    """Yield the loaded classes that a parsed skeleton names."""
    if not isinstance(skeleton, list):
        return
    match skeleton:
        case ["named_tuple" | "enum" | "tensor_subclass", str(module), str(name), *_]:
            if kind := loaded_class(module, name):
                yield kind
    for part in skeleton:
        yield from named_classes(part)


def _build(skeleton: list[Any]) -> Decoder:
    tag, *details = skeleton
    if tag in _PLAIN:
        return _PLAIN[tag]
    if tag not in _BUILDERS:
        raise UnknownForm(tag)
    return _BUILDERS[tag](*details)


def _int(cursor: Cursor) -> int:
    number = cursor.count()
    return ~(number >> 1) if number & 1 else number >> 1


def _numbers(code: str) -> Decoder:
    width = struct.calcsize(code)

    def decode(cursor: Cursor) -> list[Any]:
        length = cursor.count()
        return list(struct.unpack(f"={length}{code}", cursor.take(length * width)))

    return decode


def _list(members: list[Any]) -> Decoder:
    parts = [_build(member) for member in members]
    return lambda cursor: [part(cursor) for part in islice(cycle(parts), cursor.count())]


def _tuple(members: list[Any]) -> Decoder:
    parts = [_build(member) for member in members]
    return lambda cursor: tuple([part(cursor) for part in parts])


def _named_tuple(module: str, name: str, fields: list[str], members: list[Any]) -> Decoder:
    kind, values = loaded_class(module, name), _tuple(members)
    if not (kind and issubclass(kind, tuple) and getattr(kind, "_fields", None) == tuple(fields)):
        raise UnknownForm(f"{module}.{name}({', '.join(fields)})")
    return lambda cursor: tuple.__new__(kind, values(cursor))


def _enum(module: str, name: str, inner: list[Any]) -> Decoder:
    if not ((kind := loaded_class(module, name)) and issubclass(kind, Enum)):
        raise UnknownForm(f"{module}.{name}")
    return _converted(kind, inner)


def _tensor_subclass(module: str, name: str, inner: list[Any]) -> Decoder:
    import torch

    if not ((kind := loaded_class(module, name)) and issubclass(kind, torch.Tensor)):
        raise UnknownForm(f"{module}.{name}")
    return _converted(lambda tensor: tensor.as_subclass(kind), inner)


def _attributes(inner: list[Any], names: list[str], members: list[Any]) -> Decoder:
    owner, attributes = _build(inner), _dict(names, members)

    def decode(cursor: Cursor) -> Any:
        value = owner(cursor)
        value.__dict__.update(attributes(cursor))
        return value

    return decode


def _str(cursor: Cursor) -> str:
    return str(cursor.blob(), "utf-8", "surrogatepass")


def _data_path(cursor: Cursor) -> str:
    if not (folder := data_folder()):
        raise UnknownForm("path in $HPCFIT_DATA")
    return folder + _str(cursor)


def _dict(keys: list[str], members: list[Any]) -> Decoder:
    parts = [(key, _build(member)) for key, member in zip(keys, members, strict=True)]
    return lambda cursor: {key: part(cursor) for key, part in parts}


def _mapping(key_members: list[Any], members: list[Any]) -> Decoder:
    keys, values = _tuple(key_members), _tuple(members)
    return lambda cursor: dict(zip(keys(cursor), values(cursor), strict=True))


def _converted(convert: Callable[[Any], Any], inner: list[Any]) -> Decoder:
    part = _build(inner)
    return lambda cursor: convert(part(cursor))


def _size(inner: list[Any]) -> Decoder:
    import torch

    return _converted(torch.Size, inner)


def _array(description: str, dimensions: int) -> Decoder:
    from ast import literal_eval

    import numpy

    if description.startswith("["):  # Format 1 described structured dtypes this way.
        dtype = numpy.lib.format.descr_to_dtype(literal_eval(description))
    else:
        dtype = numpy.dtype(literal_eval(description) if description[0] == "{" else description)
    # hpcfit never writes such an array, and its bytes would be read as pointers.
    if dtype.hasobject:
        raise UnknownForm(description)

    def decode(cursor: Cursor) -> Any:
        shape = [cursor.count() for _ in range(dimensions)]
        stored = numpy.ndarray(shape, dtype, cursor.data, cursor.at)
        cursor.at += stored.nbytes
        return stored.copy()

    return decode


def _tensor(name: str, dimensions: int, requires_grad: bool) -> Decoder:
    import torch

    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise UnknownForm(f"torch.{name}")

    def decode(cursor: Cursor) -> Any:
        shape = [cursor.count() for _ in range(dimensions)]
        # Avoid frombuffer, whose tensors cannot be resized, and numpy, which lacks bfloat16.
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
        if size := tensor.nbytes:
            memory = memoryview(_Memory.from_address(tensor.data_ptr())).cast("B")
            memory[:size] = cursor.take(size)
        return tensor.requires_grad_() if requires_grad else tensor

    return decode


def _image(mode: str, inner: list[Any]) -> Decoder:
    from PIL import Image

    details = _build(inner)

    def decode(cursor: Cursor) -> Any:
        size, palette, info = details(cursor)
        pixels: Any = cursor.blob()
        image = Image.frombytes(mode, size, pixels)
        if palette:
            image.putpalette(palette[1], palette[0])
        image.info = info
        return image

    return decode


_PLAIN: dict[str, Decoder] = {
    "none": lambda cursor: None,
    "bool": lambda cursor: bool(cursor.count()),
    "int": _int,
    "float": lambda cursor: struct.unpack("<d", cursor.take(8))[0],
    "complex": lambda cursor: complex(*struct.unpack("<dd", cursor.take(16))),
    "str": _str,
    "data_path": _data_path,
    "bytes": lambda cursor: bytes(cursor.blob()),
    "bytearray": lambda cursor: bytearray(cursor.blob()),
}
_BUILDERS: dict[str, Callable[..., Decoder]] = {
    "numbers": _numbers,
    "list": _list,
    "tuple": _tuple,
    "long_tuple": lambda inner: _converted(tuple, inner),
    "named_tuple": _named_tuple,
    "dict": _dict,
    "mapping": _mapping,
    "ordered": lambda inner: _converted(OrderedDict, inner),
    "array": _array,
    "scalar": lambda inner: _converted(lambda value: value[()], inner),
    "tensor": _tensor,
    "tensor_subclass": _tensor_subclass,
    "enum": _enum,
    "attributes": _attributes,
    "size": _size,
    "image": _image,
}
