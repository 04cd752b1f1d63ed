"""A clock in the training loop, which knows nothing of hpcfit."""

import hashlib
import json
import os
import time
from contextlib import contextmanager
from pathlib import Path

# It stands for the GPU.
STEP = float(os.environ.get("STEP", 0.02))


class Clock:
    """The wait is the time from the end of one step to the start of the next, within an epoch."""

    def __init__(self):
        self.ended, self.waits, self.steps, self.batches = None, [], [], []

    def epoch(self):
        self.ended = None

    def begin(self):
        self.began = time.perf_counter()
        time.sleep(STEP)

    def saw(self, tensor):
        self.batches.append(hashlib.md5(tensor.detach().contiguous().numpy().data).hexdigest())

    def end(self):
        now = time.perf_counter()
        self.waits.append(self.began - (self.ended or self.began))
        self.steps.append(now - self.began)
        self.ended = now

    def save(self):
        wait, rest = sum(self.waits[3:]), sum(self.steps[3:])
        result = {"wait_share": wait / (wait + rest or 1), "batches": self.batches}
        Path(os.environ.get("CLOCK", "clock.json")).write_text(json.dumps(result))


class Phases:
    """Seconds by part, between calls of `enter`. What precedes the first is the start."""

    def __init__(self):
        self.part, self.since, self.seconds, self.began = None, 0, {}, None

    def enter(self, part):
        """Return the part that this one follows."""
        now, before = time.time(), self.part
        if before:
            self.seconds[before] = self.seconds.get(before, 0) + now - self.since
        self.part, self.since, self.began = part, now, self.began or now
        return before

    @contextmanager
    def within(self, part):
        before = self.enter(part)
        yield
        self.enter(before)

    def save(self):
        self.enter(None)
        result = {"began": self.began, "ended": self.since, "seconds": self.seconds}
        Path("phases.json").write_text(json.dumps(result))


def train(loader, epochs, pick):
    """A loop for the libraries that bring only a loader. `pick` finds a batch's tensor."""
    import torch

    clock, weight = Clock(), torch.nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([weight], lr=1e-3)
    for _ in range(epochs):
        clock.epoch()
        for batch in loader:
            clock.begin()
            clock.saw(values := pick(batch))
            optimizer.zero_grad()
            (weight * values.flatten()[:8].float().mean()).sum().backward()
            optimizer.step()
            clock.end()
    clock.save()
    print("trained to the end")
