"""A small DDP image training on generated data. It knows nothing of hpcfit.

hpcfit run -- examples/train.py --num-workers {workers}
"""

import argparse
import os

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

CLASSES = 4


class Stripes(Dataset[tuple[torch.Tensor, int]]):
    """Noisy stripes at one of four angles. A sample depends only on its index and the fold."""

    def __init__(self, samples: int, fold: int = 0) -> None:
        self.samples, self.fold = samples, fold

    def __len__(self) -> int:
        return self.samples

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        random = np.random.default_rng([self.fold, index])
        label = int(random.integers(CLASSES))
        y, x = np.mgrid[:32, :32]
        angle = label * np.pi / CLASSES
        wave = np.sin(x * np.cos(angle) + y * np.sin(angle) + random.uniform(0, 2 * np.pi))
        image = wave + random.normal(0, 1, (3, 32, 32))
        return torch.from_numpy(image.astype(np.float32)), label


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 5, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, CLASSES),
    )


def join_group() -> torch.device:
    """NCCL on this rank's GPU if there is one, else gloo on the CPU."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    if "RANK" in os.environ:
        dist.init_process_group(backend)
    else:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    return device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--samples", type=int, default=2048)
    parser.add_argument("--fold", type=int, default=0)
    parser.add_argument("--num-workers", type=int, default=os.environ.get("HPCFIT_WORKERS", 0))
    args = parser.parse_args()

    device = join_group()
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(network().to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    dataset = Stripes(args.samples, args.fold)
    sampler: DistributedSampler[int] = DistributedSampler(dataset)
    loader = DataLoader(dataset, batch_size=32, sampler=sampler, num_workers=args.num_workers)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        totals = torch.zeros(2, device=device)
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            totals[0] += loss.detach()
            totals[1] += 1
        dist.all_reduce(totals)
        if dist.get_rank() == 0:
            ranks = dist.get_world_size()
            print(f"epoch {epoch}: loss {totals[0] / totals[1]:.4f} on {ranks} × {device.type}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
