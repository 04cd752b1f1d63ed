"""Interleaved trials and their table. Every benchmark reports through this."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping

# A pinned BLAS kernel, which some machines set for old builds, would distort every figure.
ENV = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
ENV["PATH"] = os.path.dirname(sys.executable) + os.pathsep + ENV["PATH"]
HPCFIT = [sys.executable, "-m", "hpcfit"]


def seconds(*command: str | os.PathLike[str], env: Mapping[str, str] = ENV) -> float:
    """How long a command takes, from the start of its process to its end."""
    start = time.perf_counter()
    subprocess.run(command, env=env, capture_output=True, check=True)
    return time.perf_counter() - start


def compare(
    title: str, variants: Mapping[str, Callable[[], float]], repeats: int = 5
) -> dict[str, float]:
    """Run the variants in turn, print each one's median and range, and return the medians."""
    values: dict[str, list[float]] = {name: [] for name in variants}
    for repeat in range(repeats):
        for name in list(variants)[:: -1 if repeat % 2 else 1]:
            values[name].append(variants[name]())
    print(f"\n{title}: median [min-max] of {repeats}")
    for name, trials in values.items():
        spread = f"[{min(trials):.4g}-{max(trials):.4g}]"
        print(f"  {name:<44} {statistics.median(trials):>9.4g} {spread}", flush=True)
    return {name: statistics.median(trials) for name, trials in values.items()}


def target(
    what: str, value: float, *, least: float | None = None, most: float | None = None
) -> None:
    """Print a figure beside its target."""
    met = (least is None or value >= least) and (most is None or value <= most)
    goal = f"at least {least}" if least is not None else f"at most {most}"
    print(f"  {'met' if met else 'MISSED':<6} {what}: {value:.3g} ({goal})", flush=True)
