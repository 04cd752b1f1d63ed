"""MONAI's Compose gives the same with and without boost."""

import copy
import gc
import pickle
import sys
import weakref
from pathlib import Path
from unittest import mock

import monai
import nibabel
import numpy as np
import torch
from monai import transforms as t

sys.path.insert(0, str(Path(__file__).parents[2]))
from boost.differential import Boost, Raised, encoded, picture
from boost.pipelines import scan, seeded

from hpcfit.runtime.boost.preprocess import results as boost_results
from hpcfit.runtime.integrations.monai.preprocess import STEPS

boost = Boost(
    ["monai", "nibabel.arrayproxy"],
    [(t.Compose, "__call__"), (nibabel.arrayproxy.ArrayProxy, "_get_unscaled")],
)
BOTH = ["image", "label"]
_seeds = iter(range(1000))


def case(**options):
    seed = next(_seeds)
    image, label = (scan(seed, label=label, **options) for label in (False, True))
    return {"image": str(boost.write(image, ".nii.gz")), "label": boost.write(label, ".nii.gz")}


def loading(**options):
    return [t.LoadImaged(BOTH, **options), t.EnsureChannelFirstd(BOTH)]


def spleen(pixdim=(1.5, 1.5, 2.0), **options):
    return [
        *loading(**options),
        t.ScaleIntensityRanged("image", -57, 164, 0.0, 1.0, clip=True),
        t.CropForegroundd(BOTH, source_key="image", allow_smaller=True),
        t.Orientationd(BOTH, axcodes="RAS"),
        t.Spacingd(BOTH, pixdim=pixdim, mode=("bilinear", "nearest")),
    ]


def augmenting():
    return [
        t.RandCropByPosNegLabeld(BOTH, "label", (4, 4, 4), num_samples=2, image_key="image"),
        t.RandFlipd(BOTH, 0.5),
        t.RandShiftIntensityd("image", 0.1, prob=1),
    ]


def reading(compose, item, then=lambda result: result):
    def make():
        compose.set_random_state(3)
        return then(compose(item)), compose.R.rand()

    return seeded(make, step_ids=set(ids_within(compose)))


def ids_within(step):
    yield id(step)
    for part in (*vars(step).values(), *getattr(step, "transforms", ())):
        if isinstance(part, t.Transform):
            yield from ids_within(part)


def kept(steps, item=None, then=lambda result: result, **options):
    """Compare a pipeline, and return how many of its steps a later call skips."""
    compose, item, entries = t.Compose(steps, **options), item or case(), boost.entries()
    result, _ = boost.compare(reading(compose, item, then))
    assert not isinstance(result, Raised), result
    ran, apply = set(), t.compose.apply_transform

    def watch(frame, event, _):
        if event == "call" and frame.f_code is apply.__code__:
            ran.add(id(frame.f_locals["transform"]))

    with boost.on():
        sys.setprofile(watch)
        compose(item)
        sys.setprofile(None)
    skipped = sum(id(step) not in ran for step in steps)
    assert not skipped or boost.entries() <= entries + 1, "the decoded files are kept as well"
    return skipped


def the_tutorial():
    for options in ({}, {"image_only": False}, {"dtype": None}, {"reader": "NibabelReader"}):
        assert kept(spleen(**options) + augmenting()) == 6, options
    assert kept(spleen(), case(order=">")) == kept(spleen(), case(spacing=(1.5, 1.5, 2))) == 6
    monai.data.set_track_meta(False)
    assert kept([t.LoadImaged(BOTH), t.Flipd(BOTH)]) == 2
    monai.data.set_track_meta(True)


