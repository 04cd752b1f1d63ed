"""Staging 50,000 small files into RAM, beside cp and tar."""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from harness import ENV, HPCFIT, compare, seconds, target


def by_hand(*command: str) -> float:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as copy:
        return seconds(*command, copy)


def staged(source: str) -> float:
    """From the start of the job's script to that of the training, as it goes on a node."""
    options = "--no-monitor", "--preload=ram", "--data-size=1200M", f"--data={source}"
    run = [*HPCFIT, "run", *options, "job.yaml", "--", "date", "+%s.%N"]
    printed = subprocess.run(run, env=ENV, capture_output=True, text=True, check=True).stdout
    start, end = map(float, printed.split())
    return end - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("job.yaml").write_text("setup: date +%s.%N\n")
        for group in range(100):
            Path(f"data/{group}").mkdir(parents=True)
            for number in range(500):
                Path(f"data/{group}/{number}.jpg").write_bytes(os.urandom(20_000))
        subprocess.run(["tar", "-cf", "data.tar", "data"], check=True)
        os.sync()
        variants = {
            "cp -r": partial(by_hand, "cp", "-r", "data"),
            "hpcfit, folder": partial(staged, "data"),
            "tar -x": partial(by_hand, "tar", "-xf", "data.tar", "-C"),
            "hpcfit, archive": partial(staged, "data.tar"),
        }
        took = compare("Staging 50,000 × 20 kB from a warm cache, seconds", variants, repeats=7)
    target("folder / cp -r", took["hpcfit, folder"] / took["cp -r"], most=1)
    target("archive / tar -x", took["hpcfit, archive"] / took["tar -x"], most=1.1)


if __name__ == "__main__":
    main()
