"""The kernels for nnU-Net, against each release of its packages and in its own training."""

import pytest
from c_kernels.builds import compare, served
from support import ROOT


@pytest.mark.parametrize("kind", ["gcc", "sanitized"])
def test_every_release_and_instruction_set_gives_the_same_bits(frameworks_bin, kind):
    releases = frameworks_bin.parent / "releases"
    found = served(compare("python", "kernels_nnunet.py", kind, releases))
    for release in (ROOT / "tests" / "frameworks" / "releases.txt").read_text().split():
        assert found[f"{release} {'pad' if 'acvl' in release else 'labels'}"] > 50
    assert found["batchgeneratorsv2==0.3.6 grid"] and found["batchgeneratorsv2==0.3.5 outside"]
