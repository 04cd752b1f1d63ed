"""Each reader, and real datasets, with and without `decode`.

Pillow and NumPy are in hpcfit's own test environment, so tests/boost compares those.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest
from boost.jobs import boost_lines, storing_everything
from support import ROOT, hpcfit

from hpcfit.runtime.integrations import HOOKS

READERS = {hook.name.removesuffix(".decode") for hook in HOOKS if hook.name.endswith(".decode")}


@pytest.mark.parametrize("reader", sorted(READERS - {"pillow", "numpy"}))
def test_a_reader_gives_the_same(reader):
    """The scripts switch the hooks on and off within one process, which no job can."""
    script = Path(__file__).parent / "scripts" / f"decode_{reader}.py"
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(["python", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]


def test_real_datasets_give_the_same_samples_and_decode_once():
    plain = subprocess.check_output(["python", "decode_datasets.py"], text=True)
    options = "--boost=decode,allocator", "--", "decode_datasets.py"
    done = hpcfit("run", *options, env=storing_everything())
    plain, boosted = (json.loads(out.splitlines()[-1]) for out in (plain, done.stdout))
    assert len(plain) == 9
    assert boosted == {name: [digest, 6] for name, (digest, _) in plain.items()}
    allocator, decode = boost_lines(done.stderr)
    assert "libtcmalloc" in allocator and "keeping decoded files" in decode
