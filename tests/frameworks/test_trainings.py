"""Each framework's training, with and without hpcfit."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import hpcfit

NNUNET = "nnUNetv2_train 1 3d_fullres 0 -tr Short -device cpu"
# With the seconds that stand for the GPU in a step.
TRAININGS = {
    "timm": ("train_timm.py {data}/images 1", 0.02),
    "timm-multi-epoch": ("train_timm.py {data}/images 1 multi-epoch", 0.02),
    "transformers": ("train_transformers.py {data}/images 0 out", 0.02),
    "lightning": ("train_lightning.py +images={data}/images +workers=1", 0.02),
    "ultralytics": ("train_ultralytics.py yolo/data.yaml 1", 0.02),
    "monai": ("train_monai.py {data}/raw/Dataset001_X 1 DataLoader", 0.02),
    "monai-thread": ("train_monai.py {data}/raw/Dataset001_X 0 ThreadDataLoader", 0.02),
    "monai-thread-fed": ("train_monai.py {data}/raw/Dataset001_X 0 ThreadDataLoader", 0.15),
    "torchdata": ("train_torchdata.py {data}/images 1", 0.02),
    "webdataset": ("train_webdataset.py {data}/shards 1", 0.02),
    "dali": ("train_dali.py {data}/images 1", 0.02),
    "nnunet": (NNUNET, 0.005),
}
WITH_A_WORKER = {
    "transformers-worker": ("train_transformers.py {data}/images 1 out", 0.02),
    "monai-thread-worker": ("train_monai.py {data}/raw/Dataset001_X 1 ThreadDataLoader", 0.02),
    "albumentations": ("train_albumentations.py {data}/images 1", 0.02),
}


@pytest.fixture
def command(request, data, nnunet, monkeypatch):
    text, step = (TRAININGS | WITH_A_WORKER)[request.param]
    monkeypatch.setenv("STEP", str(step))
    subprocess.run(["cp", "-rl", data / "yolo", "."], check=True)  # Ultralytics writes into it.
    words = text.format(data=data).split()
    return ["python", *words] if words[0].endswith(".py") else words


def run_plainly(command):
    # nnU-Net repeats its batches only without workers, and its 8 exporters would take 4 GB.
    few = {"nnUNet_n_proc_DA": "0", "nnUNet_def_n_proc": "1"}
    subprocess.run(command, check=True, env=os.environ | few)


def clock():
    return json.loads(Path("clock.json").read_text())


def report():
    return json.loads(hpcfit("report", "--json").stdout)


def check_recorded(command, plain):
    workers = 0 if command[0] != "python" else 1
    # A timeout this short would take any quiet moment of a healthy training for a hang.
    hpcfit("run", "--workers", workers, "--hang-timeout", "8s", "--on-hang", "stop", "--", *command)
    found = report()
    assert clock()["batches"] == plain and not found["hangs"] and found["steps"] >= 50
    assert found["data_wait_share"] == pytest.approx(clock()["wait_share"], abs=0.1)


def check_boosted(command, plain):
    is_nnunet = command[0] != "python"
    log = hpcfit("run", "--boost", "--workers", 0 if is_nnunet else 3, "--", *command).stderr
    assert clock()["batches"] == plain
    assert " is off" not in log and "boost workers" not in log, log
    served = {hook["name"] for hook in report()["hooks"] if hook["served"]}
    assert not is_nnunet or {"torch.grid_sample", "batchgeneratorsv2.labels"} <= served


@pytest.mark.parametrize("command", TRAININGS | WITH_A_WORKER, indirect=True)
def test_the_batches_are_pythons_and_the_wait_is_the_loops_own(command, request):
    name = request.node.callspec.params["command"]
    run_plainly(command)
    plain = clock()["batches"]
    assert len(plain) >= 60
    if name in TRAININGS:
        check_recorded(command, plain)
    if "fed" not in name:
        check_boosted(command, plain)


@pytest.mark.parametrize("script", ["train_timm.py", "train_albumentations.py"])
def test_with_workers_the_batches_are_those_of_python_with_that_number(script, data):
    command = ["python", script, str(data / "images")]
    log = hpcfit("run", "--boost=all", "--workers", 3, "--", *command, 2).stderr
    assert "boost workers: gave a DataLoader 3 workers instead of 2" in log
    # The second of the two epochs gets more workers if the first had to wait for its data.
    last = re.findall(r"gave a DataLoader (\d+) workers", log)[-1]
    boosted, plain = clock()["batches"], {}
    for workers in {"3", last}:
        run_plainly([*command, workers])
        plain[workers] = clock()["batches"]
    epoch = len(boosted) // 2
    assert boosted == plain["3"][:epoch] + plain[last][epoch:]


@pytest.mark.parametrize("command", ["nnunet"], indirect=True)
def test_nnunets_workers_are_seen(command):
    hpcfit("run", "--workers", 1, "--", *command)
    assert report()["data_wait_share"] == pytest.approx(clock()["wait_share"], abs=0.1)
    assert "with 1 worker" in hpcfit("report").stdout


@pytest.mark.parametrize(
    ("augmenter", "start"),
    [
        ("nondet_multi_threaded_augmenter.NonDetMultiThreadedAugmenter", "fork"),
        ("multi_threaded_augmenter.MultiThreadedAugmenter", "spawn"),
    ],
)
def test_nnunets_workers_reuse_only_the_batches_that_nobody_keeps(augmenter, start):
    command = ["python", "keep_batches.py", augmenter, start]
    expected, new_files = json.loads(subprocess.check_output(command))
    found, files = json.loads(hpcfit("run", "--boost=allocator", "--", *command).stdout)
    assert found == expected and found[-3] == [[4], [-4], [4.5]]
    assert new_files == 60 and files < 30


@pytest.mark.parametrize(
    "command", [each for each in TRAININGS if "fed" not in each], indirect=True
)
def test_tune_chooses_and_never_trains_on(command):
    done = hpcfit("tune", "--budget", "15s", "--workers-are-safe", "--json", "--", *command)
    result = json.loads(done.stdout)
    assert result["trials"]
    assert not Path("clock.json").exists()
    if result["loader"] != "dali":
        times = [stage["cpu_time"] for stage in result["stages"]]
        assert result["stages"][0]["name"] == "reading and decoding" and times[0] > 0
        assert sum(times) == pytest.approx(result["measured"]["batch_cpu_time"], rel=0.02)
    assert "boost-differs" not in [note["code"] for note in result["notes"]]


@pytest.mark.parametrize("command", ["nnunet"], indirect=True)
def test_tune_leaves_a_finished_fold_as_it_is(command, monkeypatch):
    monkeypatch.setenv("ITERATIONS", "2")
    run_plainly(command)
    before = {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}
    assert any(path.name == "checkpoint_best.pth" for path in before)
    hpcfit("tune", "--budget", "10s", "--", *command, env={"EPOCHS": "100"})
    assert {path: path.read_bytes() for path in before} == before


def test_torchdata_gets_the_planned_workers_unless_its_state_has_others(data):
    options = "--workers", 3, "--override-workers"
    run = "run", *options, "--", "train_torchdata.py", data / "images", 2
    assert "workers 3" in hpcfit(*run).stdout
    subprocess.run(["python", *map(str, run[-3:]), "state.pt"], check=True)
    assert "workers 2" in hpcfit(*run, "state.pt").stdout


def test_the_report_offers_webdataset_no_cache_and_no_override(data):
    hpcfit("run", "--", "train_webdataset.py", data / "shards", 1, env={"STEP": "0.005"})
    assert report()["step_verdict"] == "input-cpu"
    assert "hpcfit.cache" not in str(report()["advice"])
    assert "override_workers" not in report()["job_yaml"]
