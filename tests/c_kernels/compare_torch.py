"""Every instruction set gives torch's bits: compare_torch.py LIBRARY."""

import mmap
from functools import partial

import numpy as np
import torch
from c_kernels import cases
from c_kernels.cases import check, grids, laid_out, sides
from c_kernels.checking import examples, print_outcomes, seeds
from hypothesis import given
from hypothesis import strategies as st

from hpcfit.kernels import volumes
from hpcfit.runtime.integrations.batchgeneratorsv2 import affine
from hpcfit.runtime.integrations.torch import grid_sample, tensors

options = st.tuples(st.integers(0, 1), st.integers(0, 2), st.booleans())


def check_sampling(name, *arguments, may_decline=False):
    def prepare(library):
        return grid_sample._prepare(torch, library, *arguments)

    check(name, prepare, torch.grid_sampler(*arguments), may_decline=may_decline)


@examples(700)
@given(st.data(), sides(1, 9), sides(1, 8), st.integers(1, 2), st.integers(1, 3), options, seeds)
def any_volume(data, size, shape, batch, channels, options, seed):
    wild = data.draw(st.integers(0, 3)) == 3
    values = data.draw(st.lists(st.sampled_from(cases.HARMLESS + cases.WILD * wild), max_size=4))
    volume = cases.sprinkled(tensors.noise(batch, channels, *size, seed=seed), values, seed)
    volume = data.draw(laid_out(volume))
    grid = data.draw(laid_out(data.draw(grids((batch, *shape), size, wild))))
    unusual = size[2] == 1 or (volume.stride(-1) != 1 and volume.numel() > 8 * grid.numel())
    name = "wild" if wild else "tame"
    check_sampling(name, volume, grid, *options, may_decline=wild or unusual)


@examples(30)
@given(sides(2, 40), options, seeds)
def smooth_grids_and_repeated_planes(size, options, seed):
    """Whole vectors inside the volume take a shorter way, and an expanded axis has no stride."""
    volume = tensors.noise(1, 2, *size, seed=seed)
    matrix = torch.eye(3, 4) + tensors.noise(1, 3, 4, seed=seed) / 3
    grid = torch.nn.functional.affine_grid(matrix, [1, 1, 9, 13, 37], align_corners=False)
    for each in (volume, volume[:, :1, :1].expand(volume.shape)):
        check_sampling("smooth", each, grid, *options)


def huge_volumes():
    """Only the pages that are read or written take memory."""
    grid = 1 - tensors.noise(1, 3, 5, 7, 3).abs() / 100
    for planes, may_decline in ((1100, False), (2100, True)):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000  # The last is MAP_NORESERVE.
        memory = mmap.mmap(-1, planes << 22, flags=flags)
        volume = torch.frombuffer(memory, dtype=torch.float32).view(1, 1, planes, 1024, 1024)
        volume[..., -12:, -12:, -12:] = tensors.noise(12, 12, 12)
        assert torch.grid_sampler(volume, grid, 0, 0, False).all()
        for mode in (0, 1):
            check_sampling("huge", volume, grid, mode, 0, False, may_decline=may_decline)


@examples(150)
@given(st.data(), sides(1, 9), seeds, st.booleans(), st.booleans())
def products(data, shape, seed, fused, wild):
    grid, matrix = data.draw(grids(shape, (5, 6, 7), wild)), tensors.noise(3, 3, seed=seed)
    # The product of two floats is exact in the wider type, as it is in a fused operation.
    wider, sums = np.longdouble if fused else np.float32, np.zeros(grid.shape, "f4")
    with np.errstate(all="ignore"):
        for row in range(3):
            sums = (sums + grid.numpy()[..., row, None].astype(wider) * matrix[row].numpy()).astype(
                "f4"
            )

    def transform(library):
        return partial(affine._transform, library, grid, matrix, fused)

    check(
        "fused" if fused else "rounded",
        transform,
        torch.from_numpy(sums),
        may_decline=wild or fused,
    )
    # Whichever way this machine's BLAS has, the hook either follows it or leaves the call alone.
    for each in (matrix, matrix.T):
        check(
            "matmul",
            partial(lambda m, lib: affine._prepare(lib, grid, m), each),
            grid @ each,
            may_decline=True,
        )


def wrong_arrays_are_declined():
    volume, grid, out = torch.zeros(1, 4, 4, 4), torch.zeros(2, 2, 2, 3), torch.zeros(1, 2, 2, 2)
    for wrong in (
        (volume.double(), grid, out),
        (volume[0], grid, out),
        (volume.transpose(2, 3), grid, out),
        (volume, grid[..., :2], out),
        (volume, grid.transpose(0, 1), out),
        (volume, grid, out[:, :1]),
        (volume, grid, out.short()),
    ):
        source, points, result = map(tensors.array_of, wrong)
        arguments = source, volumes.Sampling(points, "zeros", False), "linear", result
        check(
            "wrong",
            lambda lib, a=arguments: partial(volumes.sample, lib, *a),
            None,
            may_decline=True,
        )


if __name__ == "__main__":
    any_volume()
    smooth_grids_and_repeated_planes()
    huge_volumes()
    products()
    wrong_arrays_are_declined()
    print_outcomes()
