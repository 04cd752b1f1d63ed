"""Caching the results of `torchvision.io`'s CPU decoders.

The hook is on the operators below the public functions, so those functions still check, warn and
compile to TorchScript as before.
"""

import sys
from importlib import import_module
from typing import Any

from hpcfit.node_memory.store.records import Decoded, StoredRecord
from hpcfit.runtime.boost.decode.arrays import bytes_at
from hpcfit.runtime.boost.decode.reading import HookedReader, Inputs, library_build
from hpcfit.runtime.hooks.hook import InstalledHook

_OPERATORS = ("decode_image", "decode_jpeg", "decode_png", "decode_webp", "decode_gif")


def adapt(module: Any, hook: InstalledHook) -> None:
    version = import_module("torchvision.version").__version__  # The package is still loading.
    build = library_build(version, module.__file__)
    for name in _OPERATORS:
        if operator := getattr(module.torch.ops.image, name, None):
            _hook(operator, HookedReader(hook, build, name))


def _hook(operator: Any, reader: HookedReader) -> None:
    original = type(operator).__call__

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        lookup = reader.look_up(_of_tensor, args, kwargs)
        if (image := lookup.fetch(_rebuild)) is None:
            image = original(self, *args, **kwargs)
            lookup.keep(_describe, image)
        return image

    # torch recognises an operator by identity, so change the object's class instead of replacing
    # it.
    operator.__class__ = type(type(operator).__name__, (type(operator),), {"__call__": call})


def _memory(tensor: Any) -> memoryview:
    """Return a view of a tensor's bytes. `numpy()` would keep the tensor from being resized."""
    return bytes_at(tensor.data_ptr(), tensor.numel() * tensor.element_size())


def _of_tensor(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
    torch = sys.modules["torch"]
    if kwargs or not args or not all(type(each) in (int, bool) for each in args[1:]):
        return None
    data = args[0]
    if type(data) is not torch.Tensor or torch.overrides.has_torch_function((data,)):
        return None
    # Tracers and dispatch modes must see the call.
    if torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack():
        return None
    plain = data.device.type == "cpu" and data.layout == torch.strided and not data.is_neg()
    if not plain or data.dtype != torch.uint8 or data.stride() != (1,) or not data.numel():
        return None
    return _memory(data), args[1:]


def _describe(image: Any) -> Decoded | None:
    size = image.numel() * image.element_size()
    if not size or image.storage_offset() or image.untyped_storage().nbytes() != size:
        return None
    description = tuple(image.shape), image.stride(), str(image.dtype).removeprefix("torch.")
    return Decoded(description, size, [_memory(image)])


def _rebuild(record: StoredRecord) -> Any:
    torch = sys.modules["torch"]
    shape, strides, dtype = record.description
    image = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="cpu")
    if image.untyped_storage().nbytes() != record.size:
        raise RuntimeError(f"strides {strides} do not fit {record.size} bytes")
    record.read_into(_memory(image))
    return image
