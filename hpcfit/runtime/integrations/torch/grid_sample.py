"""A kernel for `grid_sample` of volumes on the CPU, which torch computes one voxel at a time.

The hook is on the operator below `torch.nn.functional.grid_sample`, so that function still checks
its arguments and warns as it did.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, Literal

from hpcfit.kernels import volumes
from hpcfit.kernels.library import Declined, Library
from hpcfit.runtime.boost.kernels import kernels_for
from hpcfit.runtime.hooks.comparing import Call, Kernel
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.integrations.torch import tensors

_MODES: tuple[Literal["linear", "nearest"], ...] = ("linear", "nearest")
# torch uses one thread per volume of a batch. With more threads than this, it can beat the kernel.
_MOST_THREADS = 4


def adapt(torch: Any, hook: InstalledHook) -> None:
    if (library := kernels_for(hook)) is None:
        return
    scripting = import_module("torch.jit._builtins")
    scripting._get_builtin_table()  # TorchScript must learn of the original before it is replaced.
    kernel = Kernel(partial(_prepare, torch, library), _examples, tensors.same_tensors)
    tensors.replace_torch_function(torch, "grid_sampler", kernel, hook)
    torch.grid_sampler.__qualname__ = "grid_sampler"  # Pickle looks it up by this name.
    scripting._register_builtin(torch.grid_sampler, "aten::grid_sampler")


def _prepare(torch: Any, library: Library, *args: Any, **kwargs: Any) -> Callable[[], Any]:
    if kwargs or [type(each) for each in args[2:]] != [int, int, bool]:
        raise Declined("unknown arguments")
    batch, grids, mode, padding, align_corners = args
    tensors.require_plain(batch, grids)
    if batch.ndim != 5 or grids.ndim != 5:
        raise Declined("2D images, for which torch has vector code")
    if mode not in range(len(_MODES)) or padding not in range(len(volumes.PADDINGS)):
        raise Declined("unknown arguments")
    if batch.dtype != torch.float32 or grids.dtype != torch.float32:
        raise Declined("other values than float32")
    if len(batch) != len(grids) or grids.shape[-1] != 3:
        raise Declined("an unusual shape")
    if not len(grids) or grids[0].numel() < 3 * tensors.LEAST_POINTS:
        raise Declined("small grids")
    if min(len(batch), torch.get_num_threads()) > _MOST_THREADS:
        raise Declined("batches that torch spreads over many threads")
    if batch.stride(-1) != 1 and batch.numel() > 8 * grids.numel():
        raise Declined("an unusual layout")  # Copying the volume would cost more than it gains.

    def sample() -> Any:
        source = batch if batch.stride(-1) == 1 else batch.contiguous()
        points = grids.contiguous()
        out = tensors.empty((*batch.shape[:2], *grids.shape[1:4]), torch.float32)
        arrays = [tensors.array_of(each) for each in (source, points, out)]
        for index in range(len(batch)):
            volume, grid, result = (each.part(index) for each in arrays)
            sampling = volumes.Sampling(grid, volumes.PADDINGS[padding], align_corners)
            volumes.sample(library, volume, sampling, _MODES[mode], result)
        return out

    return sample


def _examples(*args: Any) -> Iterator[Call]:
    volume, grid = tensors.noise(1, 2, 7, 8, 9), tensors.example_grid()[None]
    for options in itertools.product(range(len(_MODES)), range(3), (False, True)):
        yield (volume, grid, *options), {}
