"""The parts of the report's bar, against a clock inside each framework's training."""

import json
from pathlib import Path

import pytest
from support import hpcfit


@pytest.mark.parametrize(
    "command",
    [
        "phases_lightning.py",
        "phases_transformers.py",
        "nnUNetv2_train 1 3d_fullres 0 -tr Phased -device cpu",
    ],
)
def test_each_part_is_within_five_points_of_the_clock(command, nnunet):
    options = "--workers", 0, "--hang-timeout", "8s", "--on-hang", "stop"
    hpcfit("run", *options, "--", *command.split(), env={"nnUNet_def_n_proc": "1"})
    report = json.loads(hpcfit("report", "--json").stdout)
    clock = json.loads(Path("phases.json").read_text())
    job = json.loads(Path("hpcfit-jobs", report["job"], "attempt.0.json").read_text())
    expected = dict.fromkeys(report["time"], 0) | clock["seconds"]
    expected |= {"start": clock["began"] - job["started"], "end": job["ended"] - clock["ended"]}
    print({part: (round(expected[part], 1), report["time"][part]) for part in expected})
    assert report["time"] == pytest.approx(expected, abs=0.05 * report["elapsed_seconds"])
    assert min(report["time"][part] for part in ("validation", "checkpoint")) > 2
    assert report["samples_per_second"] and not report["hangs"]
