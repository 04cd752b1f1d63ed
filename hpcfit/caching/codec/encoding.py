"""Encodes a sample as a skeleton, which describes its structure, and the bytes of its values.

Samples with the same structure share a skeleton. docs/development/cache-format.md describes both
parts. numpy, torch and Pillow are never imported here: a sample that holds their types has loaded
them already.
"""

import ctypes
import struct
import sys
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from typing import Any

from hpcfit.caching.bytecode import names_in_library_bases
from hpcfit.caching.codec.classes import loaded_class
from hpcfit.caching.codec.data_paths import data_folder
from hpcfit.core.errors import InputError
from hpcfit.core.notes import warn

Skeleton = tuple[Any, ...]
EncodedSample = tuple[Skeleton, bytearray]
Encoder = Callable[[Any, bytearray], Skeleton]


class _Unstorable(Exception):
    def __init__(self, what: str) -> None:
        self.what, self.field = what, ""


def encode(sample: object, index: int) -> EncodedSample:
    out = bytearray()
    try:
        return _encode(sample, out), out
    except _Unstorable as error:
        raise InputError(
            f"hpcfit.cache cannot store dataset[{index}]{error.field}, of type {error.what}",
            "return tensors, arrays, PIL images, numbers, strings and bytes in tuples, lists and "
            "dicts, and build other objects in `transform`",
        ) from None


def put_count(number: int, out: bytearray) -> None:
    """Write seven bits per byte, lowest first; the high bit says that more follow."""
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)


def _encode(value: Any, out: bytearray) -> Skeleton:
    kind: type = type(value)
    return _encoder(kind)(value, out)


