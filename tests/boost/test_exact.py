"""Plain `--boost` gives python's batches, whatever a dataset does with its workers."""

import json
import subprocess
import sys

import pytest
from support import hpcfit, write

pytestmark = pytest.mark.torch

TRAINING = """
import csv, functools, gc, json, multiprocessing, random, subprocess, weakref
import numpy as np, torch
from torch.utils.data import DataLoader, default_collate, get_worker_info
multiprocessing.set_start_method("fork")
torch.manual_seed(0), np.random.seed(0), random.seed(0)

class Items:
    def __init__(self, read, length=12): self.read, self.length = read, length
    def __len__(self): return self.length
    def __getitem__(self, index): return self.read(index)

def epochs(read, workers=2, between=lambda epoch: None, **options):
    loader, seen = DataLoader(Items(read), 3, num_workers=workers, **options), []
    for epoch in range(3):
        between(epoch)
        seen.append([batch.tolist() for batch in loader])
    return seen

def draws(index):
    workers = get_worker_info().num_workers
    return np.array([torch.rand(()), random.random(), np.random.rand(), workers])

@functools.cache
def label():
    return int(open("label").read())

def relabel(epoch):
    with open("label", "w") as file: file.write(str(epoch))

with open("rows.csv", "w") as file: file.writelines(f"{n:02},{'x' * 2044}\\n" for n in range(99))
rows, own, count = csv.reader(open("rows.csv")), np.random.default_rng(5), iter(range(99))
found = {
    "global generators": epochs(draws, shuffle=True),
    "persistent workers": epochs(draws, shuffle=True, persistent_workers=True),
    "own generator": epochs(lambda index: own.random(), generator=torch.Generator().manual_seed(1)),
    "own seeding": epochs(draws, worker_init_fn=np.random.seed),
    "counter": epochs(lambda index: next(count)),
    "file in order": epochs(lambda index: int(next(rows)[0]), workers=1),
    "new labels": epochs(lambda index: label(), between=relabel),
    "no workers": epochs(lambda index: random.random(), workers=0),
}

# No worker outlives its epoch, to hold a pipe, a lock or a model.
reader = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
model = torch.nn.Linear(1, 1)
kept = DataLoader(range(4), num_workers=2, collate_fn=lambda batch, model=model: batch)
list(kept), reader.stdin.close()
found["left"] = reader.wait(20), len(multiprocessing.active_children())
alive = weakref.ref(model)
del model, kept
found["freed"] = gc.collect() >= 0 and alive() is None

def own_shared_memory(samples):
    # It asks for two of one size before it uses either, and relies on their being zero.
    storages = [samples[0].storage()._new_shared(3 << 16) for _ in range(2)]
    first, second = (samples[0].new(each).view(3, -1) for each in storages)
    first[int(samples[0][0]) % 2] += samples[0]
    second += 2
    return torch.stack([first.sum(1), second.sum(1)]), first, second

held = []
def holding_storages(samples):
    held.append(default_collate(samples).untyped_storage())
    return torch.stack([torch.empty(0).set_(each)[0] for each in held]), None

large = Items(lambda index: torch.full((1 << 16,), index + 1.0), 60)
for collate in (own_shared_memory, holding_storages):
    batches = DataLoader(large, 3, num_workers=1, collate_fn=collate)
    found[collate.__name__] = [batch[0].tolist() for batch in batches]

# torch shares a tensor that a worker keeps, so that the worker sees what the trainer does to it.
tensors = [torch.zeros(1 << 16) for _ in range(3)]
lasting = DataLoader(tensors, None, num_workers=1, persistent_workers=True)
found["shared"] = [[each.add_(1)[0].item() for each in lasting] for _ in range(3)]
found["trainer"] = torch.rand(()).item(), random.random(), np.random.rand()
print(json.dumps(found))
"""


def test_every_kind_of_dataset_gives_pythons_batches_and_ends_as_quietly():
    script = write("train.py", TRAINING)
    plain = json.loads(subprocess.check_output([sys.executable, script]))
    done = hpcfit("run", "--boost", "--workers", 4, "--", script)
    assert json.loads(done.stdout) == plain and "Traceback" not in done.stderr
    assert [epoch[0][0] for epoch in plain["new labels"]] == [0, 1, 2]
    assert plain["left"] == [0, 0] and plain["freed"] and plain["shared"][2] == [3, 3, 3]


RANKS = """
import os, torch
torch.manual_seed(0)
loader = torch.utils.data.DataLoader(range(8), num_workers=1, multiprocessing_context="fork",
                                     collate_fn=lambda samples: torch.rand(()).item())
os.write(1, f"{list(loader)}\\n".encode())
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    torch.distributed.barrier()
"""


def test_ranks_with_one_seed_share_their_draws():
    plain = subprocess.check_output([sys.executable, write("train.py", RANKS)], text=True)
    options = "--boost", "--processes-per-node", 2, "--cores-per-process", 1
    assert hpcfit("run", *options, "--", "train.py").stdout == plain * 2