def every_step():
    steps = [
        t.EnsureTyped(BOTH, "numpy"),
        t.EnsureTyped(BOTH, dtype=torch.float16, track_meta=False),
        t.ToTensord(BOTH),
        t.ToNumpyd(BOTH),
        t.CastToTyped(BOTH, (np.float64, torch.uint8)),
        t.SqueezeDimd(BOTH),
        t.RepeatChanneld(BOTH, 2),
        t.Transposed(BOTH, (0, 2, 1, 3)),
        t.Identityd(BOTH),
        t.ConcatItemsd(BOTH, "both"),
        t.CopyItemsd("label", names="copy"),
        t.MapLabelValued("label", [1, 2], [2, 1]),
        t.LabelToMaskd("label", [1]),
        t.AsDiscreted("label", to_onehot=3),
        t.FgBgToIndicesd("label", image_key="image"),
        t.ConvertToMultiChannelBasedOnBratsClassesd("label"),
        t.Resized(BOTH, (9, 8, 7), anti_aliasing=True),
        t.Flipd(BOTH, 1),
        t.Rotate90d(BOTH),
        t.ScaleIntensityd("image"),
        t.ScaleIntensityRangePercentilesd("image", 5, 95, 0, 1),
        t.NormalizeIntensityd("image", nonzero=True, channel_wise=True),
        t.NormalizeIntensityd("image", np.array([2.0]), [3.0], channel_wise=True),
        t.ShiftIntensityd("image", 2.5),
        t.ThresholdIntensityd("image", 0),
        t.AdjustContrastd("image", 2),
        t.GaussianSmoothd("image", 1.0),
        t.SpatialCropd(BOTH, roi_start=(1, 2, 3), roi_end=(9, 9, 9)),
        t.CenterSpatialCropd(BOTH, 6),
        t.Padd(BOTH, t.Pad([(0, 0), (1, 1), (0, 2), (0, 0)])),
        t.SpatialPadd(BOTH, 24, mode="reflect"),
        t.BorderPadd(BOTH, 2),
        t.DivisiblePadd(BOTH, 16),
        t.ResizeWithPadOrCropd(BOTH, 16),
    ]
    item = case()
    for step in steps:
        assert kept([*loading(), step], item) == 3, step
    tried = {type(step).__name__[:-1] for step in steps + spleen()}
    assert set(STEPS) - tried == {"SpatialResample"}  # Spacing has one inside.


def other_inputs():
    item = case()
    for name in (item["image"], item["label"]):
        steps = [t.LoadImage(ensure_channel_first=True), t.Spacing(2), t.RandFlip(0.5)]
        assert kept(steps, name) == 2
    # The loader returns a pair, which the next step may get whole.
    for map_items in (True, False):
        steps = [t.LoadImage(image_only=False), t.EnsureType()]
        boost.compare(reading(t.Compose(steps, map_items), item["image"]))
    channels = {"image": [item["image"], case()["image"]], "label": item["label"]}
    assert kept(spleen(), channels) == 6
    np.save(array := boost.files / "array.npy", np.arange(600.0).reshape(20, 30))
    photo = boost.write(encoded(picture("RGB", (30, 20), 0), "PNG"), ".png")
    assert kept([*loading(), t.Resized(BOTH, (8, 8))], {"image": photo, "label": array}) == 3
    assert kept([*spleen(), t.ToTensord("grade")], case() | {"grade": 1}) == 7
    assert kept([*loading(), t.ShiftIntensityd("image", torch.tensor(2.0))]) == 3


def items_with_the_same_files_share_a_result():
    item, compose, own = case(), t.Compose(spleen()), object()
    boost.assert_hit(reading(compose, item))
    entries = boost.entries()
    for other in ({"fold": 1} | item, item | {"centre": [1, 2], "own": own}):
        boost.assert_hit(reading(compose, other))
    with boost.on():
        assert compose(other)["centre"] is other["centre"]
    assert boost.entries() == entries


