"""nnU-Net's own loader under plain `--boost`, in CPU time against `python`, with equal batches."""

import argparse
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from boost_setup import HERE, installed, options, output
from harness import compare, target

SCRIPT = HERE / "nnunet_training.py"
# These hold torch and the libraries below it to AVX2 as well, as on a CPU without AVX-512.
AVX2 = {
    "HPCFIT_KERNELS": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Row(NamedTuple):
    title: str
    case: str
    least: float
    configuration: str = "3d_fullres"
    step: float = 0
    """With a step, the row compares samples a second, since the loader is then not the limit."""


ROWS = {
    "ct": Row("One channel, 13 labels", "ct", 6),
    "mr": Row("Four channels, 3 labels", "mr", 3),
    "2d": Row("The 2d configuration", "ct", 0.98, "2d"),
    "fed": Row("Already fed", "ct", 0.98, "2d", step=0.6),
}


class Result(NamedTuple):
    samples: int
    seconds: float
    cpu_seconds: float
    peak_mib: float
    digest: int


@contextmanager
def cases(case: str, configuration: str = "3d_fullres") -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        output([SCRIPT, "make", folder, case, "--configuration", configuration], None)
        yield Path(folder)


def train(arguments: Sequence[object], job: Mapping[str, object] | None, **env: str) -> Result:
    # nnU-Net's own command limits the threads, so `python` gets that too.
    line = output([SCRIPT, "train", *arguments], job, OMP_NUM_THREADS="1", **env)
    return Result(*json.loads(line))


def gain(row: Row, folder: Path, given: argparse.Namespace, **env: str) -> float:
    arguments = [folder, "--configuration", row.configuration, "--step", row.step]
    arguments += ["--warm-up", 1, "--batches", 1] if given.tiny else []
    digests = set()

    def milliseconds(job: Mapping[str, object] | None) -> float:
        result = train(arguments, job, **env)
        digests.add(result.digest)
        return 1000 * (result.seconds if row.step else result.cpu_seconds) / result.samples

    jobs = {"python": None, "boost": {"boost": given.boost}}
    title = f"{row.title}{', held to AVX2' * bool(env)}, {'' if row.step else 'CPU '}ms a sample"
    found = compare(
        title, {name: partial(milliseconds, jobs[name]) for name in jobs}, given.repeats
    )
    if len(digests) > 1:
        raise SystemExit("The runs' batches differed.")
    return found["python"] / found["boost"]


if __name__ == "__main__" and installed("nnunetv2"):
    given = options(__doc__, list(ROWS))
    has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text()
    for row in map(ROWS.__getitem__, given.row):
        with cases(row.case, row.configuration) as folder:
            target("times python", gain(row, folder, given), least=row.least)
            if has_avx512 and row.configuration == "3d_fullres":
                target("times python", gain(row, folder, given, **AVX2), least=0.75 * row.least)
