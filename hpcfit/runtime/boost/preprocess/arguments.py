"""Writing down all that a result depends on: the steps, their input, and torch's settings."""

import enum
import hashlib
import sys
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import PosixPath
from types import FunctionType, MethodType
from typing import Any

from hpcfit.runtime.boost.preprocess.libraries import Library, Unknown

_ATOMS = (type(None), bool, int, float, bytes)
_MOST_ARRAY_BYTES = 1 << 20


class Arguments:
    """Describes values as text, and raises Unknown for any kind that it does not know in full.

    Objects that can change are numbered in the order in which they are met. Equal text means equal
    numbers, so a stored result can point to the objects of the process that fetches it.
    """

    def __init__(self, library: Library) -> None:
        self.library = library
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}
        """The place in `objects` of each object's id."""
        self.strings: set[str] = set()
        self._numpy, self._torch = sys.modules["numpy"], sys.modules["torch"]

    def of_leading(self, steps: Iterable[Any]) -> list[str]:
        """Describe the steps up to the first that is not known."""
        texts = []
        for step in steps:
            before = len(self.objects), self.strings.copy()
            try:
                if type(step) not in self.library.known:
                    break
                texts.append(self.of(step))
            except Unknown:
                del self.objects[before[0] :]
                self.numbers = {id(each): at for at, each in enumerate(self.objects)}
                self.strings = before[1]
                break
        return texts

    def of(self, value: Any) -> str:
        kind, numpy, torch = type(value), self._numpy, self._torch
        if kind is str:
            self.strings.add(value)
            return ascii(value)
        if kind is slice:
            return f"slice{self.of((value.start, value.stop, value.step))}"
        if kind in _ATOMS or kind in (PosixPath, torch.dtype, torch.device, torch.Size):
            return ascii(value)
        if kind is tuple:
            return f"({','.join(map(self.of, value))})"
        if isinstance(value, enum.Enum):
            return f"{_name(kind)}({self.of(value.value)})"
        if isinstance(value, numpy.number | numpy.bool_) and kind.__module__ == "numpy":
            return f"{_name(kind)}({value.tobytes().hex()})"
        if isinstance(value, numpy.dtype) and value.kind in "biufc":
            return f"dtype({value.str})"
        if kind is type and value.__module__ in ("numpy", "builtins"):
            return _name(value)
        if kind is FunctionType and value in self.library.known:
            return _name(value)
        if kind is MethodType and type(value.__self__) in self.library.known:
            if getattr(type(value.__self__), value.__name__, None) is value.__func__:
                return f"{self.of(value.__self__)}.{value.__name__}"
            raise Unknown
        if (number := self.numbers.get(id(value))) is not None:
            return f"#{number}"
        self.numbers[id(value)] = len(self.objects)
        self.objects.append(value)
        return f"{_name(kind)}<{self._of_content(value)}>"

    def _of_content(self, value: Any) -> str:
        kind = type(value)
        if kind is list or (kind is set and not value):
            return ",".join(map(self.of, value))
        if kind in (dict, OrderedDict):
            return ",".join(map(self.of, value.items()))
        if kind in self.library.known:
            attributes = self.library.attributes(value).items()
            items = dict.items(value) if isinstance(value, dict) else ()
            named = (f"{name}={self.of(each)}" for name, each in attributes)
            return f"{','.join(named)};{','.join(map(self.of, items))}"
        if kind is self._torch.Tensor and is_plain_tensor(value) and not vars(value):
            if value.untyped_storage().nbytes() > _MOST_ARRAY_BYTES:
                raise Unknown
            # `numpy()` would keep the caller's own tensor from being resized.
            content = value.clone().reshape(-1).view(self._torch.uint8).numpy()
            return f"{value.dtype}{value.shape}{value.stride()}{self._of_content(content)}"
        if kind is self._numpy.ndarray and value.dtype.kind in "biufc":
            if value.nbytes > _MOST_ARRAY_BYTES:
                raise Unknown
            digest = hashlib.sha256(value.tobytes()).hexdigest()
            return f"{value.dtype.str}{value.shape}{value.strides}{digest}"
        raise Unknown


def _name(named: Any) -> str:
    return f"{named.__module__}.{named.__qualname__}"


def is_plain_tensor(tensor: Any) -> bool:
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested
    strided = tensor.is_cpu and tensor.layout == sys.modules["torch"].strided
    return bool(strided and not (special or tensor.is_conj() or tensor.is_neg()))


def torch_settings() -> tuple[Any, ...]:
    """Return the settings under which torch's results on the CPU can differ."""
    torch = sys.modules["torch"]
    # A mode, such as a default device, and a module's global hook can do anything to a call.
    modules = torch.nn.modules.module
    hooked = modules._global_forward_hooks or modules._global_forward_pre_hooks
    if hooked or torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack():
        raise Unknown
    if torch._C._is_any_autocast_enabled() or torch.jit.is_tracing():
        raise Unknown
    mkldnn = torch.backends.mkldnn
    if hasattr(mkldnn, "conv"):
        precision = mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision
    else:
        precision = torch.get_float32_matmul_precision()
    return (
        torch.get_default_dtype(),
        torch.get_num_threads(),  # The threads decide the order in which a sum is added up.
        (mkldnn.enabled, precision),
        torch.are_deterministic_algorithms_enabled(),
        sys.float_info.min / 2 > 0,  # This is false while denormal numbers are flushed to zero.
    )
