"""A training that outlives the time limit, and ends with the weights of an uninterrupted one.

hpcfit submit NODE --requeue -- examples/resumable.py
"""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from train import Stripes, join_group, network

import hpcfit

BATCH = 32


def save(path: Path, **state: object) -> None:
    """Through a second file, so that a kill never leaves half a checkpoint."""
    if dist.get_rank() == 0:
        torch.save(state, path.with_suffix(".partial"))
        path.with_suffix(".partial").replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--pause", type=float, default=0, help="seconds added to each step")
    args = parser.parse_args()
    # A requeued job keeps its id, and so its folder. Packed runs share it.
    folder = Path(os.environ.get("HPCFIT_JOB_DIR", "."))
    fold = int(os.environ.get("HPCFIT_INDEX", 0))
    checkpoint = folder / f"checkpoint-{fold}.pt"

    device = join_group()
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model = network().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    first = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first = state["step"]
    # By default DDP regroups its gradients after its first step, which changes how sums round.
    parallel = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)

    # A batch depends only on the step and the rank, so the loader can start anywhere.
    starts = range((first * ranks + rank) * BATCH, args.steps * ranks * BATCH, ranks * BATCH)
    batches = [range(start, start + BATCH) for start in starts]
    dataset = Stripes(args.steps * ranks * BATCH, fold)
    loader = DataLoader(dataset, batch_sampler=batches, **hpcfit.loader_kwargs())

    for step, (images, labels) in enumerate(loader, start=first + 1):
        loss = torch.nn.functional.cross_entropy(parallel(images.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(args.pause)
        if rank == 0 and (step == first + 1 or step % 100 == 0):
            print(f"step {step}: loss {loss.item():.4f}")
        if hpcfit.should_stop():
            save(checkpoint, model=model.state_dict(), optimizer=optimizer.state_dict(), step=step)
            print(f"rank {rank} stops after step {step}\n", end="")
            hpcfit.requeue()
            break
    else:
        save(folder / f"weights-{fold}.pt", **model.state_dict())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
