"""Reducing a batch of any class to a digest, so that two processes can compare theirs."""

import ctypes
import hashlib
import pickle
from typing import Any

import torch

from hpcfit.runtime.tuning.stages import leaves


def digest(batch: Any) -> str:
    pickler = _Hashing()
    pickler.dump(batch)
    return pickler.hash.hexdigest()


class _Hashing(pickle.Pickler):
    """Hashes a pickle, which reaches all that a worker would send."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        super().__init__(self, protocol=4)
        self.fast = True  # Otherwise it would matter whether two equal values are one object.

    def write(self, data: Any, /) -> None:
        self.hash.update(data)

    def persistent_id(self, value: Any) -> Any:
        """Describe a tensor by its values, since its pickle has its storage's address."""
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_nested:
            return None  # Sparse and nested tensors are pickled as the plain ones that they hold.
        tensor = value.detach().as_subclass(torch.Tensor)
        packed = tensor.cpu().resolve_conj().contiguous()
        size = packed.numel() * packed.element_size()
        self.hash.update((ctypes.c_char * size).from_address(packed.data_ptr()) if size else b"")
        form = str(tensor.dtype), tuple(tensor.shape), tensor.stride()
        # Of a tensor's metadata, only the arrays count. MONAI's also has the addresses of objects.
        arrays = [leaf for leaf in leaves(vars(value)) if hasattr(leaf, "shape")]
        return type(value).__name__, form, arrays
