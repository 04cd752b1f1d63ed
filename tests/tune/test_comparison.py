"""tune's comparison of the same batches with and without boost."""

import json

import pytest
from support import hpcfit, write

from hpcfit import Job
from hpcfit.tune.text import describe

pytestmark = pytest.mark.torch
TRAINING = """
import time, numpy, torch
from hpcfit.runtime.boost.decode import arrays
torch.multiprocessing.set_start_method("fork", force=True)
own = numpy.random.default_rng(0)
{before}
class Volumes:
    def __len__(self): return 24
    def __getitem__(self, index):
        volume = numpy.load(f"{{index}}.npz")["x"]
        return {{"x": torch.tensor(volume + {noise}), "name": str(index)}}

for batch in torch.utils.data.DataLoader(Volumes(), 2, shuffle=True, num_workers=1):
    torch.ones(1, requires_grad=True).sum().backward()
    time.sleep(0.02)
"""


def tune(noise, *options, before=""):
    import numpy

    values = numpy.random.default_rng(0).integers(0, 9, (500, 1000), dtype="u1")
    for index in range(24):
        numpy.savez_compressed(f"{index}.npz", x=values + index)
    script = write("train.py", TRAINING.format(noise=noise, before=before))
    done = hpcfit("tune", "--budget", 30, "--json", "-o", "job.yaml", *options, "--", script)
    result = json.loads(done.stdout)
    return result, {note["code"] for note in result["notes"]}, " ".join(describe(result).split())


def test_a_job_without_boost_is_shown_the_gain_and_stays_without():
    result, codes, text = tune("own.random()")
    boost, job = result["boost"], Job.load("job.yaml")
    assert (boost["comparison"], boost["hooks"]) == ("equal", ["numpy.decode"])
    assert boost["later_epochs_gain"] > max(1, boost["first_epoch_gain"])
    assert (boost["in_job"], boost["stored_share"], job.boost) == (False, 1, ())
    assert not {"boost-warm", "boost-differs", "not-repeatable"} & codes
    assert "were equal with and without it" in text and "later epochs" in text
    assert (job.measured.boost_gain, job.measured.cacheable) == (boost["later_epochs_gain"], False)


def test_an_unseeded_pipeline_is_not_blamed_on_boost():
    result, codes, _ = tune("numpy.random.default_rng().random()", "--boost")
    assert (result["boost"]["comparison"], result["boost"]["in_job"]) == ("unrepeatable", True)
    assert "not-repeatable" in codes and "boost-differs" not in codes
    assert result["measured"]["cacheable"] is False


def test_a_faulty_hook_is_caught():
    fault = "arrays.rebuild = lambda record, right=arrays.rebuild: right(record) + 1"
    result, codes, text = tune("0", before=fault)
    assert result["boost"]["comparison"] == "different" and "boost-differs" in codes
    assert "among numpy.decode" in text
    assert (result["measured"]["boost_gain"], result["measured"]["cacheable"]) == (1, True)


def test_a_digest_sees_every_bit_and_nothing_else():
    import numpy
    import torch

    from hpcfit.runtime.tuning.digests import digest

    def batches():
        square = torch.zeros(2, 2)
        yield from (square, -square, square.T, square.int(), square.bfloat16(), square.view(4))
        yield from (square.to_sparse(), square[:0], square[0, 0], torch.nn.Parameter(square))
        yield from (square.numpy(), numpy.ones(2), [square, "a"], (square, "a"), {"a": square})

    found = list(map(digest, batches()))
    assert found == list(map(digest, batches())) and len(set(found)) == len(found)
    one = torch.ones(3)
    assert digest([one, one]) == digest([one, torch.tensor([5.0, 1, 1, 1])[1:]])
    one.meta = {"affine": numpy.eye(2), "id": 1}
    before, one.meta["id"] = digest(one), 2
    assert digest(one) == before
    one.meta["affine"] *= 2
    assert digest(one) != before
