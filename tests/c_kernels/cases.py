"""What the comparisons with torch and with nnU-Net's packages share."""

from functools import partial

import torch
from c_kernels import checking
from c_kernels.checking import seeds
from hypothesis import strategies as st

from hpcfit.runtime.integrations.torch import tensors

tensors.LEAST_POINTS = 1
check = partial(checking.check, same=tensors.same_tensors)

INFINITY, NAN = float("inf"), float("nan")
HARMLESS = [0.0, -0.0, 1.0, -1.0, 1e-40, -1e-30, 37.5, -4099.25]
WILD = [NAN, INFINITY, -INFINITY, 3e38, -3e38, 1e7, -5e9]


def sides(least, most):
    return st.tuples(*[st.integers(least, most)] * 3)


def sprinkled(tensor, values, seed):
    generator = torch.Generator().manual_seed(seed)
    for value in values:
        tensor.view(-1)[torch.randint(tensor.numel(), (2,), generator=generator)] = value
    return tensor


@st.composite
def grids(draw, shape, size, wild=False):
    """Points that are random, on a lattice of voxels and their midpoints, or next to those."""
    seed, reach = draw(seeds), draw(st.sampled_from([0.3, 0.9, 1.0, 1.5, 9.0, 3000.0]))
    grid = tensors.noise(*shape, 3, seed=seed) * reach
    if steps := draw(st.integers(0, 2)):
        lattice = (torch.tensor(size[::-1]) - draw(st.integers(0, 1))).clamp(min=1) * steps
        grid = (grid * lattice).round() / lattice
        grid += tensors.noise(*shape, 3, seed=seed + 1) * draw(st.sampled_from([0, 0, 1e-7, 1e-4]))
    special = st.sampled_from(HARMLESS + WILD if wild else HARMLESS[:6])
    return sprinkled(grid, draw(st.lists(special, max_size=3)), seed)


@st.composite
def laid_out(draw, tensor):
    """The same values, contiguous, within a larger tensor, with gaps, or with axes swapped."""
    how = draw(st.sampled_from(["contiguous", "contiguous", "inner", "gaps", "swapped"]))
    if how == "swapped":
        order = draw(st.permutations(range(tensor.ndim)))
        back = [order.index(axis) for axis in range(tensor.ndim)]
        return tensor.permute(*order).contiguous().permute(*back)
    if how == "contiguous":
        return tensor
    step = 2 if how == "gaps" else 1
    larger = torch.full([step * side + 2 for side in tensor.shape], 77, dtype=tensor.dtype)
    return larger[(slice(1, -1, step),) * tensor.ndim].copy_(tensor)
