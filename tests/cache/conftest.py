import os
import statistics
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import write

# What every script starts with. `Logged` notes what forks compute in the file "computed.log".
PRELUDE = """
import os, sys, time
import hpcfit

TRAINING_PID = os.getpid()

def forked():
    return os.getpid() != TRAINING_PID

def stored(cached):
    "All samples, of which none may be computed."
    cached.dataset.make = None
    return list(cached)

def sample(index, size=100):
    return {"index": index, "data": bytes([index % 251 + 1]) * (size + index % 7)}

class Logged:
    def __init__(self, length, make=sample):
        self.length, self.make = length, make
    def __len__(self):
        return self.length
    def __getitem__(self, index):
        value = self.make(index)
        if forked():
            with open("computed.log", "a") as log:
                log.write(f"{index}\\n")
        return value

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)

def touch(name):
    open(name, "w").close()
"""


class Scripts:
    """Trainings in processes of their own."""

    def __init__(self):
        self.started = []

    def start(self, code, *args, env=None, prefix=()):
        path = write(f"training{len(self.started)}.py", PRELUDE + textwrap.dedent(code))
        process = subprocess.Popen(
            [*prefix, sys.executable, path, *map(str, args)],
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        return process

    def finish(self, process):
        """Its stdout and stderr, once it has succeeded."""
        output, notes = process.communicate(timeout=200)
        assert process.returncode == 0, notes
        return output, notes

    def run(self, code, *args, **options):
        return self.finish(self.start(code, *args, **options))

    def computed(self):
        log = Path("computed.log")
        return sorted(map(int, log.read_text().split())) if log.exists() else []

    def fills(self, length):
        """How many times most samples were computed: a fill's checks repeat a few."""
        return statistics.median_low(map(self.computed().count, range(length)))


@pytest.fixture
def scripts():
    scripts = Scripts()
    yield scripts
    for process in scripts.started:
        process.kill()
        process.wait()
        process.stdout.close()
        process.stderr.close()


@pytest.fixture(autouse=True)
def node(_isolated, tmp_path, monkeypatch):
    """The node folder of a job, which keeps a test's caches to itself."""
    folder = tmp_path / "node"
    folder.mkdir()
    monkeypatch.setenv("_HPCFIT_NODE_DIR", str(folder))
    for name in ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    return folder