@cache
def _encoder(kind: type) -> Encoder:
    # Types match exactly, since a subclass would come back as its base.
    if kind in _BUILTIN:
        return _BUILTIN[kind]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return partial(_with_attributes, _named_tuple)
    if issubclass(kind, Enum):
        return _enum
    if (numpy := sys.modules.get("numpy")) and kind in (numpy.ndarray, numpy.memmap):
        return _array
    if numpy and issubclass(kind, numpy.generic) and kind in numpy.sctypeDict.values():
        return lambda value, out: ("scalar", _array(numpy.asarray(value), out))
    if (torch := sys.modules.get("torch")) and kind is torch.Tensor:
        return partial(_with_attributes, _tensor)
    if torch and issubclass(kind, torch.Tensor) and _is_plain_subclass(kind, torch):
        return partial(_with_attributes, _tensor_subclass)
    if torch and kind is torch.Size:
        return lambda value, out: ("size", _list(list(value), out))
    if (pillow := sys.modules.get("PIL.Image")) and issubclass(kind, pillow.Image):
        return _image
    raise _Unstorable(f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."))


def _is_plain_subclass(kind: Any, torch: Any) -> bool:
    """Return whether a tensor subclass keeps all its state in its values and its attributes."""
    wraps = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return not (wraps or slots or issubclass(kind, torch.nn.Parameter))


def _class_name(kind: type, what: str) -> tuple[str, str]:
    if loaded_class(kind.__module__, kind.__qualname__) is not kind:
        raise _Unstorable(f"{kind.__qualname__}, {what} that its module does not name")
    return "__main__" if kind.__module__ == "__mp_main__" else kind.__module__, kind.__qualname__


@cache
def _warn_once(loss: str) -> None:
    warn(f"hpcfit.cache does not store {loss}")


def _with_attributes(encoder: Encoder, value: Any, out: bytearray) -> Skeleton:
    inner = encoder(value, out)
    if not (attributes := getattr(value, "__dict__", None)):
        return inner
    if operations := attributes.get("_applied_operations"):
        attributes = {**attributes, "_applied_operations": _without_ids(operations)}
    return ("attributes", inner, tuple(attributes), _members(attributes.items(), out, ".{}"))


def _without_ids(history: Any) -> Any:
    """Replace the transform addresses that MONAI records with "none", as MONAI's own caches do.

    That turns off MONAI's check of those addresses.
    """
    if type(history) in (list, tuple):
        return type(history)(map(_without_ids, history))
    if type(history) is dict:
        return {key: "none" if key == "id" else _without_ids(item) for key, item in history.items()}
    return history


def _members(fields: Iterable[tuple[Any, Any]], out: bytearray, form: str = "[{!r}]") -> Skeleton:
    skeletons = []
    for field, value in fields:
        try:
            skeletons.append(_encode(value, out))
        except _Unstorable as error:
            error.field = form.format(field) + error.field
            raise
    return tuple(skeletons)


def _bool(value: bool, out: bytearray) -> Skeleton:
    out.append(value)
    return ("bool",)


def _int(value: int, out: bytearray) -> Skeleton:
    put_count(2 * value if value >= 0 else -2 * value - 1, out)
    return ("int",)


def _float(value: float, out: bytearray) -> Skeleton:
    out += struct.pack("<d", value)
    return ("float",)


def _complex(value: complex, out: bytearray) -> Skeleton:
    out += struct.pack("<dd", value.real, value.imag)
    return ("complex",)


def _bytes(value: bytes | bytearray, out: bytearray) -> Skeleton:
    put_count(len(value), out)
    out += value
    return (type(value).__name__,)


def _str(value: str, out: bytearray) -> Skeleton:
    folder = data_folder() if value.startswith("/") else ""
    inside = bool(folder) and f"{value}/".startswith(f"{folder}/")
    # Each job has its own staged copy, so a path into it is stored without the copy's folder.
    _bytes((value[len(folder) :] if inside else value).encode(errors="surrogatepass"), out)
    return ("data_path",) if inside else ("str",)


def _enum(value: Enum, out: bytearray) -> Skeleton:
    return ("enum", *_class_name(type(value), "an enum"), _encode(value.value, out))


def _list(value: list[Any], out: bytearray) -> Skeleton:
    put_count(len(value), out)
    kinds = set(map(type, value))
    for code in "BhHiq" if kinds == {int} else "d" if kinds == {float} else "":
        with suppress(OverflowError):
            out += array(code, value)
            return ("numbers", code)
    members = _members(enumerate(value), out)
    # If all members have one skeleton, store it once, so that lists of any length share a skeleton.
    return ("list", members[:1] if len(set(members)) == 1 else members)


def _tuple(value: tuple[Any, ...], out: bytearray) -> Skeleton:
    if len(value) > 8:
        return ("long_tuple", _list(list(value), out))
    return ("tuple", _members(enumerate(value), out))


def _named_tuple(value: Any, out: bytearray) -> Skeleton:
    kind = type(value)
    module, name = _class_name(kind, "a named tuple")
    members = _members(zip(kind._fields, value, strict=True), out, ".{}")
    return ("named_tuple", module, name, kind._fields, members)


def _dict(value: dict[Any, Any], out: bytearray) -> Skeleton:
    if all(type(key) is str for key in value):
        return ("dict", tuple(value), _members(value.items(), out))
    keys = _members(((key, key) for key in value), out, "'s key {!r}")
    return ("mapping", keys, _members(value.items(), out))


def _array(value: Any, out: bytearray) -> Skeleton:
    dtype = value.dtype
    if dtype.hasobject or dtype.isbuiltin == 2 or dtype.kind not in "biufcmMSUV":
        raise _Unstorable(f"numpy.ndarray with dtype {dtype}")
    for length in value.shape:
        put_count(length, out)
    if dtype.metadata:
        _warn_once(f"the metadata of a numpy dtype, {sorted(map(str, dtype.metadata))}")
    if not dtype.names:
        out += value.tobytes()
        return ("array", dtype.str, value.ndim)
    # Copy into zeros, since the padding between fields may hold any bytes.
    zeroed = sys.modules["numpy"].zeros(value.shape, dtype)
    for name in dtype.names:
        zeroed[name] = value[name]
    out += zeroed.tobytes()
    return ("array", repr(_described(dtype)), value.ndim)


def _described(dtype: Any) -> Any:
    """Return a literal that `numpy.dtype` takes. `descr` fails on fields out of order."""
    if dtype.subdtype:
        return _described(dtype.base), dtype.shape
    if dtype.names is None:
        return dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    return {
        "names": list(map(str, dtype.names)),
        "formats": [_described(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "titles": [field[2] if len(field) > 2 else None for field in fields],
        "itemsize": dtype.itemsize,
    }


def _tensor(value: Any, out: bytearray) -> Skeleton:
    if not value.is_cpu:
        raise _Unstorable(f"torch.Tensor on {value.device}")
    if value.is_quantized or value.is_nested or str(value.layout) != "torch.strided":
        raise _Unstorable("torch.Tensor, but sparse, nested or quantized")
    if any(getattr(value, "names", ())) or (value.is_leaf and value.grad is not None):
        raise _Unstorable("torch.Tensor, but with named dimensions or a gradient")
    for length in value.shape:
        put_count(length, out)
    dense = value.detach().resolve_conj().resolve_neg().contiguous()
    size = dense.numel() * dense.element_size()
    step = 1 << 30  # string_at takes a C int.
    for start in range(0, size, step):
        out += ctypes.string_at(dense.data_ptr() + start, min(step, size - start))
    return ("tensor", str(value.dtype).removeprefix("torch."), value.ndim, value.requires_grad)


def _tensor_subclass(value: Any, out: bytearray) -> Skeleton:
    plain = sys.modules["torch"].Tensor
    name = _class_name(type(value), "a kind of tensor")
    return ("tensor_subclass", *name, _tensor(plain.as_subclass(value, plain), out))


def _storable(value: object) -> bool:
    try:
        _encode(value, bytearray())
    except _Unstorable:
        return False
    return True


def _image(value: Any, out: bytearray) -> Skeleton:
    # Do this first: it loads the file, which may change the mode and the info.
    pixels = value.tobytes()
    palette = None
    if value.palette is not None:
        palette = (value.palette.mode, bytes(value.getpalette(value.palette.mode)))
    details = _encode((value.size, palette, _kept(value.info, "info[{!r}]")), out)
    _bytes(pixels, out)
    if getattr(value, "n_frames", 1) > 1:
        _warn_once("an image's frames other than the current one")
    # An attribute that Pillow's own methods never mention was added by the dataset.
    kind: type = type(value)
    pillows = names_in_library_bases(kind)
    added = {name: item for name, item in vars(value).items() if name not in pillows}
    image = ("image", value.mode, details)
    if not (added := _kept(added, "attribute {}")):
        return image
    return ("attributes", image, tuple(added), _members(added.items(), out))


def _kept(extras: dict[Any, Any], form: str) -> dict[Any, Any]:
    """Return the extras that can be stored. One odd tag in a photo should not end a training."""
    kept = {name: item for name, item in extras.items() if _storable((name, item))}
    for name in extras.keys() - kept.keys():
        _warn_once(f"an image's {form.format(name)}, of type {type(extras[name]).__name__}")
    return kept


_BUILTIN: dict[type, Encoder] = {
    type(None): lambda value, out: ("none",),
    bool: _bool,
    int: _int,
    float: _float,
    complex: _complex,
    str: _str,
    bytes: _bytes,
    bytearray: _bytes,
    list: _list,
    tuple: _tuple,
    dict: _dict,
    OrderedDict: partial(_with_attributes, lambda value, out: ("ordered", _dict(value, out))),
}
