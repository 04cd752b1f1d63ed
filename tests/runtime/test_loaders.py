"""The loader events, against real DataLoaders, with and without hpcfit."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from support import hpcfit, write

pytestmark = pytest.mark.torch

OBSERVER = """
import copy, json, multiprocessing, pickle, random, warnings, numpy, torch
from torch.utils.data import DataLoader, IterableDataset
multiprocessing.set_start_method("fork")

class Noisy:
    def __len__(self): return 6
    def __getitem__(self, index): return index + torch.rand(()).item()

class Longer(IterableDataset):
    def __len__(self): return 1
    def __iter__(self): return iter(range(2))

class Unhashable(DataLoader):
    __eq__ = lambda self, other: True

def pickled(value):
    try:
        return type(pickle.loads(pickle.dumps(value))).__name__
    except Exception as error:
        return repr(error)

torch.manual_seed(1), random.seed(1), numpy.random.seed(1)
found = {}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    # See docs/reference/limits.md.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    for kind, workers in ((DataLoader, 0), (DataLoader, 2), (Unhashable, 0)):
        loader = kind(Noisy(), 2, shuffle=True, num_workers=workers, pin_memory=True)
        batches = iter(loader)
        found[f"{kind.__name__} {workers}"] = {
            "batches": [each.tolist() for each in (*batches, *copy.deepcopy(loader))],
            "attributes": [sorted(vars(loader)), sorted(vars(batches))],
            "pickled": [pickled(loader), pickled(batches)],
        }
    longer = DataLoader(Longer())
    len(longer), list(longer)
    DataLoader(Noisy(), num_workers=999)
found["warnings"] = [(each.filename, each.lineno, str(each.message)[:30]) for each in caught]
found["random"] = [torch.rand(()).item(), random.random(), numpy.random.rand()]
print(json.dumps(found))
"""


def test_a_training_cannot_tell_that_it_is_watched():
    script = write("train.py", OBSERVER)
    plain = json.loads(subprocess.check_output([sys.executable, script]))
    assert json.loads(hpcfit("run", "--", script).stdout) == plain
    blamed = [file for file, _, _ in plain["warnings"]]
    # Old releases of torch blame their own file for every warning.
    assert str(script) in blamed or (blamed and version("torch").startswith("2.1."))
    assert plain["DataLoader 2"]["pickled"][0] == "DataLoader"


LISTENING = """
from torch.utils.data import DataLoader
from hpcfit.runtime.loaders.events import Listener, events

class Broken(Listener):
    purpose = "the broken listener"
    def batch_asked(self, stream): raise KeyError("oops")

class Noting(Listener):
    def loader_made(self, loader): print("made", loader.traits.dataset)
    def epoch_started(self, stream, seconds): print("started")
    def step_ended(self, loader, step): print("step")
    def batch_asked(self, stream): print("asked")
    def batch_received(self, stream, wait): print("received")
    def epoch_ended(self, stream, seconds): print("ended")

events.add(Broken()), events.add(Noting())
for batch in DataLoader(range(2)): print(batch.item())
"""


def test_a_listener_that_raises_is_dropped_with_one_line():
    done = hpcfit("run", "--", write("train.py", LISTENING), env={"HPCFIT_STRICT": "0"})
    assert done.stdout.split() == (
        "made range started asked received 0 step asked received 1 step asked ended".split()
    )
    [line] = [line for line in done.stderr.splitlines() if "broken" in line or "oops" in line]
    assert "the broken listener has stopped" in line


SOURCES = """
import sys, hpcfit
from torch.utils.data import DataLoader
options = hpcfit.loader_kwargs() if sys.argv[1] == "kwargs" else {"num_workers": int(sys.argv[1])}
list(DataLoader(range(9), multiprocessing_context="fork", **options))
"""


@pytest.mark.parametrize(
    ("option", "argument", "source"),
    [
        ("--override-workers", "kwargs", "loader_kwargs"),
        ("--override-workers", "3", "override"),
        ("--no-override-workers", "{workers}", "command"),
        ("--no-override-workers", "2", "script"),
    ],
)
def test_where_the_workers_came_from_is_recorded(option, argument, source):
    hpcfit("run", "--workers", 2, option, "--", write("train.py", SOURCES), argument)
    [record] = Path().glob("*/*/records/rank*.json")
    [loader] = json.loads(record.read_text())["loaders"]
    assert (loader["workers"], loader["workers_source"]) == (2, source)


def test_the_loader_that_learns_is_the_one_reported_on():
    code = """
import time, torch
from torch.utils.data import DataLoader
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
for _ in DataLoader(range(30)): optimizer.step()
for _ in DataLoader(list(range(60)), shuffle=True): time.sleep(0.01)
"""
    hpcfit("run", "--", write("train.py", code))
    assert json.loads(hpcfit("report", "--json").stdout)["steps"] == 27


def test_a_compiled_optimizer_compiles_as_often_as_without_hpcfit():
    code = """
import torch
from torch.utils.data import DataLoader
graphs = []
weight = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([weight], 0.1)
step = torch.compile(optimizer.step, backend=lambda graph, _: graphs.append(graph) or graph)
for batch in DataLoader(range(12)):
    (weight * batch).sum().backward()
    step()
print(len(graphs), weight.tolist())
"""
    plain = subprocess.check_output([sys.executable, write("train.py", code)], text=True)
    assert hpcfit("run", "--", "train.py").stdout == plain


def test_workers_outlive_a_long_tmpdir_and_a_low_limit_on_open_files():
    code = """
import os, tempfile, torch
from torch.utils.data import DataLoader
if __name__ == "__main__":
    kept = list(DataLoader([torch.ones(1)] * 300, num_workers=1, timeout=60))
    print(len(kept), tempfile.gettempdir() == os.environ["TMPDIR"])
"""
    folder = write("x" * 100 + "/file", "").parent
    command = ["prlimit", "--nofile=128:", sys.executable, "-m", "hpcfit", "run", "--"]
    limited = ["env", f"TMPDIR={folder}", *command, write("train.py", code)]
    assert subprocess.check_output(limited, text=True) == "300 True\n"
