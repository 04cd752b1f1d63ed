import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import EXAMPLES, hpcfit, lab_node, write

NODE = EXAMPLES / "node.yaml"


def test_plan_explains_the_example_on_one_screen_and_writes_nothing():
    text = hpcfit("plan", NODE).stdout
    for words in ("48 / 4 / 4 = 3", "--mem=0", "num_workers=4", "{workers}", "AVX-512", "11 × 1"):
        assert words in text
    assert "cores 24-35" in text
    assert text.splitlines()[-1].split()[1:3] == ["hpcfit", "submit"]
    assert len(text.splitlines()) <= 40
    assert "\x1b" not in text
    assert os.listdir() == []


def test_colour():
    assert "\x1b[" in hpcfit("plan", NODE, env={"FORCE_COLOR": "1", "NO_COLOR": ""}).stdout
    assert "\x1b[" not in hpcfit("plan", NODE, env={"FORCE_COLOR": "1", "NO_COLOR": "1"}).stdout


def test_plan_prints_in_a_locale_without_unicode():
    assert "48 / 4 / 4 = 3" in hpcfit("plan", NODE, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_options_win_over_the_job_file_and_that_over_the_node_file():
    write("job.yaml", "workers: 6\nnodes: 3\n")
    plan = json.loads(hpcfit("plan", NODE, "job.yaml", "--nodes", "2", "--json").stdout)
    assert (plan["format_version"], plan["nodes"], plan["gpus_per_node"]) == (1, 2, 4)
    assert (plan["workers"], plan["threads_per_worker"], plan["trainer_threads"]) == (6, 2, 2)
    assert plan["placement"][1] == {"gpu": 1, "cpus": list(range(12, 24))}
    assert plan["preload"]["mode"] == "off"
    assert plan["loader"]["persistent_workers"] is True
    assert plan["notes"][0].keys() == {"code", "level", "message"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["job.yaml"], "job.yaml:2: time: 2-00:00:00 is above the site's 1-00:00:00"),
        (["--time", "25h"], "--time: time: 1-01:00:00 is above"),
        (["--workers", "many"], "--workers: workers: 'many' is not valid"),
        (["train.py"], "put `--` before"),
        (["node.yaml"], "this is a node file"),
        (["missing.yaml"], "missing.yaml: cannot read it"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(arguments, words):
    lab_node("site: {max_time: 24h}")
    write("job.yaml", "command: train.py\ntime: 48h\n")
    refused = hpcfit("script", "node.yaml", *arguments, "-o", "out.sh", expect=2)
    assert words in refused.stderr
    assert "Fix:" in refused.stderr
    assert sorted(os.listdir()) == ["job.yaml", "node.yaml"]


def test_script_never_overwrites_its_input():
    before = lab_node().read_text()
    hpcfit("script", "node.yaml", "-o", "node.yaml", "--", "train.py", expect=2)
    assert Path("node.yaml").read_text() == before


def test_without_slurm_submit_names_run():
    refused = hpcfit("submit", NODE, "--", "train.py", env={"PATH": "/nonexistent"}, expect=2)
    assert "hpcfit run" in refused.stderr
    assert os.listdir() == []


def test_a_variable_that_overrides_the_plan_is_pointed_out():
    env = {"SBATCH_TIMELIMIT": "5", "SBATCH_MEM_PER_CPU": "1G", "SBATCH_ACCOUNT": "site-default"}
    warned = hpcfit("script", NODE, "--time", "1h", "--", "train.py", env=env).stderr
    assert "SBATCH_TIMELIMIT=5 overrides the plan's --time" in warned
    assert "SBATCH_MEM_PER_CPU" in warned
    assert "SBATCH_ACCOUNT" not in warned


@pytest.mark.parametrize(("kind", "key"), [("node", "cores"), ("job", "workers")])
def test_schema(kind, key):
    assert json.loads(hpcfit("schema", kind).stdout)["properties"][key]["description"]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"pydantic", "jinja2", "yaml"}),
        (["submit", "--help"], {"pydantic", "jinja2", "yaml"}),
        (["plan", str(NODE)], {"torch", "numpy", "submitit", "jinja2", "hpcfit.records.folder"}),
    ],
)
def test_commands_import_only_what_they_need(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "hpcfit", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in imported
    assert not imported & unwanted


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("pl", "plan"),
        ("plan lumi", "lumi-g"),
        ("submit x --launcher s", "srun"),
        ("run --wo", "--workers"),
    ],
)
def test_shell_completion(line, offered):
    words = {"COMP_WORDS": f"hpcfit {line}", "COMP_CWORD": str(len(line.split()))}
    assert f",{offered}\n" in hpcfit(env={"_HPCFIT_COMPLETE": "bash_complete", **words}).stdout


@pytest.mark.parametrize("command", ["script tamia -- t.py", "plan tamia", "presets", "--help"])
def test_a_full_stdout_is_one_line(command):
    with open("/dev/full", "w") as full:
        words = [sys.executable, "-m", "hpcfit", *command.split()]
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert "No space left on device" in done.stderr and "Traceback" not in done.stderr
    assert "Exception ignored" not in done.stderr


@pytest.mark.parametrize("command", ["script tamia -- t.py", "run -- t.py", "submit tamia -- t.py"])
def test_a_deleted_working_folder_is_named(command):
    os.mkdir("gone")
    os.chdir("gone")
    os.rmdir("../gone")
    refused = hpcfit(*command.split(), expect=2)
    assert "working folder" in refused.stderr and "Traceback" not in refused.stderr
