"""The memory of 2 ranks × 2 workers that have read a whole cache, against the data's own size.

The figure is the PSS of all their processes, less that of the same run with a dataset that holds
nothing. Mapped libraries are left out of both, since their share changes with whatever else runs
on the machine; the cache, which is shared memory, is in.
"""

import argparse
import subprocess
import sys
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from harness import ENV, compare, target

RANKS = WORKERS = 2
MIB = 1024**2
CASES = {"images": 1000, "records": 500_000, "records-x10": 5_000_000}


class Synthetic:
    """Images of 256 to 463 pixels a side, or records of 8 to 64 tokens and a label."""

    def __init__(self, case: str) -> None:
        self.images, self.length = case == "images", CASES[case]

    def __len__(self) -> int:
        return self.length

    def size(self, index: int) -> int:
        """The bytes of a sample's array. The label is not counted."""
        if self.images:
            return (256 + index * 37 % 208) * (256 + index * 101 % 208) * 3
        return 4 * (8 + index * 37 % 57)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if self.images:
            data = np.full(self.size(index), index % 100, "u1").reshape(
                -1, 256 + index * 101 % 208, 3
            )
        else:
            data = np.full(self.size(index) // 4, index % 100, "i4")
        return {"data": data, "label": index % 100}


class Batches:
    """One rank's half, scattered over the dataset, without a list of all indices."""

    def __init__(self, length: int, rank: int, size: int) -> None:
        self.length, self.positions, self.size = length, range(rank, length, RANKS), size

    def __iter__(self) -> Any:
        for start in range(0, len(self.positions), self.size):
            yield [at * 7919 % self.length for at in self.positions[start : start + self.size]]


def count_bytes(samples: list[dict[str, Any]]) -> int:
    return sum(each["data"].nbytes for each in samples if each["data"].item(-1) == each["label"])


def rank_main(case: str, method: str, key: str, rank: int) -> None:
    from torch.utils.data import DataLoader

    import hpcfit

    dataset: Any = Synthetic(case)
    batches = Batches(len(dataset), rank, 8 if dataset.images else 256)
    loader = DataLoader(
        hpcfit.cache(dataset, key=key) if key else dataset,
        batch_sampler=batches,
        collate_fn=count_bytes,
        num_workers=WORKERS,
        persistent_workers=True,
        multiprocessing_context=method,
    )
    print(sum(loader), flush=True)
    sys.stdin.read()


def pss(pid: int) -> int:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    kinds = ("Pss_Anon:", "Pss_Shmem:")
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(kinds))


def measure(case: str, method: str, cached: bool, decoded: int) -> float:
    key = uuid.uuid4().hex if cached else ""
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__, "--rank", case, method, key, str(rank)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ENV,
        )
        for rank in range(RANKS)
    ]
    try:
        if (read := sum(int(rank.stdout.readline()) for rank in ranks)) != decoded:
            raise RuntimeError(f"the ranks read {read} good bytes of {decoded}")
        parents = [psutil.Process(rank.pid) for rank in ranks]
        processes = parents + [child for each in parents for child in each.children(recursive=True)]
        return sum(pss(process.pid) for process in processes) / MIB
    finally:
        for rank in ranks:
            rank.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=list(CASES), action="append", help="default: all")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    for case in options.case or CASES:
        decoded = sum(map(Synthetic(case).size, range(CASES[case])))
        variants = {
            f"{method}, {name}": partial(measure, case, method, name == "cached", decoded)
            for method in ("fork", "spawn")
            for name in ("empty", "cached")
        }
        title = f"PSS in MiB, {CASES[case]:,} samples ({case}) of {decoded / MIB:.0f} MiB"
        sizes = compare(title, variants, options.repeats)
        for method in ("fork", "spawn"):
            above = sizes[f"{method}, cached"] - sizes[f"{method}, empty"]
            target(f"{method}, times the decoded data", above * MIB / decoded, most=1.15)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rank"]:
        rank_main(*sys.argv[2:5], int(sys.argv[5]))
    else:
        main()
