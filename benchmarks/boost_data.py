"""Writes the files of boost's benchmarks: boost_data.py FOLDER SUFFIX FILES [WIDTH HEIGHT]."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

VOLUME = (160, 256, 256)
DISTINCT = 4


def smooth(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    coarse = rng.integers(0, 256, (height // 16, width // 16), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def write_image(path: Path, rng: np.random.Generator, width: int, height: int) -> None:
    """Shapes and grain, which as a JPEG take about as many bits a pixel as a photograph."""
    pixels = np.stack([smooth(rng, height, width) for _ in range(3)], axis=-1)
    grain = rng.integers(-8, 9, pixels.shape, dtype=np.int16)
    Image.fromarray(np.clip(pixels + grain, 0, 255).astype(np.uint8)).save(path, quality=90)


def scan(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return smooth(rng, *shape[-2:]).astype("i2") * 8 + rng.integers(-30, 30, shape, dtype="i2")


def write_volume(path: Path, rng: np.random.Generator) -> None:
    if path.suffix == ".npz":
        np.savez_compressed(path, volume=scan(rng, VOLUME))
    else:
        import nibabel

        nibabel.save(nibabel.Nifti1Image(scan(rng, VOLUME), np.eye(4)), path)


def main(root: str, suffix: str, files: str, *size: str) -> None:
    (folder := Path(root, "class")).mkdir()
    for index in range(int(files)):
        path, rng = folder / f"{index}{suffix}", np.random.default_rng(index)
        if index >= DISTINCT:
            # Bytes after the end make the content differ, at a fraction of the time.
            path.write_bytes((folder / f"{index % DISTINCT}{suffix}").read_bytes() + bytes(index))
        elif size:
            write_image(path, rng, *map(int, size))
        else:
            write_volume(path, rng)


if __name__ == "__main__":
    main(*sys.argv[1:])
