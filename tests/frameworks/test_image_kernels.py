"""The kernels for images, through torchvision and timm and against older releases of Pillow."""

import json
import subprocess

import pytest
from c_kernels.builds import compare, served
from support import ROOT, hpcfit

PILLOWS = [
    release
    for release in (ROOT / "tests" / "frameworks" / "releases.txt").read_text().split()
    if release.startswith("pillow")
]


def test_torchvision_and_timm_cannot_tell(frameworks_bin):
    script = ROOT / "tests/frameworks/scripts/kernels_torchvision.py"
    plain = json.loads(subprocess.check_output([frameworks_bin / "python", script]))
    boosted = hpcfit("run", "--boost", "--python", frameworks_bin / "python", "--", script)
    assert json.loads(boosted.stdout) == plain
    for version in ("torchvision.transforms", "torchvision.transforms.v2"):
        assert (
            plain[f"{version} script"] == plain[f"{version} compile"] == plain[f"{version} planes"]
        )
    hooks = {each["name"]: each for each in json.loads(hpcfit("report", "--json").stdout)["hooks"]}
    for name in (
        "torchvision.to_tensor",
        "torchvision.normalize",
        "pillow.resize",
        "pillow.affine",
    ):
        assert hooks[name]["served"] > 100 and hooks[name]["off"] is None


@pytest.mark.parametrize("release", PILLOWS)
def test_older_pillows_give_the_same_bytes(frameworks_bin, release):
    folder = frameworks_bin.parent / "releases" / release
    found = served(
        compare("python", ROOT / "tests/c_kernels/compare_pillow.py", "installed", path=folder)
    )
    assert found["resize"] > 250 and found["affine"] > 150 and found[release] == 1
