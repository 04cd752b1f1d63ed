"""The data and the commands that boost's benchmarks share.

The trainings run in the environment that FRAMEWORKS_VENV names, or else in this one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import harness

from hpcfit.core.cgroups import usable_cores

HERE = Path(__file__).resolve().parent
TRAINING = HERE / "boost_training.py"
CORES = usable_cores()
_FRAMEWORKS = os.environ.get("FRAMEWORKS_VENV")
PYTHON = os.path.abspath(f"{_FRAMEWORKS}/bin/python") if _FRAMEWORKS else sys.executable
Epochs = list[list[float]]
"""The samples, seconds, CPU seconds and a worker's peak MiB of each."""


def options(description: str | None, rows: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--row", choices=rows, action="append", help="default: all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--boost", default="true", metavar="PARTS", help="default: the exact ones")
    parser.add_argument("--tiny", action="store_true", help="only to see that it runs")
    parser.add_argument(
        "--cpu", action="store_true", help="samples a CPU second, for a machine that is not quiet"
    )
    parsed = parser.parse_args()
    parsed.row = parsed.row or rows
    parsed.repeats = 1 if parsed.tiny else parsed.repeats
    return parsed


def installed(*packages: str) -> bool:
    code = f"import importlib.util as u; assert all(map(u.find_spec, {packages!r}))"
    if missing := subprocess.run([PYTHON, "-c", code], capture_output=True).returncode:
        print(f"\nskipped: needs {', '.join(packages)}; see FRAMEWORKS_VENV")
    return not missing


def output(words: Sequence[object], job: Mapping[str, object] | None, **env: str) -> str:
    """The last line of a script under `hpcfit run` with a job's keys, or else under `python`."""
    with tempfile.TemporaryDirectory() as folder:
        start = [PYTHON]
        if job is not None:
            Path(folder, "job.yaml").write_text(json.dumps({"python": [PYTHON], **job}))
            start = [*harness.HPCFIT, "run", "job.yaml", "--"]
        command = [*start, *map(str, words)]
        done = subprocess.run(
            command, env=harness.ENV | env, cwd=folder, capture_output=True, text=True
        )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout.strip().rpartition("\n")[2]


def trained(
    arguments: Sequence[object],
    workers: Sequence[int],
    job: Mapping[str, object] | None = None,
    **env: str,
) -> list[Epochs]:
    """For each number of workers."""
    return json.loads(output([TRAINING, *arguments, "--num-workers", *workers], job, **env))


def rate(epochs: Epochs, *, cpu: bool) -> float:
    """After the first epoch, unless that is the only one."""
    samples, seconds, cpu_seconds, _ = map(sum, zip(*epochs[1:] or epochs, strict=True))
    return samples / (cpu_seconds if cpu else seconds)


def against_python(
    title: str,
    kind: str,
    arguments: Sequence[object],
    given: argparse.Namespace,
    *,
    peers: Mapping[str, str] | None = None,
    job: Mapping[str, object] | None = None,
) -> dict[str, float]:
    """Return the rates of `boost` and of other kinds of training, over plain Python's best."""
    arguments = [*(["--seconds", 0.01] if given.tiny else []), *arguments]

    def rates(kind: str, workers: Sequence[int], job: Mapping[str, object] | None) -> list[float]:
        return [rate(each, cpu=given.cpu) for each in trained([kind, *arguments], workers, job)]

    def once(kind: str, workers: int, job: Mapping[str, object] | None = None) -> float:
        return rates(kind, [workers], job)[0]

    # The data has just been written, so no count pays for reading it from the disk.
    counts = [CORES, 2 * CORES] if CORES <= 2 else [CORES - 1, CORES, 2 * CORES]
    best = max(zip(rates(kind, counts, None), counts, strict=True))[1]
    python = f"python, {best} workers"
    boosted = {"boost": given.boost, "workers": best, **(job or {})}
    variants: dict[str, Callable[[], float]] = {
        python: partial(once, kind, best),
        "boost": partial(once, kind, best, boosted),
        **{name: partial(once, other, CORES) for name, other in (peers or {}).items()},
    }
    unit = "CPU second" if given.cpu else "second"
    found = harness.compare(f"{title}, samples a {unit}", variants, given.repeats)
    return {name: each / found[python] for name, each in found.items()}


@contextmanager
def dataset(suffix: str, files: int, *size: int) -> Iterator[Path]:
    """A folder of images of a size, or else of volumes."""
    with tempfile.TemporaryDirectory() as root:
        command = [PYTHON, HERE / "boost_data.py", root, suffix, files, *size]
        subprocess.run(list(map(str, command)), env=harness.ENV, check=True)
        os.sync()
        time.sleep(2)  # Newer files are known by their hash, unlike any real dataset's.
        yield Path(root)
