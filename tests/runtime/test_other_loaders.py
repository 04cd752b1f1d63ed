"""Loaders that a thread reads ahead, and loaders that hpcfit does not know."""

import json
from pathlib import Path

import pytest
from support import hpcfit, write

pytestmark = pytest.mark.torch

SCRIPT = """
import queue, sys, threading, time, torch
class Items:
    def __len__(self): return 80
    def __getitem__(self, index): return time.sleep(float(sys.argv[2])) or torch.ones(1)
def read_ahead():
    batches = queue.Queue(2)
    def fill():
        for batch in torch.utils.data.DataLoader(Items()): batches.put(batch)
        batches.put(None)
    threading.Thread(target=fill, daemon=True).start()
    return iter(batches.get, None)
weight = torch.ones(1, requires_grad=True)
optimizer, waited = torch.optim.SGD([weight], 0.1), 0
began = ended = time.perf_counter()
for batch in read_ahead() if sys.argv[1] == "thread" else map(Items().__getitem__, range(80)):
    waited += time.perf_counter() - ended
    (weight * batch).sum().backward(), optimizer.step(), time.sleep(0.04)
    ended = time.perf_counter()
open("clock", "w").write(f"[{waited / (ended - began)}, {(ended - began) / 80}]")
"""


def run(*arguments):
    hpcfit("run", "--", write("train.py", SCRIPT), *arguments)
    return json.loads(hpcfit("report", "--json").stdout), *json.loads(Path("clock").read_text())


@pytest.mark.parametrize("loading", [0.025, 0.1])
def test_the_wait_is_the_trainings_and_not_the_threads(loading):
    report, wait, _ = run("thread", loading)
    assert report["data_wait_share"] == pytest.approx(wait, abs=0.1)


def test_an_unknown_loader_has_steps_and_no_waits():
    report, _, step = run("own", 0.02)
    assert (report["step_verdict"], report["data_wait_share"]) == ("unmeasured", None)
    assert report["step_seconds"] == pytest.approx(step, rel=0.3)


@pytest.mark.parametrize(("kind", "status"), [("thread", 0), ("own", 2)])
def test_tune_stops_whatever_the_loader(kind, status):
    hpcfit("tune", "--budget", "10s", "--", write("train.py", SCRIPT), kind, 0.02, expect=status)
    assert not Path("clock").exists()
