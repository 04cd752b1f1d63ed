"""TorchIO's Compose and SubjectsDataset give the same with and without boost."""

import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import SimpleITK
import torch
import torchio as tio

sys.path.insert(0, str(Path(__file__).parents[2]))
from boost.differential import Boost, Raised
from boost.pipelines import scan, seeded

from hpcfit.runtime.integrations.torchio.preprocess import STEPS

HOOKED = [
    (tio.Transform, "__call__"),
    (tio.Compose, "apply_transform"),
    (tio.SubjectsDataset, "__getitem__"),
    (SimpleITK.ImageFileReader, "Execute"),
]
boost = Boost(["torchio", "SimpleITK"], HOOKED)
_seeds = iter(range(1000))


def case(kind=tio.Subject, **more):
    seed = next(_seeds)
    image, label = (boost.write(scan(seed, label=label), ".nii.gz") for label in (False, True))
    return kind(image=tio.ScalarImage(image), label=tio.LabelMap(label), age=seed, **more)


def fixed():
    return [
        tio.ToCanonical(),
        tio.Resample(1.5),
        tio.CropOrPad((8, 12, 16), mask_name="label"),
        tio.ZNormalization(masking_method=tio.ZNormalization.mean),
    ]


def augmenting():
    return [tio.RandomFlip((0, 1, 2)), tio.RandomNoise(p=0.5), tio.RandomAffine(), tio.OneHot(3)]


def skipped(steps, make):
    """Compare a pipeline, and return how many of its steps a later call skips."""
    entries = boost.entries()
    for seed in range(2):
        result, _ = boost.compare(seeded(make, seed))
        assert not isinstance(result, Raised), result
    ran = set()

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_name in ("__call__", "<lambda>"):
            ran.update((id(frame.f_locals.get("self")), id(frame.f_code)))

    with boost.on():
        sys.setprofile(watch)
        make()
        sys.setprofile(None)
    count = sum(id(getattr(step, "__code__", step)) not in ran for step in steps)
    assert not count or boost.entries() <= entries + 1, "the decoded files are kept as well"
    return count


def kept(steps, subject=None, then=lambda result: result, load=True, **options):
    dataset = tio.SubjectsDataset([subject or case()], tio.Compose(steps, **options), load)
    return skipped(steps, lambda: then(dataset[0]))


def the_usual_pipelines():
    assert kept(fixed() + augmenting()) == kept(fixed()) == kept(fixed(), load=False) == 4
    assert kept(fixed(), case(grade=torch.tensor([1.0]), notes={"site": ["a"]})) == 4
    assert kept(fixed(), copy=False) == kept([tio.Compose(fixed()), *augmenting()]) + 3 == 4
    steps, subject = fixed() + augmenting(), case()
    assert skipped(steps, lambda: tio.Compose(steps)(subject)) == 4
    assert not subject.image._loaded


def history_and_inversion():
    def back(subject):
        return repr(subject.history), subject.apply_inverse_transform(warn=False)

    assert kept(fixed() + augmenting(), then=back) == 4


def every_step():
    steps = [
        tio.Compose([tio.Resample(2), tio.Resample("image", antialias=True)]),
        tio.Resize(9),
        tio.Crop(2),
        tio.Pad((1, 2, 3), padding_mode="reflect", include=["image"]),
        tio.EnsureShapeMultiple(8),
        tio.CopyAffine("image"),
        tio.RescaleIntensity(percentiles=(1, 99), keep={"image": "original"}),
        tio.HistogramStandardization({"image": np.linspace(0, 100, 13)}),
        tio.Clamp(0, 100, copy=False),
        tio.Mask("label"),
        tio.OneHot(),
        tio.RemapLabels({1: 2, 2: 1}),
        tio.RemoveLabels([1]),
        tio.SequentialLabels(),
        *([tio.ToOrientation("PIL")] if hasattr(tio, "ToOrientation") else []),
    ]
    subject = case()
    for step in steps:
        assert kept([step, tio.RandomNoise()], subject) == 1, step
    tried = {step.name for step in steps + fixed()}
    assert tried == {name for name in STEPS if hasattr(tio, name)}


def changes_are_noticed():
    subject, steps = case(), fixed()
    dataset, results = tio.SubjectsDataset([subject], tio.Compose(steps)), []
    read = seeded(lambda: dataset[np.int64(-1)])
    for change in (
        lambda: None,
        lambda: subject.label.path.write_bytes(scan(999, label=True)),
        lambda: setattr(steps[1], "target", 2),
        lambda: subject.update(age=-1),
    ):
        change()
        for by_status in (False, True):
            result = boost.assert_hit(read, by_status=by_status)
        assert result not in results
        results.append(result)

    def survive():
        try:
            return dataset[0]
        except Exception as error:
            return repr(error)

    subject.image.path.write_bytes(b"no scan")
    assert "not understood" in str(boost.assert_passes_through(seeded(survive)))
    assert "IndexError" in boost.assert_passes_through(lambda: dataset[1])


def what_ends_the_prefix():
    class Noisy(tio.Clamp):
        def clamp(self, tensor):
            return tensor + torch.rand(1)

    reference = case().image
    for step in (
        Noisy(),
        lambda subject: subject,
        tio.Lambda(lambda tensor: tensor + torch.rand(1)),
        tio.Clamp(0, p=0.5),
        tio.ZNormalization(masking_method=lambda tensor: tensor > torch.rand(1)),
        tio.Resample(reference),
        tio.Resample(reference.path),
        tio.Resample(str(reference.path)),
        tio.Pad(0, padding_mode="empty"),
        *([tio.CropOrPad(6, location="random")] if hasattr(tio.CropOrPad(1), "location") else []),
    ):
        assert kept([tio.ToCanonical(), step, tio.Clamp(0)]) == 1, step
    with chdir(boost.files):
        Path("label.nii.gz").write_bytes(scan())
        assert kept([tio.ToCanonical(), tio.Resample("label.nii.gz")]) == 1


def what_is_not_kept():
    class Patient(tio.Subject):
        pass

    loaded = case()
    loaded.load()
    loaded.image.data[0, 5] = 7
    own_reader = tio.ScalarImage(case().image.path, reader=lambda p: tio.io.read_image(p))
    for subject in (case(Patient), loaded, case(other=own_reader)):
        assert kept(fixed(), subject) == 0
    assert kept(fixed(), keep={"image": "original"}) == 0
    with mock.patch.object(tio.Resample, "_get_sigmas", lambda *args: None):
        assert kept(fixed()) == 0
    # Resize replaces -1 in its own argument, so the first subject decides for all.
    resize, subject = tio.Resize((-1, 18, 12)), case()
    for _ in range(2):
        resize.target_shape[0] = -1
        with boost.on():
            tio.SubjectsDataset([subject], tio.Compose([resize]))[0]
        assert resize.target_shape[0] == 20


if __name__ == "__main__":
    torch.set_num_threads(1)
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    the_usual_pipelines()
    history_and_inversion()
    every_step()
    changes_are_noticed()
    what_ends_the_prefix()
    what_is_not_kept()
