"""Ending a training for a requeue."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from support import alive, eventually, text_of, write

TRAINING = """
import multiprocessing, signal, sys, time
from hpcfit.runtime.requeue.attempts import Restart
worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True)
worker.start()
print(worker.pid, file=open("worker", "w"), flush=True)
if "handler" in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: None)
Restart().batch_asked(None)
worker.join(0.5)
sys.exit(7 if worker.is_alive() else 1)
"""


@pytest.mark.parametrize(("argument", "status"), [("", -signal.SIGTERM), ("handler", 7)])
def test_workers_end_with_the_training_and_no_sooner(argument, status):
    env = os.environ | {"_HPCFIT_STOP": str(write("stop", ""))}
    done = subprocess.run([sys.executable, "-c", TRAINING, argument], env=env)
    worker = int(text_of("worker"))
    try:
        assert done.returncode == status
        eventually(lambda: not alive(worker), 30)
    except AssertionError:
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)
        raise
