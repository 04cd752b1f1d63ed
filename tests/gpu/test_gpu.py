"""What only a real NVIDIA GPU can show: `pytest -m gpu`, on a GPU that nothing else uses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import hpcfit

from hpcfit.core.cpulist import parse_cpus
from hpcfit.hardware.machine import node_at_hand

pytestmark = pytest.mark.gpu
TRAINING = Path(__file__).with_name("training.py")
ONE_GPU = "--gpus-per-node", "1", "--python", sys.executable
DESCRIBE = """
import json, sys, torch
if not (torch.version.cuda and torch.cuda.is_available()): sys.exit("PyTorch sees no NVIDIA GPU")
it = torch.cuda.get_device_properties(0)
place = [getattr(it, f"pci_{part}_id", None) for part in ("domain", "bus", "device")]
print(json.dumps({"gpus": torch.cuda.device_count(), "memory": it.total_memory, "place": place}))
"""


@pytest.fixture(scope="module")
def gpu():
    """What torch says of the first GPU, before the tests' isolation hides it."""
    asked = subprocess.run([sys.executable, "-c", DESCRIBE], capture_output=True, text=True)
    if asked.returncode:
        pytest.skip(asked.stderr.strip().rpartition("\n")[2])
    return json.loads(asked.stdout) | {"visible": os.environ.get("CUDA_VISIBLE_DEVICES")}


@pytest.fixture(autouse=True)
def _visible(gpu, _isolated, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    if gpu["visible"] is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpu["visible"])


def result(index=0):
    return json.loads(Path(f"result-{index}.json").read_text())


def train(*options, arguments=()):
    log = hpcfit("run", *ONE_GPU, *options, "--", TRAINING, *arguments).stderr
    return log, json.loads(hpcfit("report", "--json").stdout)


def test_detect_finds_what_torch_finds(gpu):
    node = node_at_hand()
    assert (node.gpus, node.vendor) == (gpu["gpus"], "nvidia")
    assert node.gpu_memory == pytest.approx(gpu["memory"], rel=0.1)
    assert json.loads(hpcfit("detect", "--json").stdout)["gpu_model"] == node.gpu_model


def test_a_fed_gpu_is_sampled_as_busy_and_gets_pinned_batches():
    _, report = train("--workers", "2")
    assert result()["pinned"]
    assert result()["idle_share"] < 0.1
    assert (report["verdict"], report["gpu_load"]) == ("fed", pytest.approx(1, abs=0.15))
    assert "(GPU " in hpcfit("report").stdout


def test_the_data_wait_is_the_time_that_the_gpu_idles():
    _, report = train("--workers", "1", arguments=["--load", "0.1", "--reads-loss"])
    idle = result()["idle_share"]
    assert 0.3 < idle < 0.8
    assert report["data_wait_share"] == pytest.approx(idle, abs=0.1)
    assert report["gpu_load"] == pytest.approx(1 - idle, abs=0.2)
    assert report["verdict"] == "input-io"


def test_a_host_that_waits_behind_a_busy_gpu_is_not_called_starved():
    # The host only queues the steps, so it spends most of its time waiting for batches.
    _, report = train("--workers", "1", arguments=["--load", "0.04"])
    assert result()["idle_share"] < 0.1
    assert report["verdict"] == "fed"


def test_a_rank_gets_cores_next_to_its_gpu(gpu):
    if None in gpu["place"]:
        pytest.skip("this PyTorch does not tell where the GPU is")
    device = Path("/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.0".format(*gpu["place"]))
    near = set(parse_cpus((device / "local_cpulist").read_text())) & os.sched_getaffinity(0)
    if not near:
        pytest.skip("none of the cores at hand is next to the GPU")
    train("--cores-per-process", "1", arguments=["--epochs", "1", "--step", "0.01"])
    assert set(result()["cpus"]) <= near


def test_two_runs_share_the_gpu_or_take_turns():
    options = "--runs", "2", "--processes-per-gpu", "2", "--workers", "1"
    log, report = train(*options, arguments=["--epochs", "1"])
    assert [run["state"] for run in report["runs"]] == ["succeeded"] * 2
    assert (result(0)["gpus"], result(1)["gpus"]) == (1, 1)
    together = log.index("run 1: ") < log.index("run 0 succeeded")
    assert together or "EXCLUSIVE_PROCESS" in log


def test_tune_times_the_gpus_work_and_not_its_queueing():
    train("--workers", "1", arguments=["--epochs", "1", "--step", "0.1"])
    command = TRAINING, "--step", "0.1", "--load", "0.15"
    done = hpcfit("tune", *ONE_GPU, "--budget", "30s", "--json", "--", *command)
    tuned = json.loads(done.stdout)
    assert tuned["measured"]["compute_time"] == pytest.approx(result()["step_seconds"], rel=0.3)
    assert tuned["workers"] >= 2


def test_boost_changes_no_sample_after_cuda_has_started():
    Path("pictures").mkdir()
    for number in range(16):
        pixels = np.random.default_rng(number).integers(0, 255, (512, 512, 3), np.uint8)
        Image.fromarray(pixels).save(f"pictures/{number}.png")
    arguments = "--step", "0.01", "--load", "0.03"
    train("--workers", "2", arguments=arguments)
    plain = result()
    log, report = train("--workers", "2", "--boost", arguments=arguments)
    assert (result()["digest"], result()["pinned"]) == (plain["digest"], True)
    served = {hook["name"]: hook["served"] for hook in report["hooks"] if not hook["off"]}
    assert served["pillow.decode"] > 2000 and served["torch.grid_sample"] > 2000
    assert served["torch.shared_memory"] > 200
    assert "Cannot re-initialize CUDA" not in log
