"""Each hook, and real datasets, with and without `decode` and `preprocess`.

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

STORING = {hook.name for hook in HOOKS if hook.name.endswith((".decode", ".preprocess"))}


@pytest.mark.parametrize("hook", sorted(STORING - {"pillow.decode", "numpy.decode"}))
def test_a_hook_gives_the_same(hook):
    """The scripts switch the hooks on and off within one process, which no job can."""
    library, part = hook.split(".")
    script = Path(__file__).parent / "scripts" / f"{part}_{library}.py"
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


def test_real_loaders_give_the_same_batches_and_preprocess_once():
    plain = subprocess.check_output(["python", "preprocess_loaders.py"], text=True)
    done = hpcfit("run", "--boost", "--", "preprocess_loaders.py", env=storing_everything())
    plain, boosted = (json.loads(out.splitlines()[-1]) for out in (plain, done.stdout))
    # Each of the 4 items has one entry, whichever of the workers of 3 epochs reads it.
    assert boosted == {name: [digest, 4, 8] for name, (digest, *_) in plain.items()}
    kept = [line.partition(" result of ")[2] for line in boost_lines(done.stderr)]
    assert list(filter(None, kept)) == [
        "LoadImaged, Orientationd, Spacingd",
        "ToCanonical, Resample",
        "Resize, CenterCrop",
        "Resize",
    ]
