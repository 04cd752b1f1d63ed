"""Four common image pipelines, as scripts that know nothing of hpcfit.

It prints each epoch's samples and CPU seconds, and a checksum of all batches:

    python benchmarks/image_training.py imagenet FOLDER
"""

import argparse
import json
import random
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH, CLIP = 32, 8


def loader_of(dataset: Dataset[Any], batch: int, workers: int) -> Iterable[Any]:
    return DataLoader(dataset, batch, shuffle=True, num_workers=workers, persistent_workers=True)


def imagenet(folder: Path, workers: int) -> Iterable[Any]:
    """The steps of torchvision's reference recipe for classification."""
    steps = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.PILToTensor(),
        transforms.ConvertImageDtype(torch.float32),
        transforms.Normalize(MEAN, STD),
    ]
    return loader_of(ImageFolder(folder, transforms.Compose(steps)), BATCH, workers)


def dali(folder: Path, threads: int) -> Iterable[Any]:
    """The same steps, rewritten for DALI on the CPU, with the crop fused into the decoder."""
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    @pipeline_def(batch_size=BATCH, num_threads=threads, device_id=None)
    def images() -> Any:
        encoded, labels = fn.readers.file(file_root=folder, shuffle_after_epoch=True, name="files")
        crop = fn.decoders.image_random_crop(encoded, random_area=[0.08, 1])
        scales = {"mean": [255 * each for each in MEAN], "std": [255 * each for each in STD]}
        resized, flip = fn.resize(crop, size=[224, 224]), fn.random.coin_flip()
        return fn.crop_mirror_normalize(resized, mirror=flip, **scales), labels

    return DALIGenericIterator(images(), ["x", "y"], reader_name="files", auto_reset=True)


def timm(folder: Path, workers: int) -> Iterable[Any]:
    """timm's loader with RandAugment. Its prefetcher, which works on the GPU, is left out."""
    from timm.data import create_dataset, create_loader

    prefetcher = create_loader(
        create_dataset("", str(folder)),
        (3, 224, 224),
        BATCH,
        is_training=True,
        auto_augment="rand-m7-mstd0.5-inc1",
        interpolation="random",
        num_workers=workers,
        device=torch.device("cpu"),
    )
    return prefetcher.loader


def sometimes(chance: float, change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda image: change(image) if random.random() < chance else image


def dino(folder: Path, workers: int) -> Iterable[Any]:
    """Two large views and eight small ones of each image, with DINO's published settings."""

    def view(side: int, scale: tuple[float, float], blur: float, solarize: float = 0) -> Any:
        def blurred(image: Any) -> Any:
            return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))

        steps = [
            transforms.RandomResizedCrop(side, scale, interpolation=InterpolationMode.BICUBIC),
            transforms.RandomHorizontalFlip(),
            transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
            transforms.RandomGrayscale(0.2),
            sometimes(blur, blurred),
            sometimes(solarize, ImageOps.solarize),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
        return transforms.Compose(steps)

    views = [view(224, (0.4, 1), 1), view(224, (0.4, 1), 0.1, 0.2)]
    views += [view(96, (0.05, 0.4), 0.5)] * 8
    return loader_of(ImageFolder(folder, lambda image: [v(image) for v in views]), 16, workers)


class Clips(Dataset[Any]):
    """Frames and their masks, which share one random affine transform and crop, as in Cutie."""

    def __init__(self, folder: Path) -> None:
        self.frames = sorted(folder.glob("*/*.jpg"))
        self.jitter = transforms.Compose(
            [
                transforms.ColorJitter(0.1, 0.03, 0.03),
                transforms.RandomGrayscale(0.05),
                transforms.ColorJitter(0.1, 0.05, 0.05),
                transforms.ToTensor(),
            ]
        )

    def __len__(self) -> int:
        return len(self.frames) // CLIP

    def moved(self, image: Any, seed: int, how: InterpolationMode, fill: Any) -> Any:
        torch.manual_seed(seed)
        image = transforms.RandomHorizontalFlip()(image)
        image = transforms.RandomAffine(25, shear=20, interpolation=how, fill=fill)(image)
        return transforms.RandomResizedCrop(480, (0.36, 1), interpolation=how)(image)

    def __getitem__(self, index: int) -> Any:
        seed, frames, masks = random.getrandbits(31), [], []
        for path in self.frames[index * CLIP : (index + 1) * CLIP]:
            mask = Image.open(path.with_suffix(".png")).convert("P")
            masks.append(np.array(self.moved(mask, seed, InterpolationMode.NEAREST, 0)))
            frame = Image.open(path).convert("RGB")
            frame = self.moved(frame, seed, InterpolationMode.BILINEAR, (124, 116, 104))
            frames.append(self.jitter(frame))
        return torch.stack(frames), np.stack(masks)


def video(folder: Path, workers: int) -> Iterable[Any]:
    return loader_of(Clips(folder), 2, workers)


PIPELINES = {each.__name__: each for each in (imagenet, dali, timm, dino, video)}


def tensors_in(batch: Any) -> Iterator[torch.Tensor]:
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, dict | list | tuple):
        for each in batch.values() if isinstance(batch, dict) else batch:
            yield from tensors_in(each)


def cpu_seconds() -> float:
    workers = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in workers)


def measure(loader: Iterable[Any], epochs: int) -> dict[str, Any]:
    """The time for the checksum is not counted."""
    checksum, found = 0, []
    for _ in range(epochs):
        samples, start = 0, cpu_seconds()
        for batch in loader:
            began = time.thread_time()
            for tensor in tensors_in(batch):
                checksum = zlib.crc32(tensor.contiguous().numpy(), checksum)
            samples += len(next(tensors_in(batch)))
            start += time.thread_time() - began
        found.append((samples, cpu_seconds() - start))
    return {"epochs": found, "checksum": checksum}


def seed_everything() -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipeline", choices=PIPELINES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--num-workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()
    seed_everything()
    loader = PIPELINES[args.pipeline](args.folder, args.num_workers)
    print(json.dumps(measure(loader, args.epochs)))
