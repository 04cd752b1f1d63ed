"""A training script for each of boost's benchmarks, with a sleep in place of the GPU's step.

It knows nothing of hpcfit. It prints the samples, seconds, CPU seconds and peak MiB of each epoch:

    python benchmarks/boost_training.py pillow FOLDER --num-workers 2
"""

import argparse
import json
import random
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

SIDE, PATCH = 224, 64
IMAGE_BATCH, VOLUME_BATCH = 16, 2
IMAGE_KINDS = ("pillow", "timm", "dali")
VOLUME_KINDS = ("nibabel", "npz")


class Files(Dataset[torch.Tensor]):
    def __init__(self, files: list[str], read: Callable[[str], torch.Tensor]) -> None:
        self.files, self.read = files, read

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.read(self.files[index])


def read_image(path: str) -> torch.Tensor:
    """A random square of two thirds of the height, resized."""
    image = Image.open(path).convert("RGB")
    side = image.height * 2 // 3
    left, top = random.randrange(image.width - side), random.randrange(image.height - side)
    crop = image.crop((left, top, left + side, top + side))
    return torch.from_numpy(np.array(crop.resize((SIDE, SIDE), Image.Resampling.BILINEAR)))


def patch_of(volume: np.ndarray) -> torch.Tensor:
    corner = [random.randrange(side - PATCH) for side in volume.shape]
    return torch.from_numpy(volume[tuple(slice(at, at + PATCH) for at in corner)].astype("f4"))


def read_nifti(path: str) -> torch.Tensor:
    import nibabel

    return patch_of(np.asanyarray(nibabel.load(path).dataobj))


def read_npz(path: str) -> torch.Tensor:
    with np.load(path) as archive:
        return patch_of(archive["volume"])


def timm_loader(folder: Path, workers: int) -> Iterable[Any]:
    """With the defaults of timm's train.py."""
    from timm.data import create_dataset, create_loader

    return create_loader(
        create_dataset("", str(folder)),
        (3, SIDE, SIDE),
        IMAGE_BATCH,
        is_training=True,
        interpolation="random",
        num_workers=workers,
        device=torch.device("cpu"),
    )


def dali_loader(files: list[str], threads: int) -> Iterable[Any]:
    """The work of `read_image`, with the crop fused into the decoder."""
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    side = Image.open(files[0]).height * 2 // 3

    @pipeline_def(batch_size=IMAGE_BATCH, num_threads=threads, device_id=None)
    def images() -> Any:
        encoded, _ = fn.readers.file(files=files, shuffle_after_epoch=True, name="files")
        x, y = (fn.random.uniform(range=[0, 1]) for _ in range(2))
        crop = fn.decoders.image_crop(encoded, crop=[side, side], crop_pos_x=x, crop_pos_y=y)
        return fn.resize(crop, size=[SIDE, SIDE])

    return DALIGenericIterator(images(), ["images"], reader_name="files", auto_reset=True)


def make_loader(kind: str, folder: Path, workers: int) -> Iterable[Any]:
    files = sorted(map(str, folder.glob("*/*")))
    if kind == "timm":
        return timm_loader(folder, workers)
    if kind == "dali":
        return dali_loader(files, workers)
    dataset = Files(files, {"pillow": read_image, "nibabel": read_nifti, "npz": read_npz}[kind])
    size = IMAGE_BATCH if kind in IMAGE_KINDS else VOLUME_BATCH
    return DataLoader(dataset, size, shuffle=True, num_workers=workers, persistent_workers=True)


def use() -> tuple[float, float]:
    """The CPU seconds of this process and its workers, and the largest peak of a worker in MiB."""
    seconds, peaks = 0.0, [0]
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error, OSError, IndexError):  # It has just ended.
            seconds += sum(process.cpu_times()[:4])
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks.append(int(status.split("VmHWM:")[1].split()[0]))
    return seconds, max(peaks[2:] or peaks) / 1024


def train(args: argparse.Namespace, workers: int) -> list[tuple[float, ...]]:
    loader = make_loader(args.kind, args.folder, workers)
    size = IMAGE_BATCH if args.kind in IMAGE_KINDS else VOLUME_BATCH
    epochs: list[tuple[float, ...]] = []
    while not epochs or sum(epoch[1] for epoch in epochs[1:]) < args.seconds:
        samples, before, start = 0, use()[0], time.perf_counter()
        for _ in loader:
            samples += size
            time.sleep(args.step)
        seconds, (cpu, peak) = time.perf_counter() - start, use()
        epochs.append((samples, seconds, cpu - before, peak))
    return epochs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=IMAGE_KINDS + VOLUME_KINDS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--num-workers", type=int, nargs="+", default=[2], help="each in turn")
    parser.add_argument("--step", type=float, default=0, help="the seconds of a step")
    parser.add_argument("--seconds", type=float, default=2, help="to train after the first epoch")
    args = parser.parse_args()
    print(json.dumps([train(args, workers) for workers in args.num_workers]))


if __name__ == "__main__":
    main()
