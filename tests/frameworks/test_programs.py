"""What works under `python` works the same under hpcfit."""

import re
import subprocess
from pathlib import Path

import pytest
from env.scripts import sbatch
from support import eventually, hpcfit, text_of, write

ACCELERATE = """
import os, sys, torch
from accelerate import Accelerator
if "group" in sys.argv:
    torch.distributed.init_process_group("gloo")
model = Accelerator(cpu=True).prepare(torch.nn.Linear(2, 2))
open("seen", "w").write(f"{type(model).__name__} {os.environ['LOCAL_RANK']}")
"""


@pytest.mark.parametrize(
    ("options", "argument", "seen"),
    [
        ((), "", "Linear 0"),
        (("--runs", 1), "", "Linear 0"),
        (("--launcher", "torchrun"), "", "Linear 0"),
        ((), "group", "DistributedDataParallel 0"),
        (("own.yaml",), "", "DistributedDataParallel 0"),
    ],
)
def test_accelerate_leaves_one_process_undistributed(options, argument, seen):
    write("own.yaml", "env: {LOCAL_RANK: 0}")
    hpcfit("run", *options, "--", write("train.py", ACCELERATE), argument)
    assert text_of("seen") == seen


def test_numba_has_the_planned_threads_and_takes_more():
    script = "import numba; print(numba.get_num_threads()); numba.set_num_threads(2)"
    script += "; print(numba.get_num_threads())"
    assert hpcfit("run", "--", "python", "-c", script).stdout.split() == ["1", "2"]


HYDRA = """
import hydra, hydra.core.hydra_config as current

@hydra.main(version_base=None)
def main(config):
    open(current.HydraConfig.get().runtime.output_dir + "/best.txt", "x")

main()
"""


def test_packed_hydra_runs_have_a_folder_each(data):
    command = "train_lightning.py", f"+images={data}/images", "+workers=0", "+epochs=1"
    hpcfit("run", "--runs", 2, "--", *command, env={"STEP": "0"})
    saved = sorted(Path("hpcfit-jobs").glob("*/run-*/lightning_logs/version_0/checkpoints/*.ckpt"))
    assert [path.parts[2] for path in saved] == ["run-0", "run-1"]
    assert not Path("outputs").exists()


def test_ultralytics_reading_the_original_is_named(data, tmp_path):
    subprocess.run(["cp", "-r", data / "yolo", "."], check=True)
    with open("yolo/data.yaml", "a") as file:
        file.write(f"path: {tmp_path}/yolo\n")
    command = "--data", "yolo", "--", "train_ultralytics.py", "{data}/data.yaml", 0
    assert "read only data.yaml of the copy" in hpcfit("run", *command, env={"STEP": "0"}).stderr
    assert "staging was useless" in hpcfit("report").stdout


def test_yolo_trains_without_a_launcher(data):
    subprocess.run(["cp", "-r", data / "yolo", "."], check=True)
    subprocess.run(
        ["python", "train_ultralytics.py", "yolo/data.yaml", "0"], check=True
    )  # Its font.
    options = "model=tiny.yaml imgsz=64 epochs=1 batch=4 amp=False plots=False device=cpu"
    command = "yolo", "detect", "train", "data={data}/data.yaml", "project={run_dir}"
    done = hpcfit("run", "--data", "yolo", "--", *command, *options.split())
    assert "useless" not in done.stderr
    assert list(Path("hpcfit-jobs").glob("*/run-0/train/weights/last.pt"))
    assert list(Path("hpcfit-jobs").glob("*/written-to-data/labels/train.cache"))
    assert re.search(r"Steps +3\d steps", hpcfit("report").stdout)


def test_trl_starts_its_own_ranks():
    subprocess.run(["python", "make_text_model.py"], check=True)
    options = "--model_name_or_path model --dataset_name text --use_cpu true --max_steps 3"
    command = "trl", "sft", *options.split(), "--output_dir", "{run_dir}", "--report_to", "none"
    hpcfit("run", "--", *command)
    assert list(Path("hpcfit-jobs").glob("*/run-0/model.safetensors"))


@pytest.mark.parametrize(
    "script", sorted(each.name for each in Path(__file__).parent.glob("scripts/cache_*.py"))
)
def test_the_cache_serves_real_datasets(script):
    hpcfit("run", "--", script)


def test_elements_of_an_array_have_a_hydra_folder_each(slurm):
    write("sweep.py", HYDRA)
    job = sbatch('eval "$(hpcfit env)"; python sweep.py', "--array=0-1", "-c 2", "--mem=2G")
    eventually(lambda: len(list(Path("outputs").glob(f"*/*_{job}_[01]/best.txt"))) == 2)


SAVING = """
import safetensors.torch, SimpleITK, torch, torchvision
model = torch.nn.Linear(4, 1)
for name in ("old.safetensors", "new.safetensors"):  # It renames its file without libc.
    safetensors.torch.save_model(model, name)
    assert torch.equal(safetensors.torch.load_file(name)["weight"], model.weight)
torchvision.io.write_png(torch.zeros(3, 4, 4, dtype=torch.uint8), "old.png")
SimpleITK.WriteImage(SimpleITK.Image(2, 2, 2, SimpleITK.sitkUInt8), "old.nii.gz")
for batch in torch.utils.data.DataLoader(torch.zeros(9999, 4), 4):
    model(batch).sum().backward()
"""


def test_tune_guards_files_from_compiled_savers():
    old = [write(f"old.{ending}", "precious") for ending in ("safetensors", "png", "nii.gz")]
    hpcfit("tune", "--budget", "2s", "--", write("saving.py", SAVING))
    assert [path.read_bytes() for path in old] == [b"precious"] * 3
    assert not [*Path().glob("new.*"), *Path().glob(".tmp*")]
