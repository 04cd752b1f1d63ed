"""nnU-Net's own loader, augmentation and worker, with a sleep in place of the GPU's step.

It knows nothing of hpcfit. `make` writes cases as nnU-Net's preprocessing leaves them, and `train`
prints the samples, seconds, CPU seconds, the worker's peak MiB and a digest of the batches:

    python benchmarks/nnunet_training.py make FOLDER ct
    python benchmarks/nnunet_training.py train FOLDER
"""

import argparse
import json
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from batchgenerators.dataloading.nondet_multi_threaded_augmenter import (
    NonDetMultiThreadedAugmenter,
)
from boost_data import scan
from boost_training import use
from nnunetv2.training.data_augmentation.compute_initial_patch_size import get_patch_size
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader
from nnunetv2.training.dataloading.nnunet_dataset import comp_blosc2_params, nnUNetDatasetBlosc2
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.label_handling.label_handling import LabelManager

# The shape of a case, and its number of labels beside the background.
CASES = {"ct": ((1, 224, 256, 256), 13), "mr": ((4, 140, 172, 140), 3)}
# The patch, the batch size and the largest rotation, as nnU-Net plans them for such cases.
CONFIGURATIONS = {"3d_fullres": ((128, 128, 128), 2, np.pi / 6), "2d": ((256, 256), 49, np.pi)}


def organs(rng: np.random.Generator, shape: tuple[int, ...], number: int) -> np.ndarray:
    """Overlapping ellipsoids, one for each label."""
    labels, axes = np.zeros(shape, "i1"), np.ogrid[tuple(slice(side) for side in shape)]
    for label in range(1, number + 1):
        centre, radii = rng.uniform(0.3, 0.7, 3) * shape, rng.uniform(0.06, 0.18, 3) * shape
        distance = sum(((at - c) / r) ** 2 for at, c, r in zip(axes, centre, radii, strict=True))
        labels[distance < 1] = label
    return labels[None]


def make(args: argparse.Namespace) -> None:
    shape, number = CASES[args.case]
    for index in range(2):
        rng = np.random.default_rng(index)
        data, labels = (scan(rng, shape) / 500 - 2).astype("f4"), organs(rng, shape[1:], number)
        layout = {}
        for name, array in (("", data), ("_seg", labels)):
            patch = CONFIGURATIONS[args.configuration][0]
            parts = comp_blosc2_params(array.shape, patch, array.itemsize)
            layout[f"blocks{name}"], layout[f"chunks{name}"] = parts
        places = {label: np.argwhere(labels == label)[::100] for label in range(1, number + 1)}
        path = str(args.folder / f"case{index}")
        nnUNetDatasetBlosc2.save_case(data, labels, {"class_locations": places}, path, **layout)


def make_loader(folder: Path, configuration: str) -> nnUNetDataLoader:
    patch, batch_size, angle = CONFIGURATIONS[configuration]
    angles, axes = (-angle, angle), tuple(range(len(patch)))
    scales = [[0.5**level] * len(patch) for level in range(5)]
    transforms = nnUNetTrainer.get_training_transforms(patch, angles, scales, axes, False)
    # The blur would choose between a convolution and an FFT by timing both, and they round
    # differently. Every run gets the convolution, so that runs can be compared.
    for step in transforms.transforms:
        if hasattr(inner := getattr(step, "transform", None), "benchmark"):
            inner.benchmark = False
    return nnUNetDataLoader(
        nnUNetDatasetBlosc2(str(folder)),
        batch_size,
        get_patch_size(patch, angles, angles, angles, (0.85, 1.25)),
        patch,
        LabelManager({"background": 0, "organ": 1}, None),
        oversample_foreground_percent=0.33,
        transforms=transforms,
    )


def checksum(batch: dict[str, Any], before: int) -> int:
    for tensor in (batch["data"], *batch["target"]):
        before = zlib.crc32(tensor.numpy(), before)
    return before


def train(args: argparse.Namespace) -> None:
    torch.manual_seed(0)  # Some draws cost ten times as much as others, so all runs get the same.
    loader = make_loader(args.folder, args.configuration)
    batches = NonDetMultiThreadedAugmenter(loader, None, 1, 3, seeds=[0], wait_time=0.002)
    for _ in range(args.warm_up):
        next(batches)
    digest, checking, before, start = 0, 0.0, use()[0], time.perf_counter()
    for _ in range(args.batches):
        batch, began = next(batches), time.thread_time()
        digest = checksum(batch, digest)
        checking += time.thread_time() - began
        time.sleep(args.step)
    seconds, (cpu, peak) = time.perf_counter() - start, use()
    batches._finish()  # As nnU-Net's trainer does.
    samples = args.batches * loader.batch_size
    print(json.dumps([samples, seconds, cpu - before - checking, peak, digest]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["make", "train"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("case", choices=CASES, nargs="?", default="ct")
    parser.add_argument("--configuration", choices=CONFIGURATIONS, default="3d_fullres")
    parser.add_argument("--warm-up", type=int, default=4, help="batches that are not measured")
    parser.add_argument("--batches", type=int, default=24)
    parser.add_argument("--step", type=float, default=0, help="the seconds of a step")
    given = parser.parse_args()
    {"make": make, "train": train}[given.action](given)
