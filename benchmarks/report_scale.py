"""`hpcfit report --html` on a week of constructed records, at full size."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import ENV, HPCFIT, compare, target

RANKS = (256, 1024, 4096)
# A child's peak memory starts from its parent's, so the records are made in another process.
MAKE = "from report.made_jobs import week_long_job\nfor n in {}: week_long_job(n, str(n))"


def main() -> None:
    peaks: dict[int, float] = {}

    def seconds(folder: str, ranks: int) -> float:
        start = time.perf_counter()
        words = [*HPCFIT, "report", str(ranks), "--html", "page.html"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(words, cwd=folder, env=ENV, stdout=quiet, stderr=quiet) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        peaks[ranks] = usage.ru_maxrss / 1024
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        env = {**ENV, "PYTHONPATH": str(Path(__file__).resolve().parent.parent / "tests")}
        subprocess.run([sys.executable, "-c", MAKE.format(RANKS)], cwd=folder, env=env, check=True)
        variants = {f"{ranks} ranks": partial(seconds, folder, ranks) for ranks in RANKS}
        times = compare("Seconds for a week of records", variants, repeats=3)
        for ranks in RANKS:
            files = Path(folder, "hpcfit-jobs", str(ranks), "records").iterdir()
            size = sum(file.stat().st_size for file in files) / 2**20
            print(f"  {ranks} ranks: {size:.1f} MiB of records, {peaks[ranks]:.0f} MiB of memory")
    target("time for 16 times the ranks", times["4096 ranks"] / times["256 ranks"], most=16)
    target("memory for 16 times the ranks", peaks[4096] / peaks[256], most=16)


if __name__ == "__main__":
    main()
