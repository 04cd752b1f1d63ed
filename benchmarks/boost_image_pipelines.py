"""Image pipelines in CPU time, against plain python with limited threads, and beside two peers.

Set PILLOW_SIMD to a folder into which `pip install --target` has put Pillow-SIMD.
"""

import json
import os
import statistics
from pathlib import Path

from boost_setup import CORES, HERE, dataset, installed, options, output
from harness import target
from PIL import Image, ImageDraw

from hpcfit.core.threads import POOLS
from hpcfit.kernels import library

# The number of files, their size, and the target after the first epoch.
ROWS = {
    "imagenet": (1024, (500, 375), 2.5),
    "timm": (768, (500, 375), 2),
    "dino": (192, (500, 375), 2),
    "video": (128, (1280, 720), 2.5),
}
FIRST_EPOCH_TARGET = 1.2
LIMITS = {pool.variable: "1" for pool in POOLS}


def add_masks(folder: Path) -> None:
    for index, frame in enumerate(folder.glob("*/*.jpg")):
        mask = Image.new("P", (1280, 720))
        mask.putpalette(bytes(range(256)) * 3)
        ImageDraw.Draw(mask).ellipse((300 + index, 150, 800 + index, 600), fill=1 + index % 3)
        mask.save(frame.with_suffix(".png"))


def measure(row: str, folder: Path, boost: str, repeats: int) -> dict[str, list[list[float]]]:
    """Return each variant's CPU milliseconds a sample, in the two epochs of each run."""
    job = {"boost": boost, "workers": CORES, "threads_per_worker": 1}
    variants = {"python": (row, None, LIMITS), "boost": (row, job, LIMITS)}
    if row == "imagenet" and (simd := os.environ.get("PILLOW_SIMD")):
        variants["Pillow-SIMD"] = row, None, LIMITS | {"PYTHONPATH": simd}
    if row == "imagenet" and installed("nvidia.dali"):
        variants["DALI"] = "dali", None, LIMITS
    costs: dict[str, list[list[float]]] = {name: [] for name in variants}
    checksums = set()
    for repeat in range(repeats):
        for name in list(variants)[:: -1 if repeat % 2 else 1]:
            pipeline, keys, env = variants[name]
            words = HERE / "image_training.py", pipeline, folder, "--num-workers", CORES
            found = json.loads(output(words, keys, **env))
            costs[name].append([1000 * seconds / samples for samples, seconds in found["epochs"]])
            if name in ("python", "boost"):
                checksums.add(found["checksum"])
    if len(checksums) != 1:
        raise SystemExit(f"{row}: the batches differ")
    return costs


if __name__ == "__main__":
    given = options(__doc__, list(ROWS))
    print(f"The kernels use {library.SET_NAMES[library.load().instruction_set]}.")
    for row in given.row:
        if not installed("timm" if row == "timm" else "torchvision"):
            continue
        files, size, least = ROWS[row]
        with dataset(".jpg", 32 if given.tiny else files, *size) as folder:
            if row == "video":
                add_masks(folder)
            costs = measure(row, folder, given.boost, given.repeats)
        print(f"\n{row}, with equal batches: CPU ms a sample, median [min-max] of {given.repeats}")
        medians = {}
        for name, runs in costs.items():
            epochs = list(zip(*runs, strict=True))
            medians[name] = [statistics.median(each) for each in epochs]
            shown = (f"{statistics.median(e):.3g} [{min(e):.3g}-{max(e):.3g}]" for e in epochs)
            print("  {:<12} first epoch {}, second {}".format(name, *shown))
        first, later = medians.pop("boost")
        target("times python, first epoch", medians["python"][0] / first, least=FIRST_EPOCH_TARGET)
        for name, (_, theirs) in medians.items():
            target(f"times {name}", theirs / later, least=least if name == "python" else 1)
