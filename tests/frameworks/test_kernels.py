"""The kernels for nnU-Net, against each release of its packages and in its own training."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from c_kernels.builds import compare, served
from images import build_image
from support import ROOT, lab_node, text_of, write


@pytest.mark.parametrize("kind", ["installed", "sanitized"])
def test_every_release_and_instruction_set_gives_the_same_bits(frameworks_bin, kind):
    releases = frameworks_bin.parent / "releases"
    found = served(compare("python", "kernels_nnunet.py", kind, releases))
    for release in (ROOT / "tests" / "frameworks" / "releases.txt").read_text().split():
        if release.startswith("pillow"):
            continue
        assert found[f"{release} {'pad' if 'acvl' in release else 'labels'}"] > 50
    assert found["batchgeneratorsv2==0.3.6 grid"] and found["batchgeneratorsv2==0.3.5 outside"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `hpcfit` command of a wheel, in an environment that borrows our dependencies."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "-q", "--no-deps", ROOT], check=True)
    [packages] = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return lambda *words: subprocess.check_output([folder / "bin/hpcfit", *words], text=True)


@pytest.mark.parametrize("where", ["host", "container"])
def test_five_folds_run_on_the_kernels_of_an_installed_wheel(
    installed, slurm, nnunet, frameworks_bin, monkeypatch, where
):
    job = {"name": "job", "workers": 1, "threads_per_worker": 1, "env": {"ITERATIONS": 25}}
    if where == "container":
        job |= build_image(monkeypatch) | {"python": str(frameworks_bin / "python")}
        job["container_binds"].append(str(frameworks_bin.parent))
        job["env"]["PYTHONPATH"] = str(ROOT / "tests/frameworks/scripts")
    files = lab_node(), write("job.json", json.dumps(job))
    command = (
        frameworks_bin / "nnUNetv2_train",
        *"1 3d_fullres {index} -tr Short -device cpu".split(),
    )
    job_id = installed("submit", *files, "--boost", "--runs", "5", "--", *command).strip()
    assert slurm.wait(job_id, 800) == "COMPLETED", text_of(f"job-{job_id}.out")
    assert len(list(Path("results").glob("*/*/fold_*/checkpoint_final.pth"))) == 5
    hooks = {each["name"]: each for each in json.loads(installed("report", "--json"))["hooks"]}
    for name in ("torch.grid_sample", "batchgeneratorsv2.labels", "acvl_utils.pad"):
        assert hooks[name]["served"] > 20 and hooks[name]["compared"] and not hooks[name]["off"]
    assert "Hook torch.grid_sample served" in " ".join(installed("report").split())
