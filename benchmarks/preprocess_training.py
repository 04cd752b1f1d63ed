"""The pipelines of boost_preprocess.py, as their libraries' tutorials write them.

It knows nothing of hpcfit. It writes a row's files, or else loads each folder that is named in a
file, and prints the samples, the CPU seconds and a digest of the batches of each epoch:

    python benchmarks/preprocess_training.py monai --write FOLDER
    python benchmarks/preprocess_training.py monai --folders <(echo FOLDER)
"""

import argparse
import json
import random
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from boost_data import scan, smooth
from torch.utils.data import DataLoader, Dataset, get_worker_info

# Spleen's scans have 512 × 512 voxels of 0.8 mm, in about 90 slices of 5 mm. These have fewer.
CT, MR = ((512, 512, 40), (-0.8, -0.8, 5.0)), ((256, 256, 150), (-0.94, 0.94, 1.2))
FILES = {"monai": 3, "torchio": 4, "librosa": 64, "xarray": 48}
BOTH = ["image", "label"]


def write_scans(folder: Path, count: int, shape: Any, spacing: Any, air: int) -> None:
    import nibabel

    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij", sparse=True)
    for index in range(count):
        tissue = scan(np.random.default_rng(index), shape[::-1]).T // 8
        image = np.where(x**2 / 0.7 + y**2 / 0.45 < 1, tissue, air).astype("i2")
        label = ((x - 0.3) ** 2 + y**2 + z**2 / 4 < 0.04).astype("u1")
        for name, values in zip(BOTH, (image, label), strict=True):
            volume = nibabel.Nifti1Image(values, np.diag([*spacing, 1]))
            nibabel.save(volume, folder / f"{index}-{name}.nii.gz")


def write_sounds(folder: Path, count: int) -> None:
    """Clips of 10 s in stereo at 44.1 kHz, as in AudioSet."""
    import soundfile

    rng, seconds = np.random.default_rng(0), np.arange(441_000)[:, None] / 44_100
    sound = 0.3 * np.sin(seconds * [1400, 2100]) + rng.normal(0, 0.02, (len(seconds), 2))
    soundfile.write(first := folder / "0.flac", sound, 44_100)
    for index in range(1, count):
        (folder / f"{index}.flac").write_bytes(first.read_bytes())


def write_weather(folder: Path, count: int) -> None:
    """Four fields on a grid of half a degree, with a chunk for each time."""
    import xarray

    rng, shape = np.random.default_rng(0), (count, 361, 720)
    field = smooth(rng, *shape[1:]) + rng.standard_normal(shape, dtype="f4")
    names, encoding = "tuvz", {"zlib": True, "complevel": 1, "chunksizes": (1, *shape[1:])}
    weather = xarray.Dataset(dict.fromkeys(names, (("time", "lat", "lon"), field)))
    weather.to_netcdf(folder / "all.nc", engine="h5netcdf", encoding=dict.fromkeys(names, encoding))


def write(row: str, folder: Path, count: int) -> None:
    match row:
        case "monai":
            write_scans(folder, count, *CT, air=-1000)
        case "torchio":
            write_scans(folder, count, *MR, air=0)
        case "librosa":
            write_sounds(folder, count)
        case "xarray":
            write_weather(folder, count)


def cases(folder: Path) -> list[dict[str, str]]:
    images = sorted(map(str, folder.glob("*-image.nii.gz")))
    return [{"image": each, "label": each.replace("-image.", "-label.")} for each in images]


def spleen(folder: Path, cached: bool) -> DataLoader[Any]:
    from monai import data, utils
    from monai import transforms as t

    utils.set_determinism(0)
    steps = [
        t.LoadImaged(BOTH),
        t.EnsureChannelFirstd(BOTH),
        t.ScaleIntensityRanged("image", a_min=-57, a_max=164, b_min=0.0, b_max=1.0, clip=True),
        t.CropForegroundd(BOTH, source_key="image", allow_smaller=True),
        t.Orientationd(BOTH, axcodes="RAS"),
        t.Spacingd(BOTH, pixdim=(1.5, 1.5, 2.0), mode=("bilinear", "nearest")),
        t.RandCropByPosNegLabeld(BOTH, "label", (96, 96, 96), num_samples=4, image_key="image"),
    ]
    if cached:
        dataset = data.CacheDataset(cases(folder), t.Compose(steps), progress=False)
    else:
        dataset = data.Dataset(cases(folder), t.Compose(steps))
    return data.DataLoader(dataset, batch_size=2, **LOADING)


