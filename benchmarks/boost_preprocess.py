"""Pipelines that start with fixed work, in CPU time: MONAI, TorchIO, librosa and xarray."""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen

from boost_setup import HERE, PYTHON, installed, options, output
from harness import ENV, HPCFIT, compare, target

from hpcfit.core.threads import POOLS

PIPELINES = HERE / "preprocess_training.py"
# The packages that a row needs, and its target after the first epoch.
ROWS = {
    "monai": (["monai", "nibabel"], 10),
    "torchio": (["torchio"], 4),
    "librosa": (["librosa"], 3),
    "xarray": (["xarray", "h5netcdf", "h5py"], 4),
}
ONE_THREAD = {pool.variable: "1" for pool in POOLS}

Train = Callable[[Path], list[list[float]]]


@contextmanager
def training(kind: str, boost: str | None) -> Iterator[Train]:
    """Start a pipeline once for all repeats, since importing takes longer than measuring."""
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        os.mkfifo(pipe := f"{folder}/folders")
        start = [PYTHON]
        if boost:
            job = {"python": start, "boost": boost, "workers": 1, "env": ONE_THREAD}
            Path(folder, "job.yaml").write_text(json.dumps(job))
            start = [*HPCFIT, "run", "job.yaml", "--"]
        command, env = [*start, PIPELINES, kind, "--folders", pipe], ENV | ONE_THREAD
        with (
            Popen(command, env=env, cwd=folder, stdout=PIPE, stderr=log) as process,
            open(pipe, "r+b", buffering=0) as folders,
        ):

            def train(data: Path) -> list[list[float]]:
                folders.write(b"%s\n" % bytes(data))
                if not (line := process.stdout.readline()):
                    raise RuntimeError(Path(log.name).read_text())
                return json.loads(line)

            yield train


def measure(row: str, copies: list[Path], given: argparse.Namespace) -> None:
    firsts: dict[str, list[float]] = {}
    digests: dict[str, set[tuple[float, ...]]] = {}

    def once(name: str, train: Train) -> float:
        """Return the milliseconds of a sample after the first epoch."""
        earlier = firsts.setdefault(name, [])
        samples, seconds, digest = zip(*train(copies[len(earlier)]), strict=True)
        earlier.append(1000 * seconds[0] / samples[0])
        digests.setdefault(name, set()).add(digest)
        return 1000 * sum(seconds[1:]) / sum(samples[1:])

    kinds = {"python": (row, None), "boost": (row, given.boost)}
    if row == "monai":
        kinds["CacheDataset"] = "monai-cached", None
    with ExitStack() as stack:
        variants = {
            name: partial(once, name, stack.enter_context(training(*kind)))
            for name, kind in kinds.items()
        }
        later = compare(f"{row}, CPU ms a sample after the first epoch", variants, given.repeats)
    if len(digests["python"] | digests["boost"]) != 1:
        raise SystemExit(f"the batches of {row} differ: {digests}")
    python, boost = (statistics.median(firsts[name]) for name in ("python", "boost"))
    print(f"  the batches are equal; the first epoch took {python:.4g} ms, and {boost:.4g} boosted")
    target("times python", later["python"] / later["boost"], least=ROWS[row][1])
    if row == "monai":
        target("times CacheDataset", later["CacheDataset"] / later["boost"], least=0.9)
    target("times python in the first epoch", python / boost, least=0.85)


if __name__ == "__main__":
    given = options(__doc__, list(ROWS))
    for row in given.row:
        if not installed(*ROWS[row][0]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            # Each repeat has its own copy of the files, so that its first epoch fills the store.
            first, *others = copies = [Path(folder, str(each)) for each in range(given.repeats)]
            first.mkdir()
            output([PIPELINES, row, "--write", first, *(["--tiny"] if given.tiny else [])], None)
            for other in others:
                shutil.copytree(first, other)
            os.sync()
            time.sleep(2)  # Newer files are known by their hash, unlike any real dataset's.
            measure(row, copies, given)
