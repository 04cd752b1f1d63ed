"""The guide to sweeps with its own commands, on the real Slurm."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from support import ROOT, commit_all, hpcfit, lab_node, text_of, write

GUIDE = (ROOT / "docs/guides/sweep.md").read_text()
PREP = """
import os, pathlib, time
while not os.path.exists("go"):
    time.sleep(0.1)
names = "SLURM_CPUS_PER_TASK OMP_NUM_THREADS OPENBLAS_NUM_THREADS TORCHELASTIC_RUN_ID"
pathlib.Path("prepared").write_text(repr([os.environ.get(name) for name in names.split()]))
"""
TRAINING = """
import argparse, pathlib, time, torch, model

parser = argparse.ArgumentParser()
for option in ("--lr", "--seed", "--fold", "--num-workers", "--out"):
    parser.add_argument(option)
args = parser.parse_args()
setting = args.lr, args.seed, args.fold
open("prepared"), print(*setting, model.VERSION, file=open("started", "a"), flush=True)
if setting == ("0.001", "1", "0"):
    open("splits/1.json")
weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=float(args.lr))
for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(160), batch_size=4)):
    if setting == ("0.1", "1", "1") and step == 30:
        raise FloatingPointError("the loss is NaN")
    (batch * weight).sum().backward()
    optimizer.step(), time.sleep(0.03)
pathlib.Path(args.out, "result").write_text(" ".join(setting))
"""


def run_block(number, **variables):
    """Run one of the guide's blocks in a shell. Return its output, and the ids that it has set."""
    block = re.findall(r"(?s)```bash\n(.*?)```", GUIDE)[number]
    known = "".join(f"{name}={value}\n" for name, value in variables.items())
    script = f"set -e\n{known}{block}echo $prep $sweep $again"
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    print(f"{block}{done.stderr}{done.stdout}")
    assert done.returncode == 0
    *output, ids = done.stdout.splitlines()
    return "\n".join(output), ids.split()


@pytest.mark.torch
@pytest.mark.timeout(600)
def test_a_chain_a_sweep_an_edit_and_one_report(slurm):
    lab_node(), write("prep.py", PREP), write("train.py", TRAINING)
    write("model.py", "VERSION = 'first'")
    write("sweep.yaml", re.search(r"(?s)```yaml\n(.*?)```", GUIDE)[1])
    commit_all()

    _, (prep, sweep) = run_block(0)
    write("model.py", "VERSION = 'edited'")
    assert slurm.state(sweep) == "PENDING"
    write("go", "")
    assert (slurm.wait(prep), slurm.wait(sweep, 400)) == ("COMPLETED", "FAILED")
    assert text_of("prepared") == "['12', '12', '12', None]"
    assert text_of("started").count("first") == 12
    report, _ = run_block(1, sweep=sweep)
    for table in (report, text_of(f"sweep-{sweep}.out")):
        assert re.search(
            r"(?m)^ *3 +0.1 +1 +1 +failed .*FloatingPointError: the loss is NaN", table
        )
        assert re.search(r"(?m)^ *10 +0.001 +1 +0 +failed .*FileNotFoundError", table)
        assert re.search(r"(?m)^ *11 +0.001 +1 +1 +succeeded +\S+ m?s ", table)

    Path("started").unlink()
    _, (_, again) = run_block(2, sweep=sweep)
    assert slurm.wait(again, 300) == "COMPLETED"
    new = [f"0.03 {seed} {fold} edited" for seed in "01" for fold in "01"]
    assert sorted(text_of("started").splitlines()) == ["0.001 1 0 edited", *new]
    run_block(3, again=again)
    runs = json.loads(hpcfit("report", again, "--json").stdout)["runs"]
    assert [run["job"] == again for run in runs] == [
        index in (10, 12, 13, 14, 15) for index in range(16)
    ]
    for run in runs:
        result = text_of(f"hpcfit-jobs/{sweep}/run-{run['index']}/result")
        assert (run["state"] == "succeeded") == (run["index"] != 3) == bool(result)
        assert result in ("", " ".join(run["values"].values()))
    assert "the loss is NaN" in text_of("sweep.html")
    status = subprocess.check_output(["git", "status", "--short"], text=True)
    assert "hpcfit-jobs" not in status
