"""Each instruction set gives the bits of nnU-Net's packages: kernels_nnunet.py LIBRARY RELEASES."""

import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import blosc2
import numpy as np
import torch
from boost.differential import installed_hook
from c_kernels.cases import check, grids, laid_out, sides
from c_kernels.checking import LIBRARIES, examples, print_outcomes, seeds
from hypothesis import given
from hypothesis import strategies as st

from hpcfit.runtime.hooks import hook
from hpcfit.runtime.integrations import HOOKS, acvl_utils
from hpcfit.runtime.integrations.torch import tensors


def hooked(folder):
    """Import a release, and return its module and each hook's kernel for each instruction set."""
    package = folder.name.partition("=")[0].replace("-", "_")
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
    rows, kernels = [row for row in HOOKS if row.name.startswith(f"{package}.")], {}
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):
        module = import_module(rows[0].modules[0])
    assert module.__file__.startswith(str(folder))
    for row in rows:
        adapter = import_module(f"hpcfit.runtime.integrations.{row.adapter.partition(':')[0]}")
        for library in LIBRARIES.values():
            with (
                mock.patch.object(adapter, "kernels_for", return_value=library),
                mock.patch.object(adapter, "replace_with_kernel") as replace,
            ):
                hook.adapt(row, "hpcfit.runtime.integrations", module, installed_hook(row.name, ""))
            if replace.called:
                kernels.setdefault(row.name.partition(".")[2], {})[library] = replace.call_args[0][
                    2
                ]
    return module, kernels


@st.composite
def segmentations(draw, size):
    """Noise, or blocks within which whole vectors have one label."""
    pool = st.sampled_from([-32768, -1, 0, 0, 1, 2, 3, 13, 32767])
    labels, block = (
        torch.tensor(draw(st.lists(pool, min_size=1, max_size=6))),
        draw(st.sampled_from([1, 1, 4])),
    )
    picks = (tensors.noise(draw(st.integers(1, 2)), *size, seed=draw(seeds)) + 1) / 2.001
    planes = [torch.arange(side) // block for side in size]
    picks = picks[:, planes[0]][:, :, planes[1]][..., planes[2]]
    return draw(laid_out(labels[(picks * len(labels)).long()].to(torch.int16)))


def compare_spatial(name, spatial, kernels, number):
    known = spatial.SpatialTransform.__init__.__code__.co_varnames
    has_grid = hasattr(spatial.SpatialTransform, "_get_base_grid_clone")
    settings = {
        "border_mode_seg": ["zeros", "border", "reflection"] + ["constant"] * 3 * has_grid,
        "padding_value_seg": [-1, -1, 0, 2.0, 99],
        "align_corners": [False, False, True],
        "seg_tiebreak": ["nearest", "lowest", "highest"],
        "bg_style_seg_sampling": [False] + [True] * ("seg_tiebreak" in known),
    }
    drawn = {key: st.sampled_from(values) for key, values in settings.items() if key in known}

    @examples(number)
    @given(st.data(), sides(2, 9), sides(2, 8), st.fixed_dictionaries(drawn), seeds)
    def labels(data, size, patch, options, seed):
        transform = spatial.SpatialTransform(patch, 0, False, **options)
        volume, wild = data.draw(segmentations(size)), has_grid and seed % 10 == 1
        turn = tensors.noise(3, 3, seed=seed).numpy() * data.draw(st.sampled_from([0, 1e-4, 0.4]))
        params = {
            "grid": data.draw(laid_out(data.draw(grids(patch, size, wild)))),
            "affine": np.eye(3) * data.draw(st.sampled_from([0.2, 0.5, 1, 1.5])) + turn,
            "elastic_offsets": tensors.noise(*patch, 3) if seed % 4 == 1 else None,
            "center_location_in_pixels": [side / 2 + seed % 3 / 4 for side in size],
        }
        expected = transform._apply_to_segmentation(volume, **params)

        def prepare(library):
            return kernels["labels"][library].prepare(transform, volume, **params)

        check(f"{name} labels", prepare, expected, may_decline=wild)

    @examples(number // 8)
    @given(st.data(), sides(1, 300), sides(1, 8), st.booleans())
    def grid_steps(data, size, patch, align_corners):
        grid = data.draw(grids(patch, size, wild=True))
        if "grid" in kernels:
            expected = spatial._convert_my_grid_to_grid_sample_grid(divided := grid.clone(), size)

            def convert(library):
                result = kernels["grid"][library].prepare(own := grid.clone(), size)()
                return lambda: torch.stack([result, own])

            check(f"{name} grid", convert, torch.stack([expected, divided]))
        if "outside" in kernels:
            transform = spatial.SpatialTransform(patch, 0, False, align_corners=align_corners)
            expected = transform._compute_out_of_bounds_mask(grid, size)
            check(
                f"{name} outside",
                lambda lib: kernels["outside"][lib].prepare(transform, grid, size),
                expected,
            )

    labels()
    grid_steps()


def compare_padding(name, module, kernels):
    casts = [{}] + [{"cast_cropped_to": np.int16}] * name.endswith("0.2.6")

    @examples(150)
    @given(st.data(), sides(3, 9), sides(-5, 1), sides(6, 14), st.sampled_from([0, -1, 7]), seeds)
    def padding(data, size, starts, lengths, value, seed):
        tensor = data.draw(laid_out(tensors.noise(1 + seed % 3, *size, seed=seed) * 100))
        dtype = data.draw(st.sampled_from([None, "f2", "f8", "i1", "i2", ">f4", "u1"]))
        image = tensor.numpy().astype(dtype or "f4", copy=False)
        if data.draw(st.booleans()) and dtype != ">f4":
            image = blosc2.asarray(np.ascontiguousarray(image))
        box = [
            [np.int64(start), start + length] for start, length in zip(starts, lengths, strict=True)
        ]
        named = data.draw(st.sampled_from(casts))
        expected = module.crop_and_pad_nd(image, box, value, **named)

        def prepare(library):
            return kernels["pad"][library].prepare(image, box, value, **named)

        check(f"{name} pad", prepare, expected, may_decline=True, same=acvl_utils._same_arrays)

    padding()


if __name__ == "__main__":
    for folder in sorted(Path(sys.argv[2]).iterdir()):
        if folder.name.startswith("pillow"):
            continue
        module, kernels = hooked(folder)
        if "pad" in kernels:
            compare_padding(folder.name, module, kernels)
        else:
            compare_spatial(folder.name, module, kernels, 800 if "0.3.6" in folder.name else 160)
    print_outcomes()
