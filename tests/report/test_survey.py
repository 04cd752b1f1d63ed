"""Boost and the cache are advised only where a measurement shows that they would serve."""

import shutil
from pathlib import Path

import pytest
from report.made_jobs import MadeJob, loader
from support import hpcfit, write

from hpcfit import Job, Node, plan
from hpcfit.records.survey import SURVEY

TRAINING = """
import glob, os, sys, time, zlib, numpy, torch
from PIL import Image
from torch.utils.data import DataLoader
torch.multiprocessing.set_start_method("fork", force=True)
pixels = numpy.random.default_rng(0).integers(0, 64, (900, 900, 3), dtype="u1")
Image.fromarray(pixels).save("a.png", compress_level=1)
numpy.savez_compressed("a.npz", pixels)
clip = zlib.compress(pixels, 1)

class Photos:
    def __len__(self): return 10
    def __getitem__(self, index): return Image.open("a.png").getpixel((0, 0))
class Archives(Photos):
    def __getitem__(self, index): return numpy.load("a.npz")["arr_0"][0, 0].copy()
class Clips(Photos):  # Like a video's decoder, this is unknown to boost.
    def __getitem__(self, index): return numpy.frombuffer(zlib.decompress(clip), "u1")[:3].copy()

kept = []
for dataset, workers in ((Photos(), 1), (Archives(), 0), (Clips(), 0)):
    kept.append(DataLoader(dataset, num_workers=workers, persistent_workers=workers))
    assert len(list(kept[-1])) == 10 and sys.getprofile() is None
while len(glob.glob(os.environ["HPCFIT_JOB_DIR"] + "/survey-*.json")) < 3:
    time.sleep(0.05)
"""


@pytest.mark.torch
def test_the_report_advises_boost_for_the_datasets_that_its_hooks_would_serve():
    hpcfit("run", "--", write("train.py", TRAINING))
    files = {SURVEY.read(path).dataset: path for path in Path().glob("*/*/survey-*.json")}
    assert 0.5 < SURVEY.read(files["Photos"]).share <= 1
    expected = {"Photos": "pillow.decode", "Archives": "numpy.decode", "Clips": None, "Old": None}
    for number, (dataset, hook) in enumerate(expected.items()):
        job = MadeJob(str(number)).rank(loader(0.6, dataset=dataset)).node(12)
        for path in files.values():
            shutil.copy(path, job.folder)
        advice = " ".join(job.report()["advice"])
        assert ("Add --boost" in advice) == bool(job.advised.job.boost) == bool(hook)
        assert hook is None or hook in advice
        assert "hpcfit.cache" not in advice


@pytest.mark.parametrize(
    ("keys", "boost", "advised"),
    [
        ({}, False, ["measures whether --boost"]),
        ({}, True, []),
        ({"boost_gain": 1.02, "cacheable": False}, False, []),
        ({"boost_gain": 2.5}, False, ["2.5 times less CPU"]),
        ({"boost_gain": 2.5, "cacheable": True}, True, ["hpcfit.cache"]),
    ],
)
def test_the_plan_advises_what_tune_has_measured(keys, boost, advised):
    job = Job(boost=boost, measured={"batch_cpu_time": 1, "compute_time": 0.01, **keys})
    [text] = [n.message for n in plan(Node.load("tamia"), job).notes if n.code == "too-few-cores"]
    assert all(words in text for words in advised)
    assert text.count("--boost") + text.count("hpcfit.cache") == len(advised)
