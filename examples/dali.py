"""A DDP training that loads with NVIDIA DALI, with its threads, device and shard from hpcfit.

    pip install nvidia-dali-cuda120 pillow
    echo 'loader: dali' > dali.yaml
    hpcfit run dali.yaml -- examples/dali.py [FOLDER]

FOLDER has a subfolder of JPEGs for each class. Without it, the script draws some.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy
from PIL import Image
from torch import nn
from train import CLASSES, Stripes, join_group, network

import hpcfit


def draw_images(folder: Path, number: int) -> None:
    stripes = Stripes(number)
    for index in range(number):
        image, label = stripes[index]
        pixels = np.clip(128 + 40 * image.numpy(), 0, 255).astype(np.uint8).transpose(1, 2, 0)
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray(pixels).resize((128, 128)).save(folder / str(label) / f"{index}.jpg")


@pipeline_def
def images(folder: str, shard_id: int, num_shards: int, gpu: bool) -> tuple[object, object]:
    files, labels = fn.readers.file(
        file_root=folder,
        shard_id=shard_id,
        num_shards=num_shards,
        random_shuffle=True,
        pad_last_batch=True,  # So that every rank takes the same number of steps.
        name="files",
    )
    decoded = fn.decoders.image(files, device="mixed" if gpu else "cpu")
    small = fn.resize(decoded, size=[32, 32])
    return fn.crop_mirror_normalize(small, mean=128.0, std=40.0, dtype=types.FLOAT), labels


def train(folder: str, classes: int, epochs: int) -> None:
    device = join_group()
    # num_threads and device_id go to the pipeline, and the shard on to the reader.
    fitted = hpcfit.dali_kwargs()
    pipeline = images(folder, gpu=fitted["device_id"] is not None, batch_size=32, **fitted)
    loader = DALIGenericIterator(
        pipeline,
        ["images", "labels"],
        reader_name="files",
        last_batch_policy=LastBatchPolicy.PARTIAL,
        auto_reset=True,
    )

    torch.manual_seed(0)
    model = network()
    model[-1] = nn.Linear(model[-1].in_features, classes)
    model = nn.parallel.DistributedDataParallel(model.to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(epochs):
        seen, total = 0, torch.zeros((), device=device)
        for (batch,) in loader:
            labels = batch["labels"].flatten().long().to(device)
            loss = nn.functional.cross_entropy(model(batch["images"]), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen, total = seen + len(labels), total + loss.detach() * len(labels)
        print(f"epoch {epoch}: loss {total / seen:.4f} on {seen} images, with {fitted}\n", end="")
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    if args.folder:
        classes = sum(path.is_dir() for path in Path(args.folder).iterdir())
        train(args.folder, classes, args.epochs)
        return
    with tempfile.TemporaryDirectory() as folder:
        draw_images(Path(folder), 1024)  # The same on every rank.
        train(folder, CLASSES, args.epochs)


if __name__ == "__main__":
    main()
