"""hpcfit.cache keeps MONAI's MetaTensors whole, and shares them between jobs."""

import os
import shutil
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import torch
from monai import transforms
from monai.data import DataLoader, Dataset, MetaTensor

import hpcfit


def volumes(folder, *more):
    steps = [
        transforms.LoadImaged("image", ensure_channel_first=True),
        transforms.Spacingd("image", (2, 2, 2)),
        transforms.CropForegroundd("image", "image"),
        transforms.NormalizeIntensityd("image"),
    ]
    rows = [{"image": str(path)} for path in sorted(folder.iterdir())]
    return Dataset(rows, transforms.Compose([*steps, *more]))


def main(root):
    (root / "job1").mkdir()
    for index in range(8):
        values = np.random.default_rng(index).random((12, 12, 12), "f4")
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), root / "job1" / f"{index}.nii.gz")
    shutil.copytree(root / "job1", root / "job2")

    draws = []
    os.environ["_HPCFIT_DATA_SOURCE"] = str(root / "job1")
    for job in ("job1", "job2"):
        os.environ["HPCFIT_DATA"] = str(root / job)
        plain = volumes(root / job)
        cached = hpcfit.cache(plain, key="scans", folder=root / "cache")
        got, expected = cached[3]["image"], plain[3]["image"]
        assert type(got) is MetaTensor
        torch.testing.assert_close(got, expected)
        assert torch.equal(got.affine, expected.affine) and got.meta.keys() == expected.meta.keys()
        assert got.meta["filename_or_obj"] == str(root / job / "3.nii.gz")
        assert plain.transform.inverse(cached[3])["image"].shape == (1, 12, 12, 12)

        # Its transforms have generators of their own, which each process seeds differently.
        rotate = transforms.RandRotated("image", range_x=1, prob=0.5)
        noisy = volumes(root / job, rotate, transforms.RandGaussianNoised("image", prob=1))
        drawn = hpcfit.cache(noisy, key="draws", folder=root / "cache", epochs=2)
        draws.append([drawn.set_epoch(epoch) or drawn[3]["image"].sum().item() for epoch in (0, 1)])
    assert draws[0] == draws[1] and len(set(draws[0])) == 2
    assert len(list(root.glob("cache/*.cache"))) == 2

    cached.transform = transforms.RandSpatialCropd("image", (4, 4, 4), random_size=False)
    (batch,) = DataLoader(cached, batch_size=8, num_workers=1)
    assert batch["image"].shape == (8, 1, 4, 4, 4) and batch["image"].affine.shape == (8, 4, 4)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
