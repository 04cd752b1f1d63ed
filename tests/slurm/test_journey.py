"""The tutorial with its own commands, on the real Slurm, with a training that lacks hpcfit."""

import json
import re
import subprocess
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest
from support import ROOT, eventually, hpcfit, text_of, write

TUTORIAL = (ROOT / "docs/start/tutorial.md").read_text()
OLD = """\
#!/bin/bash
#SBATCH -p gpu -c 12 --gres=gpu:1
source env/bin/activate
srun -c 12 python train.py --root . --fold old --num-workers 1
"""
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
loader = torch.utils.data.DataLoader(dataset, batch_size=2, num_workers=int(args.num_workers))
weight, steps, last = torch.ones(1, requires_grad=True), 0, 40 if args.fold == "old" else None

def save(path):
    torch.save(steps, path)

def load(path):
    global steps, last
    steps = torch.load(path)
    last = steps + 40

def train_step(batch):
    global steps
    (batch * weight).sum().backward()
    time.sleep(0.1)
    steps += 1
    if steps == 40:
        (job / f"training{args.fold}").touch()
    if steps == last:
        raise SystemExit

"""


def block(language):
    return re.search(rf"(?s)```{language}\n(.*?)```", TUTORIAL)[1]


def typed():
    """Give a function that types the tutorial's next line, and the lines that are left."""
    lines = "".join(re.findall(r"(?s)```bash\n(.*?)```", TUTORIAL)).splitlines()

    def step(start, job_id=""):
        line = lines.pop(0).replace("JOBID", job_id)
        assert line.startswith(start)
        done = subprocess.run(line, shell=True, capture_output=True, text=True)
        print(f"$ {line}\n{done.stderr}{done.stdout}")
        assert done.returncode == 0
        return done.stdout

    return step, lines


@pytest.mark.torch
@pytest.mark.timeout(600)
def test_from_an_old_script_to_five_fitted_folds(slurm):
    venv.create("env")
    [packages] = Path("env/lib").glob("*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.search("hpcfit|pydantic|submitit|psutil|cloudpickle", entry.name):
            (packages / entry.name).symlink_to(entry)
    assert subprocess.run(["env/bin/python", "-c", "import hpcfit"]).returncode == 1
    write("train.py", f"{TRAINING}for batch in loader: train_step(batch)")
    write("old.sbatch", OLD)
    write("job.yaml", block("yaml"))
    with tarfile.open("scans.tar", "w") as archive:
        archive.add(write("scan", "1.5"), "scan")

    step, left = typed()
    step("hpcfit check")
    assert slurm.wait(step("sbatch").split()[-1]) == "COMPLETED"
    assert "COMPLETED" in step("hpcfit report").upper()
    step("hpcfit detect")
    step("hpcfit tune")
    assert "5 runs over 4 GPUs" in step("hpcfit plan")
    write("train.py", TRAINING + block("python"))
    job_id = step("hpcfit submit").strip()
    folder = Path("hpcfit-jobs", job_id)
    eventually(lambda: len(list(folder.glob("training*"))) == 5, timeout=200)
    step("scancel", job_id)
    slurm.release(job_id)
    assert slurm.wait(job_id) == "COMPLETED"

    log = text_of(f"folds-{job_id}.out")
    assert re.search(r"(?s)staged in.*5 stopped.*staged in.*5 succeeded", log)
    assert text_of(folder / "decoded") == "xx"  # once per attempt, for all five runs
    assert len(list(folder.glob("run-*/last.pt"))) == len(list(folder.glob("runs/*.log"))) == 5
    step("hpcfit report")
    assert not left
    report = json.loads(hpcfit("report", "--json").stdout)
    assert report["step_seconds"] >= 0.1
    assert report["step_verdict"] not in (None, "too-short")
    assert "folds" in text_of("report.html")
    assert not slurm.leftovers(job_id)
