"""What the comparisons with torch and with nnU-Net's packages share. argv[1] is the library."""

import sys
from collections import Counter
from pathlib import Path

import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from hpcfit.kernels import build
from hpcfit.kernels.library import Declined, Library
from hpcfit.runtime.integrations.torch import tensors

tensors.LEAST_POINTS = 1
_every = (Library(Path(sys.argv[1]), name) for name in build.INSTRUCTION_SETS)
LIBRARIES = {each.instruction_set: each for each in _every}
"""One for each instruction set that this CPU has."""
outcomes = Counter()

INFINITY, NAN = float("inf"), float("nan")
HARMLESS = [0.0, -0.0, 1.0, -1.0, 1e-40, -1e-30, 37.5, -4099.25]
WILD = [NAN, INFINITY, -INFINITY, 3e38, -3e38, 1e7, -5e9]
seeds = st.integers(0, 2**31)


def examples(number):
    checks = list(HealthCheck)
    options = {"derandomize": True, "deadline": None, "database": None}
    return settings(max_examples=number, suppress_health_check=checks, **options)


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


def check(name, prepare, expected, *, may_decline=False, same=tensors.same_tensors):
    """`prepare` gets a library. Every instruction set must give the expected bits, or decline."""
    for instruction_set, library in LIBRARIES.items():
        try:
            found = prepare(library)()
        except Declined as reason:
            assert may_decline, f"{instruction_set} declined {reason}"
            outcomes[name, "declined"] += 1
        else:
            assert same(found, expected), f"{instruction_set}: {found}\nis not\n{expected}"
            outcomes[name, "served"] += 1


def print_outcomes():
    for (name, outcome), number in sorted(outcomes.items()):
        print(name, outcome, number // len(LIBRARIES))
