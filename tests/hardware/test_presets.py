import json

import pytest
from support import hpcfit as run
from support import write

import hpcfit
from hpcfit.core.cpulist import format_cpus
from hpcfit.model.node import Site, preset_files

pytestmark = pytest.mark.usefixtures("scripts_only")
PRESETS = sorted(preset_files())


def plan(name):
    return hpcfit.plan(hpcfit.Node.load(name), hpcfit.Job())


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_is_sourced_and_plans_its_whole_node(name):
    node = hpcfit.Node.load(name)
    assert node.name == name
    assert "https://" in node.source[0]
    assert len(node.site.notes) <= 3
    keys = {*hpcfit.Node.model_fields, *(f"site.{key}" for key in Site.model_fields)}
    assert set(node.unconfirmed) <= keys
    fit = plan(name)
    assert (fit.processes_per_node, fit.cores_per_process) == (node.gpus, node.cores // node.gpus)


@pytest.mark.parametrize(
    ("name", "ranks", "cores"),
    [
        ("lumi-g", 8, 7),
        ("frontier", 8, 7),
        ("delta", 4, 16),
        ("alps", 4, 72),
        ("fir", 4, 12),
        ("perlmutter", 4, 16),
        ("narval", 4, 12),
        ("rorqual", 4, 16),
        ("nibi", 8, 14),
        ("trillium", 4, 24),
    ],
)
def test_plans_agree_with_the_centres_ranks_and_cores(name, ranks, cores):
    assert (plan(name).processes_per_node, plan(name).cores_per_process) == (ranks, cores)


@pytest.mark.parametrize(
    ("name", "cpus"),
    [
        ("lumi-g", "49-55 57-63 17-23 25-31 1-7 9-15 33-39 41-47"),
        ("frontier", "49-55 57-63 17-23 25-31 1-7 9-15 33-39 41-47"),
        ("delta", "48-63 32-47 16-31 0-15"),
        ("alps", "0-71 72-143 144-215 216-287"),
    ],
)
def test_plans_agree_with_the_centres_gpu_maps(name, cpus):
    placed = [(each.gpu, format_cpus(each.cpus)) for each in plan(name).placement]
    assert placed == list(enumerate(cpus.split()))


def test_the_list_includes_a_sites_own_presets():
    own = {"HPCFIT_PRESETS": str(write("own/lab.yaml", "cores: 4\nmemory: 8G\n").parent)}
    rows = [line.split() for line in run("presets", env=own).stdout.splitlines()]
    assert [row[0] for row in rows[1:]] == sorted([*PRESETS, "lab"])
    assert ["lab", "4", "8G", "-", "-"] in rows


def test_the_json_and_a_printed_preset_are_node_files():
    done = run("presets", "--json")
    assert done.stderr == ""
    for keys in json.loads(done.stdout):
        copy = write("node.json", json.dumps(keys))
        assert hpcfit.Node.load(copy) == hpcfit.Node.load(keys["name"])
    copy = write("mine.yaml", run("presets", "LUMI-G").stdout)
    assert hpcfit.Node.load(copy) == hpcfit.Node.load("lumi-g")
    assert "write narval" in run("presets", "narwal", expect=2).stderr


@pytest.mark.parametrize(
    ("name", "present", "absent"),
    [
        ("alps", ["--mem=405G", "--environment=a"], ["--mem=0", "apptainer"]),
        ("lumi-g", ["singularity exec --rocm"], ["apptainer"]),
        ("fir", ["\nmodule load apptainer\n", "apptainer exec --nv"], []),
        ("trillium", ["#SBATCH --export=NONE"], ["--mem"]),
    ],
)
def test_scripts_follow_the_centres_rules(name, present, absent):
    script = run("script", name, "--container", "a", "--", "train.py").stdout
    assert [words for words in present + absent if words in script] == present
    assert "module load" not in run("script", name, "--", "train.py").stdout
