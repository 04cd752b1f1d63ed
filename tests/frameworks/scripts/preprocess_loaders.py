"""Prints a digest of each loader's batches, and the entries and hits that it adds to the store."""

import hashlib
import json
import os
import sys
from pathlib import Path

import monai
import torch
import torchio as tio
from monai import transforms as t
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "boost"))
from pipelines import scan

BOTH, LOADING = ["image", "label"], {"batch_size": 2, "shuffle": True, "num_workers": 2}


def loaders():
    Path("photos/class").mkdir(parents=True, exist_ok=True)
    cases = [{name: f"{index}-{name}.nii.gz" for name in BOTH} for index in range(4)]
    for index, case in enumerate(cases):
        for name, path in case.items():
            Path(path).write_bytes(scan(index, label=name == "label"))
        v1.ToPILImage()(torch.rand(3, 60, 80)).save(f"photos/class/{index}.jpg")
    steps = [
        t.LoadImaged(BOTH, ensure_channel_first=True),
        t.Orientationd(BOTH, "RAS"),
        t.Spacingd(BOTH, 1.5),
        t.RandSpatialCropd(BOTH, 8),
    ]
    yield "monai", monai.data.DataLoader(monai.data.Dataset(cases, t.Compose(steps)), **LOADING)
    subjects = [
        tio.Subject(image=tio.ScalarImage(case["image"]), label=tio.LabelMap(case["label"]))
        for case in cases
    ]
    compose = tio.Compose([tio.ToCanonical(), tio.Resample(1.5), tio.RandomNoise(p=0.5)])
    yield "torchio", tio.SubjectsLoader(tio.SubjectsDataset(subjects, compose), **LOADING)
    compose = v1.Compose([v1.Resize(40), v1.CenterCrop(32), v1.ToTensor(), v1.Normalize(0.5, 0.2)])
    yield "v1", DataLoader(datasets.ImageFolder("photos", compose), **LOADING)
    compose = v2.Compose([v2.Resize(40), v2.RandomCrop(32), v2.PILToTensor()])
    yield "v2", DataLoader(datasets.ImageFolder("photos", compose), **LOADING)


def content(batch):
    if isinstance(batch, torch.Tensor):
        return batch.numpy().tobytes()
    parts = batch.values() if isinstance(batch, dict) else batch if type(batch) is list else ()
    return b"".join(map(content, parts))


def stored():
    if folder := os.environ.get("_HPCFIT_NODE_DIR"):
        from hpcfit.runtime.boost.decode import statistics

        if found := statistics(folder):
            return found.entries, found.hits
    return 0, 0


if __name__ == "__main__":
    monai.utils.set_determinism(0)
    results = {}
    for name, loader in loaders():
        before, batches = stored(), [content(batch) for _ in range(3) for batch in loader]
        added = (now - then for now, then in zip(stored(), before, strict=True))
        results[name] = [hashlib.sha256(b"".join(batches)).hexdigest(), *added]
    print(json.dumps(results))
