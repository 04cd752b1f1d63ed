"""The tutorial with its own commands, on the real Slurm, with a training that lacks hpcfit."""

import json
import re
import subprocess
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest
from support import ROOT, eventually, text_of, write

TUTORIAL = (ROOT / "docs/start/tutorial.md").read_text()
OLD = "#!/bin/bash\n#SBATCH -c 48 --gres=gpu:4\nsrun -c 48 python train.py --num-workers 96\n"
TRAINING = """
import argparse, os, pathlib, time, torch, hpcfit

parser = argparse.ArgumentParser()
for option in ("--root", "--fold", "--num-workers"):
    parser.add_argument(option)
args = parser.parse_args()
job = pathlib.Path(os.environ["HPCFIT_JOB_DIR"])

class Scans:
    def __len__(self): return 4000
    def __getitem__(self, index):
        if index == 1: open(job / "decoded", "a").write("x")
        return torch.tensor([float(pathlib.Path(args.root, "scan").read_text())])

dataset = hpcfit.cache(Scans(), key="scans-v1", transform=lambda scan: scan + torch.rand(1))
weight = torch.ones(1, requires_grad=True)
resumed = (job / f"saved{args.fold}").exists()
loader = torch.utils.data.DataLoader(dataset, batch_size=2, num_workers=int(args.num_workers))
for step, batch in enumerate(loader):
    (batch * weight).sum().backward()
    time.sleep(0.1)
    if step == 40:
        (job / f"training{args.fold}").touch()
        if resumed: break
    if hpcfit.should_stop():
        (job / f"saved{args.fold}").touch()
        hpcfit.requeue()
        break
"""


def step(command, extra="", expect=0):
    """Type the tutorial's line for this command."""
    [line] = re.findall(rf"^hpcfit {command} .*", TUTORIAL, re.MULTILINE)
    done = subprocess.run(f"{line} {extra}", shell=True, capture_output=True, text=True)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout


@pytest.mark.torch
@pytest.mark.timeout(600)
def test_from_an_old_script_to_five_fitted_folds(slurm):
    venv.create("env")
    [packages] = Path("env/lib").glob("*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.search("hpcfit|pydantic|submitit|psutil|cloudpickle", entry.name):
            (packages / entry.name).symlink_to(entry)
    assert subprocess.run(["env/bin/python", "-c", "import hpcfit"]).returncode == 1
    write("train.py", TRAINING)
    write("old.sbatch", OLD)
    write("job.yaml", re.search(r"```yaml\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    with tarfile.open("scans.tar", "w") as archive:
        archive.add(write("scan", "1.5"), "scan")

    step("detect")
    assert "workers-exceed-cpus" in step("check", expect=1)
    step("tune", "--budget 10s")
    assert "5 runs over 4 GPUs" in step("plan")
    job_id = step("submit").strip()
    folder = Path("hpcfit-jobs", job_id)
    eventually(lambda: len(list(folder.glob("training*"))) == 5, timeout=200)
    slurm("scancel", "--batch", "--signal=USR1", job_id)
    slurm.release(job_id)
    assert slurm.wait(job_id) == "COMPLETED"

    log = text_of(f"folds-{job_id}.out")
    assert re.search(r"(?s)staged in.*5 stopped.*staged in.*5 succeeded", log)
    assert text_of(folder / "decoded") == "xx"  # once per attempt, for all five runs
    report = json.loads(step("report", "--json"))
    assert report["step_seconds"] >= 0.1
    assert report["step_verdict"] not in (None, "too-short")
    assert "folds" in text_of("report.html")
    assert not slurm.leftovers(job_id)