def another_process_can_invert():
    """An equal pipeline has other ids, by which MONAI matches the history to the steps."""
    item, first = case(), t.Compose(spleen())
    boost.assert_hit(reading(first, item))
    entries = boost.entries()
    for other in (t.Compose(spleen()), pickle.loads(pickle.dumps(first)), copy.deepcopy(first)):
        boost.assert_hit(reading(other, item))
        back = boost.assert_hit(
            reading(other, item, lambda x, o=other: o.inverse(x)["label"].array)
        )
        assert "(1, 20, 18, 12)" in str(back)
    assert boost.entries() == entries


def changes_are_noticed():
    item, steps = case(), spleen()
    read, results = reading(t.Compose(steps), item), []

    def is_new():
        for by_status in (False, True):
            result = boost.assert_hit(read, by_status=by_status)
        assert result not in results
        results.append(result)

    is_new()
    for change in (
        lambda: item["label"].write_bytes(scan(999, label=True)),
        lambda: Path(item["image"]).write_bytes(scan(998)),
        lambda: setattr(steps[2].scaler, "a_max", 100),
        lambda: steps[5].spacing_transform.pixdim.fill(3),
        lambda: setattr(steps[4].ornt_transform, "tracing", False),
    ):
        change()
        is_new()
    for change in (
        lambda: torch.set_num_threads(3),
        lambda: torch.set_default_dtype(torch.float64),
    ):
        entries = boost.entries()
        change()
        boost.assert_hit(read)
        assert boost.entries() == entries + 1
    torch.set_num_threads(1), torch.set_default_dtype(torch.float32)
    Path(item["image"]).write_bytes(scan()[:200])
    assert isinstance(boost.assert_passes_through(read), Raised)
    Path(item["image"]).unlink()
    assert isinstance(boost.assert_passes_through(read), Raised)


def what_ends_the_prefix():
    class Noisy(t.Flipd):
        def __call__(self, data, lazy=None):
            return data | {"image": data["image"] + torch.rand(1)}

    patched = t.Flipd(BOTH)
    patched.flipper = lambda image, lazy: image + torch.rand(1)
    for step in (
        Noisy(BOTH),
        patched,
        lambda data: data,
        t.Lambdad("image", lambda image: image + torch.rand(1)),
        t.CropForegroundd(BOTH, "image", select_fn=lambda image: image > torch.rand(1)),
        t.RandFlipd(BOTH),
        t.SpatialPadd(BOTH, 1, mode="empty"),
    ):
        assert kept([*loading(), step, t.Flipd(BOTH)]) == 2, step
    assert kept(spleen(), lazy=True) == 3
    assert kept([*spleen(), t.Flipd(BOTH, lazy=True), t.Flipd(BOTH)], lazy=None) == 6
    assert kept([lambda data: data, *spleen()]) == 0

    class Reader(monai.data.NibabelReader):
        pass

    assert kept(spleen(reader=Reader())) == 0
    for owner, name in ((t.Spacing, "__call__"), (t.spatial.array, "orientation")):
        with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)):
            assert kept(spleen()) == 0
    with torch.autocast("cpu"):
        assert kept(loading()) == 0
    # The tensor shares the memory of the caller's array.
    assert kept([*loading(), t.ToTensord("box")], case() | {"box": np.ones(4)}) == 0


def a_cachedataset_is_not_kept_twice():
    with boost.on(), mock.patch.object(boost_results, "describe", side_effect=AssertionError):
        for steps in (spleen(), spleen() + augmenting()):
            assert monai.data.CacheDataset([case()], t.Compose(steps), progress=False)[0]


def a_result_is_freed_at_once():
    item, compose = case(), t.Compose(spleen())
    gc.disable()
    with boost.on():
        for _ in range(2):
            assert weakref.ref(compose(item)["image"])() is None
    gc.enable()


if __name__ == "__main__":
    torch.set_num_threads(1)
    the_tutorial()
    every_step()
    other_inputs()
    items_with_the_same_files_share_a_result()
    another_process_can_invert()
    changes_are_noticed()
    what_ends_the_prefix()
    a_cachedataset_is_not_kept_twice()
    a_result_is_freed_at_once()
