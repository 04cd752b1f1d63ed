"""What the report, the plan and tune say of boost."""

import json

import pytest
from report.made_jobs import START, MadeJob, loader, report_text
from support import hpcfit, write

from hpcfit import Job
from hpcfit.core.errors import InputError
from hpcfit.core.units import GIB

STORE = {"hits": 300, "misses": 100, "stored_bytes": 2 * GIB, "cpu_seconds_saved": 90}
STORE |= {"full": False, "given_back_bytes": 0}
IMAGES = """
import time, numpy, torch
from PIL import Image
from torch.utils.data import DataLoader
torch.multiprocessing.set_start_method("fork", force=True)

class Images:
    def __len__(self): return 40
    def __getitem__(self, index):
        return torch.tensor(numpy.array(Image.open(f"{index}.png").crop((0, 0, 8, 8))))

loader = DataLoader(Images(), 2, shuffle=True, num_workers=1)
for epoch in range(8):
    for batch in loader:
        torch.ones(1, requires_grad=True).sum().backward()
        time.sleep(0.02)
"""


@pytest.mark.parametrize(
    ("value", "parts"),
    [
        ("true", ("decode", "preprocess", "kernels", "allocator")),
        ("all", ("decode", "preprocess", "kernels", "allocator", "workers")),
        ("off", ()),
        ("[workers, Decode]", ("decode", "workers")),
        ("decode, allocator", ("decode", "allocator")),
    ],
)
def test_the_key_names_parts(value, parts):
    job = Job.load(write("job.yaml", f"boost: {value}"))
    assert job.boost == Job(boost=job.boost).boost == parts


def test_an_unknown_part_is_refused():
    with pytest.raises(InputError, match="'decoding' is not a part"):
        Job.load(write("job.yaml", "boost: [decoding]"))


def test_the_flag_may_name_parts_and_a_job_file_may_follow_it():
    job = write("job.yaml", "workers: 5")
    whole = hpcfit("plan", "tamia", "--boost", job).stdout
    assert "decode, preprocess, kernels, allocator" in whole and "num_workers=5" in whole
    assert "SSSS" in whole and "Store of decoded files up to" in whole
    for words in (["--boost=workers"], ["--boost", "workers"]):
        assert "Store of decoded" not in hpcfit("plan", "tamia", *words, job).stdout


def test_boost_is_advised_before_any_edit_and_only_once():
    job = MadeJob().rank(loader(0.6)).node(12).survey()
    assert job.report()["advice"][0].startswith("Add --boost")
    assert job.advised.job.boost == ("decode", "preprocess", "kernels", "allocator")
    again = MadeJob("8", boost=True).rank(loader(0.6)).node(12, decode=STORE)
    assert "oost" not in str(again.report()["advice"])


def test_a_full_store_asks_for_memory():
    job = MadeJob(boost=True).rank(loader(0.6)).node(12, decode=STORE | {"full": True})
    assert "room for the files of 75% of the reads" in job.report()["advice"][0]


def test_the_report_shows_the_store_and_the_workers_over_time():
    adapted = loader(workers_source="boost")
    adapted["timeline"]["peak_workers"] = [11, 20, 20, 11, 11]
    assert adapted["timeline"]["time"][1] == START + 150
    job = MadeJob(boost=True).rank(adapted).node(decode=STORE)
    text = " ".join(report_text(job.folder).split())
    assert "Decode 75% of 400 reads came from 2G of RAM, which saved 90 s of CPU time" in text
    assert "Workers 11 at first, 20 after 2.5 min, 11 after 7.5 min" in text
    assert job.report()["boost"]["workers"][1] == {"seconds": 150, "workers": 20}


@pytest.fixture
def images():
    import numpy
    from PIL import Image

    pixels = numpy.random.default_rng(0).integers(0, 64, (500, 500, 3), dtype="u1")
    for index in range(40):
        Image.fromarray(pixels + index).save(f"{index}.png", compress_level=1)
    return write("train.py", IMAGES)


@pytest.mark.torch
def test_a_real_job_records_what_boost_did(images):
    log = hpcfit("run", "--boost=all", "--workers-are-safe", "--workers", 2, "--", images).stderr
    assert "boost workers: gave a DataLoader 2 workers instead of 1" in log
    found = json.loads(hpcfit("report", "--json").stdout)["boost"]
    assert 40 <= found["decode"]["misses"] < 60 and 150 < found["decode"]["hits"] <= 300
    assert found["decode"]["stored_bytes"] >= 40 * 500 * 500 * 3
    assert found["workers"][0] == {"seconds": 0, "workers": 2}


@pytest.mark.torch
@pytest.mark.parametrize(("size", "least", "most"), [("1G", 1, 1), ("20M", 0.3, 0.7)])
def test_tune_measures_a_later_epoch(images, size, least, most):
    job = write("job.yaml", f"boost: true\ncache_size: {size}")
    result = json.loads(hpcfit("tune", job, "--budget", "10s", "--json", "--", images).stdout)
    [note] = [each["message"] for each in result["notes"] if each["code"] == "boost-warm"]
    assert least <= int(note.partition("%")[0].split()[-1]) / 100 <= most
    assert not result["override_workers"]