def subjects(folder: Path) -> DataLoader[Any]:
    import torchio as tio

    steps = [
        tio.ToCanonical(),
        tio.Resample(1.5),
        tio.CropOrPad((128, 128, 112)),
        tio.ZNormalization(masking_method=tio.ZNormalization.mean),
        tio.RandomFlip(),
        tio.RandomGamma(),
        tio.RandomNoise(),
    ]
    every = [
        tio.Subject(image=tio.ScalarImage(each["image"]), label=tio.LabelMap(each["label"]))
        for each in cases(folder)
    ]
    return tio.SubjectsLoader(
        tio.SubjectsDataset(every, tio.Compose(steps)), batch_size=2, **LOADING
    )


class Items(Dataset[Any]):
    def __init__(self, count: int, read: Callable[[int], Any]) -> None:
        self.count, self.read = count, read

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.read(index)


def spectrograms(folder: Path) -> DataLoader[Any]:
    import librosa

    files = sorted(folder.glob("*.flac"))

    def read(index: int) -> Any:
        sound, rate = librosa.load(files[index], sr=16_000)
        start = random.randrange(len(sound) - 5 * rate)
        mel = librosa.feature.melspectrogram(y=sound[start : start + 5 * rate], sr=rate)
        return librosa.power_to_db(mel)

    # librosa imports and compiles on first use, which is no part of an epoch.
    librosa.feature.melspectrogram(y=librosa.load(files[0], offset=9, sr=16_000)[0])
    return DataLoader(Items(len(files), read), 16, **LOADING)


def forecasts(folder: Path) -> DataLoader[Any]:
    import xarray

    def opened() -> Any:
        return xarray.open_dataset(folder / "all.nc", engine="h5netcdf")

    with opened() as weather:
        count, own = weather.sizes["time"], {}

    def read(index: int) -> Any:
        if (worker := get_worker_info().id) not in own:
            own[worker] = opened()
        fields = own[worker].isel(time=index)
        return (np.stack([fields[name].values for name in "tuvz"]) - 128) / 64

    return DataLoader(Items(count, read), 4, **LOADING)


LOADING = {"shuffle": True, "num_workers": 1, "persistent_workers": True}
LOADERS: dict[str, Callable[[Path], DataLoader[Any]]] = {
    "monai": lambda folder: spleen(folder, cached=False),
    "monai-cached": lambda folder: spleen(folder, cached=True),
    "torchio": subjects,
    "librosa": spectrograms,
    "xarray": forecasts,
}


def tensors(batch: Any) -> Iterator[torch.Tensor]:
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, dict):
        for value in batch.values():
            yield from tensors(value)


def cpu_seconds() -> float:
    """Of this process and its workers, from clocks that are finer than /proc's hundredths."""
    workers = [(~child.pid << 3) | 2 for child in psutil.Process().children()]
    return time.process_time() + sum(map(time.clock_gettime, workers))


def epoch(loader: DataLoader[Any]) -> tuple[int, float, int]:
    digest, checking, before = 0, 0.0, cpu_seconds()
    for batch in loader:
        start = time.thread_time()
        for tensor in tensors(batch):
            digest = zlib.crc32(np.ascontiguousarray(tensor.numpy()), digest)
        checking += time.thread_time() - start
    return len(loader.dataset), cpu_seconds() - before - checking, digest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=LOADERS)
    parser.add_argument("--write", type=Path, metavar="FOLDER")
    parser.add_argument("--folders", type=Path, metavar="FILE")
    parser.add_argument("--tiny", action="store_true", help="write only two files")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    if args.write:
        write(args.row, args.write, 2 if args.tiny else FILES[args.row])
        return
    with args.folders.open() as folders:
        for line in folders:
            loader = LOADERS[args.row](Path(line.strip()))
            torch.manual_seed(0)
            epochs = [epoch(loader) for _ in range(args.epochs)]
            del loader  # Its worker ends before the next measurement starts.
            print(json.dumps(epochs), flush=True)


if __name__ == "__main__":
    main()
