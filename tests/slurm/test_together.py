"""Boost, packed runs, staging, a requeue and a container in one job."""

import json
import re

import pytest
from images import build_image
from support import eventually, hpcfit, lab_node, text_of, write

pytestmark = [pytest.mark.torch, pytest.mark.every_slurm]

TRAINING = """
import glob, os, sys, time, numpy, torch
from PIL import Image

class Images:
    files = sorted(glob.glob(f"{sys.argv[1]}/*.png"))
    def __len__(self): return len(self.files)
    def __getitem__(self, index): return int(numpy.array(Image.open(self.files[index])).min())

loader = torch.utils.data.DataLoader(Images(), 2, shuffle=True, num_workers=1)
for epoch in range(6 if "--resume" in sys.argv else 10**6):
    seen = []
    for batch in loader:
        seen += batch.tolist()
        time.sleep(0.05)
    print("epoch", epoch, os.environ["INSIDE"], sorted(seen) == list(range(12)), flush=True)
"""


def test_the_parts_work_together(slurm, monkeypatch):
    import numpy
    from PIL import Image

    pixels = numpy.random.default_rng(0).integers(0, 64, (500, 500, 3), dtype="u1")
    for index in range(12):
        Image.fromarray(pixels + index).save(write(f"data/{index}.png", ""), compress_level=1)
    job = write("job.json", json.dumps(build_image(monkeypatch) | {"name": "job", "workers": 2}))
    options = "--boost --runs 2 --data data --requeue --resume-args=--resume".split()
    command = write("train.py", TRAINING), "{data}"
    job_id = hpcfit("submit", lab_node(), job, *options, "--", *command).stdout.strip()
    logs = [f"hpcfit-jobs/{job_id}/runs/{index}.log" for index in (0, 1)]
    eventually(lambda: all("epoch 1" in text_of(log) for log in logs), 200)
    slurm("scancel", "--batch", "--signal=USR1", job_id)
    slurm.release(job_id)
    assert slurm.wait(job_id) == "COMPLETED", text_of(f"job-{job_id}.out")

    for text in map(text_of, logs):
        assert set(re.findall(r"^epoch \d+ (.*)", text, re.MULTILINE)) == {"yes True"}
        assert text.count("epoch 0 ") == 2 and "Traceback" not in text, text
    said = set(re.findall(r"boost (\w+):", "".join(map(text_of, logs))))
    assert said == {"decode", "allocator", "kernels"}
    report = json.loads(hpcfit("report", "--json").stdout)
    assert [run["state"] for run in report["runs"]] == ["succeeded"] * 2
    assert report["boost"]["decode"]["hits"] > report["boost"]["decode"]["misses"] >= 24
    assert not slurm.leftovers(job_id)
