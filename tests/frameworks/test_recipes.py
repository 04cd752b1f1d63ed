"""The options of each recipe in docs/guides/frameworks.md, with boost, on the real Slurm."""

import json
import re
import shlex
import subprocess

import pytest
from support import ROOT, hpcfit, lab_node, text_of

# The data, and what stands for the recipe's command. test_time_limit.py has nnU-Net's recipe.
STAND_INS = {
    "timm": ("images", "train_timm.py {data} {workers}"),
    "Transformers": ("images", "train_transformers.py {data} {workers} {run_dir}"),
    "Lightning with Hydra": ("images", "train_lightning.py +images={data} +workers={workers}"),
    "Ultralytics": ("yolo", "train_ultralytics.py {data}/data.yaml {workers}"),
    "MONAI": ("raw/Dataset001_X", "train_monai.py {data} 1 DataLoader"),
    "torchdata": ("images", "train_torchdata.py {data} 1"),
    "webdataset": ("shards", "train_webdataset.py {data} 1"),
}
RECIPES = dict(
    re.findall(
        r"^## (.*)\n\n```bash\nhpcfit submit tamia (.*?) -- ",
        (ROOT / "docs/guides/frameworks.md").read_text(),
        re.MULTILINE,
    )
)


def test_every_recipe_is_run():
    assert RECIPES.keys() == {"nnU-Net", *STAND_INS}


@pytest.mark.parametrize("name", STAND_INS)
def test_the_recipe_trains(name, slurm, data):
    folder, command = STAND_INS[name]
    subprocess.run(["cp", "-rl", data / folder, "dataset"], check=True)
    options = shlex.split(re.sub(r"--data \S+", "--data dataset", RECIPES[name]))
    node = lab_node("job: {name: job, gpus_per_node: 1, workers: 2, threads_per_worker: 1}")
    job_id = hpcfit("submit", node, *options, "--boost", "--", *command.split()).stdout.strip()
    state, log = slurm.wait(job_id, 600), text_of(f"job-{job_id}.out")
    assert state == "COMPLETED" and "trained to the end" in log, log
    assert "hpcfit: staged" in log and "of the copy" not in log
    assert json.loads(hpcfit("report", "--json").stdout)["steps"] >= 50
