"""A kernel within a job: the training cannot tell, and one difference ends its use."""

import subprocess
import sys
from pathlib import Path

import pytest
from boost.uses import reported_hooks, same_with_boost
from support import hpcfit, write

pytestmark = pytest.mark.torch

USES = """
import hashlib, pickle, random, numpy, torch
from torch.nn.functional import grid_sample

torch.manual_seed(0), random.seed(0), numpy.random.seed(0)
volume, grid = torch.randn(1, 2, 9, 9, 9), torch.rand(1, 20, 20, 20, 3) * 2.4 - 1.2

def sample(volume, grid):
    return grid_sample(volume, grid, align_corners=False)

def directly(volume, grid):
    return torch.grid_sampler(volume, grid, 0, 0, False)

def gradient():
    (own := grid.clone()).requires_grad_()
    sample(volume, own).sum().backward()
    return own.grad

def traced():
    function = torch.jit.trace(sample, (volume, grid), check_trace=False)
    return function(volume + 1, grid)

class Subclass(torch.Tensor):
    pass

uses = {
    "plain": lambda: sample(volume, grid),
    "again": lambda: grid_sample(volume, grid, "nearest", "reflection", True),
    "warning": lambda: grid_sample(volume, grid),
    "no_grad": lambda: torch.no_grad()(sample)(volume.clone().requires_grad_(), grid),
    "inference": lambda: torch.inference_mode()(sample)(volume, grid),
    "gradient": gradient,
    "double": lambda: sample(volume.double(), grid.double()),
    "image": lambda: sample(volume[:, :, 0], grid[:, 0, ..., :2]),
    "nan": lambda: sample(volume / 0 * 0, grid),
    "subclass": lambda: sample(volume.as_subclass(Subclass), grid),
    "meta": lambda: torch.tensor(sample(volume.to("meta"), grid.to("meta")).shape),
    "vmap": lambda: torch.vmap(sample)(volume[None], grid[None]),
    "jvp": lambda: torch.func.jvp(lambda v: sample(v, grid), (volume,), (volume,))[1],
    "script": lambda: torch.jit.script(sample)(volume, grid),
    "trace": traced,
    "fx": lambda: torch.fx.symbolic_trace(directly)(volume, grid),
    "compile": lambda: torch.compile(directly, backend="eager", fullgraph=True)(volume, grid),
    "pickle": lambda: pickle.loads(pickle.dumps(torch.grid_sampler))(volume, grid, 0, 0, False),
    "mixed types": lambda: sample(volume, grid.double()),
    "wrong shape": lambda: sample(volume, grid[..., :2]),
    "wrong call": lambda: torch.grid_sampler(volume),
}

def draws():
    return torch.rand(()).item(), random.random(), numpy.random.rand()

def seen_of(result):
    digest = hashlib.sha1(result.detach().numpy().tobytes()).hexdigest()
    return [type(result).__name__, result.stride(), result.requires_grad, digest]
"""


def test_a_training_cannot_tell_and_the_report_counts_its_calls():
    plain = same_with_boost(USES)
    assert plain["compile"][0] == plain["script"][0] == plain["plain"][0]
    counted = reported_hooks()["torch.grid_sample"]
    assert counted["served"] >= 6 and counted["compared"] >= 1 and counted["off"] is None
    assert (
        counted["passed_on"]["gradients"]
        == counted["passed_on"]["NaN, or a point far outside"]
        == 1
    )
    assert "Hook torch.grid_sample served" in " ".join(hpcfit("report").stdout.split())


WORKERS = """
import hashlib, sys, time, torch
from torch.nn.functional import grid_sample

class Volumes:
    def __len__(self): return 12
    def __getitem__(self, index):
        volume, grid = torch.randn(1, 1, 8, 8, 8), torch.rand(1, 20, 20, 20, 3)
        return grid_sample(volume, grid, align_corners=True)

torch.manual_seed(0)
loader = torch.utils.data.DataLoader(Volumes(), num_workers=2, multiprocessing_context="fork")
digest = hashlib.sha1()
for epoch in range(3):
    for batch in loader:
        digest.update(batch.numpy())
print(digest.hexdigest())
"""
# A kernel that gets the last bit of one value wrong, in grids of this size.
FAULTY = """
import ctypes
from hpcfit.runtime.hooks.imports import after_import

def spoil(volumes):
    sample = volumes.sample
    def faulty(library, volume, sampling, mode, out):
        sample(library, volume, sampling, mode, out)
        if {condition}:
            ctypes.c_int32.from_address(out.address).value ^= 1
    volumes.sample = faulty

after_import("hpcfit.kernels.volumes", spoil)
"""


@pytest.mark.parametrize(
    ("condition", "occasion"),
    [("True", "before its first use"), ("out.size == 8000", "on a call of the training's")],
)
def test_one_difference_turns_a_kernel_off_for_the_job(condition, occasion):
    script = write("train.py", WORKERS)
    site = {
        "PYTHONPATH": str(write("site/sitecustomize.py", FAULTY.format(condition=condition)).parent)
    }
    done = hpcfit("run", "--boost", "--", script, env=site | {"HPCFIT_STRICT": "0"})
    assert done.stdout == subprocess.check_output([sys.executable, script], text=True)
    [line] = (line for line in done.stderr.splitlines() if "torch.grid_sample" in line)
    assert "is off for the rest of this job" in line and occasion in line
    counted = reported_hooks()["torch.grid_sample"]
    assert counted["served"] == 0 and occasion in counted["off"]
    assert list(Path("hpcfit-jobs").glob("*/torch.grid_sample.off"))
    assert "Difference" in hpcfit("run", "--boost", "--", script, env=site, expect=1).stderr


@pytest.mark.parametrize(
    ("widest", "said"), [("portable", "using portable code"), ("sse", "off, since HPCFIT_KERNELS")]
)
def test_the_instruction_set_can_be_limited(widest, said):
    script = write("train.py", WORKERS)
    done = hpcfit("run", "--boost", "--", script, env={"HPCFIT_KERNELS": widest})
    assert done.stdout == subprocess.check_output([sys.executable, script], text=True)
    assert done.stderr.count("boost kernels:") == 1 and f"boost kernels: {said}" in done.stderr
