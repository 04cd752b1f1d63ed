"""Boost's `workers` and --override-workers only set `num_workers`, and only where it is safe."""

import json
import subprocess
import sys

import pytest
from support import hpcfit, write

from hpcfit.core.units import GIB, MIB
from hpcfit.runtime.boost.workers import Epoch, next_workers, was_worth_it
from hpcfit.runtime.loaders.base import WorkerCost
from hpcfit.runtime.loaders.override import workers_that_fit

WAYS = ["--boost=all", "--override-workers"]
START = """
import json, os, random, sys, time, numpy as np, torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
torch.multiprocessing.set_start_method("fork")
torch.manual_seed(0), random.seed(0), np.random.seed(0)

class Items:
    def __init__(self, read, length): self.read, self.length = read, length
    def __len__(self): return self.length
    def __getitem__(self, index): return self.read(index)

def workers(index=None):
    return get_worker_info().num_workers if get_worker_info() else 0
"""


def run(text, *options, before=()):
    script = write("train.py", START + text)
    command = [*before, sys.executable, "-m", "hpcfit", "run", *map(str, options), "--", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


SLOW_STORAGE = """
def read(index):
    time.sleep(0.03)
    return np.array([workers(), index, torch.rand(()), random.random(), np.random.rand()])

class Lazily:
    def __len__(self): return 160
    def __iter__(self): return (random.randrange(160) for _ in range(160))

loader, seen = DataLoader(Items(read, 160), sampler=Lazily(), num_workers=2), []
for number in map(int, sys.argv[1:] or "000"):
    loader.num_workers = number or loader.num_workers
    seen.append([time.sleep(0.003) or batch[0].tolist() for batch in loader])
print(json.dumps([seen, torch.rand(()).item(), random.random()]))
"""


@pytest.mark.torch
def test_each_epoch_is_pytorchs_with_the_number_that_it_got():
    found, log = run(SLOW_STORAGE, "--boost=all", "--workers", 3)
    numbers = [int(epoch[0][0]) for epoch in found[0]]
    assert numbers[0] == 3 < numbers[1]
    assert "boost workers: gave a DataLoader 3 workers instead of 2" in log
    assert (
        json.loads(subprocess.check_output([sys.executable, "train.py", *map(str, numbers)]))
        == found
    )
    reported = json.loads(hpcfit("report", "--json").stdout)["boost"]["workers"]
    assert reported[0]["workers"] == 3 and reported[-1]["workers"] == numbers[-1]


KINDS = """
class Stream(IterableDataset):
    def __iter__(self): return iter([workers()])

class Nested:
    def __len__(self): return 2
    def __getitem__(self, index):
        return workers() + 0 * len(list(DataLoader(range(2), num_workers=1)))

def slowly(index):
    time.sleep(0.02)
    return workers()

def needs_the_trainer(index, trainer=os.getpid()):
    assert os.getpid() == trainer, "this is not the trainer"
    return 0

loaders = {
    **{str(n): DataLoader(Items(workers, 4), num_workers=n) for n in (0, 1, 2, 9)},
    "persistent": DataLoader(Items(slowly, 60), num_workers=2, persistent_workers=True),
    "stream": DataLoader(Stream(), num_workers=2),
    "nested": DataLoader(Nested()),
    "failing": DataLoader(Items(needs_the_trainer, 2)),
}
seen = {name: sorted({int(n) for n in [*each, *each]}) for name, each in loaders.items()}
print(json.dumps(seen))
"""


@pytest.mark.torch
@pytest.mark.parametrize("way", WAYS)
def test_which_loaders_are_left_alone(way):
    always = {"2": [3], "9": [3], "persistent": [3], "nested": [0], "failing": [0]}
    found, log = run(KINDS, way, "--workers", 3)
    assert found == always | {"0": [0], "1": [1], "stream": [2]}
    assert "left num_workers=1 alone" in log and "--workers-are-safe" in log
    found, log = run(KINDS, way, "--workers", 3, "--workers-are-safe")
    assert found == always | {"0": [3], "1": [3], "stream": [3]}
    assert "gets no more than 0 workers: it starts loaders itself" in log
    assert "a trial failed with AssertionError: this is not the trainer" in log


UNTOUCHED = """
with open("rows", "wb") as file: file.write(bytes(range(16)))
rows, (reading, writing) = open("rows", "rb", buffering=0), os.pipe()
os.write(writing, bytes(range(16)))
in_order = DataLoader(Items(lambda index: rows.read(1)[0], 16), num_workers=2)
piped = DataLoader(Items(lambda index: os.read(reading, 1)[0], 16), num_workers=2)
print(json.dumps([sorted(map(int, each)) for each in (in_order, piped)]))
"""


@pytest.mark.torch
def test_the_trial_worker_takes_nothing_from_the_datasets_files_and_pipes():
    assert run(UNTOUCHED, "--override-workers", "--workers", 3)[0] == [list(range(16))] * 2


LARGE = """
loader = DataLoader(Items(lambda index: (workers(), torch.ones(3 << 20)), 40), num_workers=2)
print(json.dumps([time.sleep(0.05) or int(number) for number, _ in loader]))
"""


@pytest.mark.torch
@pytest.mark.parametrize("way", WAYS)
def test_workers_stay_within_dev_shm(way):
    small = (
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount -t tmpfs -o size=160M shm /dev/shm && exec "$@"',
        "-",
    )
    if subprocess.run([*small, "true"], capture_output=True).returncode:
        pytest.skip("needs root, to mount a small /dev/shm")
    found, log = run(LARGE, way, "--workers", 12, before=small)
    assert found == [3] * 40 and "3 workers: /dev/shm has no room" in log


PINNED = """
from hpcfit.runtime.integrations.torch.trial_worker import try_a_worker
class Batch:
    def __init__(self, samples):
        self.images, self.names = torch.zeros(600, 1000), np.zeros(50_000, "u1")
        self.views = self.images[0], torch.zeros(1000)[:1]
options = dict(num_workers=2, prefetch_factor=4, collate_fn=Batch)
loaders = [DataLoader(range(4), pin_memory=pin, **options) for pin in (False, True)]
print(json.dumps([try_a_worker(each) for each in loaders]))
"""


@pytest.mark.torch
def test_a_batch_is_measured_whatever_its_class_and_pinned_memory_is_rounded_up():
    plain, pinned = (WorkerCost(*each) for each in run(PINNED)[0])
    assert (plain.batches_ahead, plain.shared_bytes, plain.pinned_bytes) == (4, 2_404_000, 0)
    assert 50_000 < plain.piped_bytes < 52_000 and plain.private_bytes > 2_400_000
    assert pinned.pinned_bytes == 4 * MIB + 4096


def test_pinned_batches_count_against_memory():
    cost = WorkerCost(100 * MIB, 2, 150 * MIB, 0, 0)
    assert workers_that_fit(cost, 8 * GIB, 50 * GIB) == (19, "memory")
    assert workers_that_fit(cost._replace(pinned_bytes=256 * MIB), 8 * GIB, 50 * GIB)[0] == 8
    assert workers_that_fit(cost, 8 * GIB, GIB) == (2, "/dev/shm")


@pytest.mark.parametrize(
    ("epoch", "expected"),
    [
        (Epoch(11, wait=0.001, compute=0.1, worker_cpu_share=0.2), 11),  # It is fed.
        (Epoch(11, wait=0.3, compute=0.1, worker_cpu_share=0.98), 11),  # The cores are the limit.
        (Epoch(11, wait=0.1, compute=0.1, worker_cpu_share=0.1), 28),  # Storage is slow.
        (Epoch(11, wait=0.3, compute=0.1, worker_cpu_share=0.5), 24),  # These fill 12 cores.
        (Epoch(30, wait=9.0, compute=0.1, worker_cpu_share=0.01), 64),
        (Epoch(40, wait=0.1, compute=0.1, worker_cpu_share=0.95), 11),  # The files are in RAM now.
    ],
)
def test_the_next_number_follows_what_the_workers_wait_for(epoch, expected):
    assert next_workers(epoch, planned=11, cores=12) == expected


def test_more_workers_that_bring_nothing_are_not_worth_it():
    before = Epoch(10, wait=0.3, compute=0.1, worker_cpu_share=0.1)
    assert was_worth_it(before, before._replace(workers=40, wait=0.1))
    assert not was_worth_it(before, before._replace(workers=40, wait=0.28))
