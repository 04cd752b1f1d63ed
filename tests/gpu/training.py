"""A training whose steps and loading take as long as it is told. It writes down what it sees."""

import argparse
import json
import os
import time
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import hpcfit

DEVICE = "cuda"


class Pictures:
    def __init__(self, seconds_per_item):
        self.seconds_per_item = seconds_per_item
        self.files = sorted(Path("pictures").glob("*.png"))

    def __len__(self):
        return 8 * 100

    def __getitem__(self, index):
        time.sleep(self.seconds_per_item)
        if not self.files:
            return torch.full((64,), float(index))
        # This much is served by a kernel, and makes a batch whose shared memory is used again.
        pixels = np.array(Image.open(self.files[index % len(self.files)]))
        volume = torch.from_numpy(pixels.reshape(-1)[: 32**3]).float().view(1, 1, 32, 32, 32)
        grid = torch.rand(1, 32, 32, 32, 3) * 2 - 1
        return torch.nn.functional.grid_sample(volume, grid, align_corners=True).flatten()


def products_in(seconds, matrix):
    """How many products of this matrix keep the GPU busy for so long."""
    for _ in range(2):  # The first round warms up.
        start = time.perf_counter()
        for _ in range(10):
            matrix @ matrix
        torch.cuda.synchronize()
    return max(1, round(seconds * 10 / (time.perf_counter() - start)))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--step", type=float, default=0.05)
    parser.add_argument("--load", type=float, default=0, help="seconds per batch in one worker")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--reads-loss", action="store_true", help="wait for the GPU at each step")
    args = parser.parse_args()

    # CUDA starts before the workers are forked, as it does in most trainings.
    matrix = torch.rand(4096, 4096, device=DEVICE)
    products = products_in(args.step, matrix)
    weight = torch.ones(64, device=DEVICE, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 1e-9)
    dataset = Pictures(args.load / 8)
    loader = torch.utils.data.DataLoader(dataset, batch_size=8, **hpcfit.loader_kwargs())
    marks, digest = [], 0
    torch.manual_seed(0)
    for _ in range(args.epochs):
        for batch in loader:
            pinned, digest = batch.is_pinned(), zlib.crc32(batch.numpy(), digest)
            marks.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
            marks[-1][0].record()
            loss = (batch.to(DEVICE, non_blocking=True)[:, :64] * weight).mean()
            loss.backward()
            optimizer.step()
            for _ in range(products):
                matrix @ matrix
            marks[-1][1].record()
            if args.reads_loss:
                loss.item()
    torch.cuda.synchronize()
    busy = sum(start.elapsed_time(end) for start, end in marks)
    result = {
        "idle_share": 1 - busy / marks[0][0].elapsed_time(marks[-1][1]),
        "step_seconds": busy / len(marks) / 1000,
        "pinned": pinned,
        "digest": digest,
        "gpus": torch.cuda.device_count(),
        "cpus": sorted(os.sched_getaffinity(0)),
    }
    Path(f"result-{os.environ.get('HPCFIT_INDEX', '0')}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
