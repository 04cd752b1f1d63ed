"""What the kernels' hooks need to know of torch's tensors."""

from typing import Any

import torch

from hpcfit.kernels.library import Declined
from hpcfit.kernels.volumes import Array
from hpcfit.runtime.hooks.comparing import Kernel, replace_with_kernel
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing

_torch: Any = torch
LEAST_POINTS = 4096
"""For fewer points than this, calling a kernel takes about as long as the library does."""


def replace_torch_function(owner: Any, name: str, kernel: Kernel, hook: InstalledHook) -> None:
    """Put a kernel in a function's place, except for TorchScript and `torch.compile`."""
    original = getattr(owner, name)
    is_compiling = getattr(_torch.compiler, "is_compiling", None) or _torch._utils.is_compiling
    replace_with_kernel(owner, name, kernel, hook)
    checked = getattr(owner, name)

    @replacing(owner, name)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (original if is_compiling() else checked)(*args, **kwargs)

    getattr(owner, name).__prepare_scriptable__ = lambda: original


def require_plain(*tensors: Any) -> None:
    """Raise Declined unless these are ordinary CPU tensors that no autograd or tracer observes."""
    if any(type(each) is not torch.Tensor for each in tensors):
        raise Declined("a subclass of Tensor")
    if not all(each.is_cpu for each in tensors):
        raise Declined("tensors on a GPU")
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        raise Declined("gradients")
    if (
        _torch._C._is_torch_function_mode_enabled()
        or _torch._C._len_torch_dispatch_stack()
        or _torch._C._are_functorch_transforms_active()
        or _torch.autograd.forward_ad._current_level >= 0
        or _torch.jit.is_tracing()
    ):
        raise Declined("tracing, or a transform of functions")
    for each in tensors:
        if each.layout != torch.strided or each.is_nested or each.is_neg() or not each.data_ptr():
            raise Declined("an unusual layout")


def array_of(tensor: Any) -> Array:
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Array(tensor.data_ptr(), dtype, tuple(tensor.shape), tensor.stride())


def empty(shape: tuple[int, ...], dtype: Any) -> Any:
    return torch.empty(shape, dtype=dtype, device="cpu")


def same_tensors(found: Any, expected: Any) -> bool:
    """Compare bits, so that -0.0 differs from 0.0 and a NaN equals itself."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return False
    layouts = (_strides_that_matter(each) for each in (found, expected))
    contents = (each.detach().reshape(-1).view(torch.uint8) for each in (found, expected))
    return next(layouts) == next(layouts) and torch.equal(*contents)


def _strides_that_matter(tensor: Any) -> list[int]:
    return [step for step, length in zip(tensor.stride(), tensor.shape, strict=True) if length > 1]


def noise(*shape: int, seed: int = 0) -> Any:
    """Make values between -1 and 1 for a comparison, without touching the training's generator."""
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu") * 2 - 1


def example_grid() -> Any:
    """Make points inside and outside a volume. Some lie on voxels, or midway between them."""
    grid = noise(11, 17, 23, 3, seed=1) * 1.3
    grid[:4] = (grid[:4] * 16).round() / 16
    grid[4:7] /= 2
    return grid
