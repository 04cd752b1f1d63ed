"""`container:` under the real Apptainer."""

import json
import os
import shutil
from pathlib import Path

import pytest
from images import build_image
from support import PROBE, hpcfit, seen, write

ENV = {
    "TEXT": "`touch ran` $(touch ran)",
    "MODE": "mine",
    "SEED": "s{index}",
    "PLACE": "{data}/a",
    "LIST": "/mine:$LIST",
}


def run(job, *command, **keywords):
    write("job.json", json.dumps(job | {"cores_per_process": 1}))
    return hpcfit("run", "job.json", "--", PROBE, *command, **keywords)


@pytest.mark.parametrize(
    "keys",
    [{}, {"runs": 2}, {"container_runtime": "singularity", "container_options": "--contain"}],
    ids=["one", "runs", "contained"],
)
def test_limits_pinning_data_and_the_jobs_variables_hold_inside(monkeypatch, keys):
    write("my, data/a", "staged")
    job = build_image(monkeypatch) | {"env": ENV, "data": "my, data"} | keys
    done = run(job, "$(touch ran)", "a  b")
    for record in seen(keys.get("runs", 1)):
        env = record["env"]
        assert (env["INSIDE"], env["OPENBLAS_NUM_THREADS"]) == ("yes", "1")
        assert env["PYTHONPATH"] == f"{env['_HPCFIT_LIB']}:/image/lib"
        assert (record["argv"], env["TEXT"]) == (["$(touch ran)", "a  b"], ENV["TEXT"])
        assert (env["MODE"], env["SEED"]) == ("mine", f"s{record['me']}")
        assert (env["PLACE"], env["LIST"]) == (f"{env['HPCFIT_DATA']}/a", "/mine:/image")
        assert not Path("ran").exists()
        assert record["files"] == {"a": "staged"}
        assert f"CPUs {record['cpus'][0]}" in done.stderr
        assert len(record["cpus"]) < max(2, len(os.sched_getaffinity(0)))


def test_the_nodes_folder_the_binds_and_the_entry_point(monkeypatch):
    write("outside/b", "bound")
    job = build_image(monkeypatch) | {
        "container_options": "--contain",
        "container_entrypoint": True,
    }
    job["container_binds"].append("outside:/inside:ro")
    code = "import os; e = os.environ; print(e['STARTED'], open('/inside/b').read(), 'held' in "
    write("job.json", json.dumps(job))
    done = hpcfit(
        "run", "job.json", "--", "python", "-c", code + "os.listdir(e['_HPCFIT_NODE_DIR']))"
    )
    assert done.stdout == "by-image bound True\n"


@pytest.mark.parametrize("options", [[], ["-c"]])
def test_devices_can_be_opened(monkeypatch, options):
    write("job.json", json.dumps(build_image(monkeypatch) | {"container_options": options}))
    assert hpcfit("run", "job.json", "--", "head", "-c3", "/dev/zero").stdout == "\0\0\0"


def test_singularity_is_taken_where_there_is_no_apptainer(monkeypatch):
    if shutil.which("apptainer"):
        monkeypatch.setenv("PATH", "")
    write("bin/singularity", "").chmod(0o755)
    monkeypatch.setenv("PATH", os.path.abspath("bin"), prepend=":")
    script = hpcfit("script", "dgx-h100", "--container", "a.sif", "--", "t.py").stdout
    assert "singularity exec --nv" in script


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"container_options": "--no-home -e"}, "-e would hide the job's ranks"),
        ({"container_runtime": "docker"}, "write apptainer or singularity or pyxis or edf"),
        ({"container_runtime": "pyxis"}, "only srun can start"),
        ({"srun": {"container-image": "a"}}, "container_runtime: pyxis"),
    ],
)
def test_what_cannot_work_is_refused(keys, words):
    assert words in run({"container": "a.sif"} | keys, expect=2).stderr


def test_binds_are_refused_where_the_containers_file_has_them():
    job = write("job.yaml", "{container: a, container_runtime: edf, container_binds: /a}")
    refusal = hpcfit("script", "tamia", job, "--", "train.py", expect=2).stderr
    assert "the container's own file" in refusal
