import itertools
import shutil
import subprocess

import pytest
from support import hpcfit as cli
from support import lab_node, write

import hpcfit
from hpcfit import InputError, Job, Node


def script(node=None, **job):
    described = Node(**{"cores": 48, "memory": "500G", "gpus": 4, **(node or {})})
    return hpcfit.script(hpcfit.plan(described, Job(**{"command": "train.py", **job})))


def directives(text):
    return {line.removeprefix("#SBATCH ") for line in text.splitlines() if line[:7] == "#SBATCH"}


@pytest.mark.parametrize(
    ("node", "job", "wanted"),
    [
        ({}, {}, "--ntasks-per-node=1 --cpus-per-task=48 --gpus-per-node=4 --mem=0"),
        ({}, {"launcher": "srun", "nodes": 3}, "--nodes=3 --ntasks-per-node=4 --cpus-per-task=12"),
        ({}, {"gpus_per_node": 1}, "--cpus-per-task=12 --gpus-per-node=1 --mem=112G"),
        ({}, {"memory": "1.5G"}, "--mem=1536M"),
        ({}, {"runs": 20, "nodes": 3}, "--array=0-2 --nodes=1 --output=train-%A_%a.out"),
        ({}, {"requeue": True, "time": "2h"}, "--requeue --signal=B:USR1@300 --time=02:00:00"),
        ({}, {"requeue": "lightning", "requeue_warning": "90s"}, "--signal=USR1@90"),
        ({"threads_per_core": 2}, {}, "--cpus-per-task=96"),
        (
            {"threads_per_core": 2, "site": {"smt": "off"}},
            {},
            "--cpus-per-task=48 --threads-per-core=1",
        ),
        (
            {"site": {"whole_nodes": True, "gpu_type": "h100", "max_time": "24h"}},
            {"gpus_per_node": 2},
            "--exclusive --gpus-per-node=h100:4 --cpus-per-task=48 --mem=0 --time=1-00:00:00",
        ),
        ({"site": {"gpu_request": "gres"}}, {"sbatch": {"gres": "nvme:9"}}, "--gres=gpu:4,nvme:9"),
        ({"site": {"gpu_request": "gpus"}}, {"nodes": 2}, "--gpus-per-node=4"),
        ({"site": {"memory_request": "mem-per-cpu"}}, {}, "--mem-per-cpu=9600M"),
        (
            {"site": {"memory_request": "mem-per-gpu"}},
            {"gpus_per_node": 2},
            "--mem-per-gpu=115200M",
        ),
        (
            {"site": {"partition": "a", "account": "b", "qos": "c", "constraint": "d&e"}},
            {"account": "mine", "sbatch": {"--mail_type": "END", "hold": "yes"}},
            "--partition=a --account=mine --qos=c --constraint=d&e --mail-type=END --hold",
        ),
    ],
)
def test_requests(node, job, wanted):
    assert set(wanted.split()) <= directives(script(node, **job))


def test_a_site_may_want_no_memory_or_gpu_directive():
    text = script({"site": {"memory_request": "none", "gpu_request": "none"}})
    assert not [line for line in directives(text) if line.startswith(("--mem", "--g"))]


def test_srun_is_told_its_cpus_as_slurm_22_05_needs():
    assert "srun --cpus-per-task=12 --cpu-bind=none --kill-on-bad-exit=1" in script(launcher="srun")


@pytest.mark.parametrize("key", ["name", "account", "partition"])
@pytest.mark.parametrize("text", ["a\n#SBATCH --exclusive", "a\\b", "a\rb"])
def test_what_a_directive_cannot_hold_is_refused(key, text):
    with pytest.raises(InputError, match="cannot hold"):
        Job.checked({key: text}, {})


def test_no_argument_adds_a_directive():
    evil = "x\n#SBATCH --exclusive\r\n"
    text = script(command=["train.py", evil], env={"A": evil}, output_dir=evil)
    assert directives(text) == directives(script())
    assert "\r" not in text


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_scripts_pass_shellcheck():
    launches = [{"launcher": each} for each in ("torchrun", "srun", "none")] + [{"runs": 9}]
    extras = [
        {},
        {"nodes": 2, "requeue": True, "setup": ["module load a && b", "source x/activate"]},
        {"data": {"path": "$SCRATCH/a b.tar", "size": "1G"}, "container": "~/a.sif"},
        {"data": {"path": "d", "preload": "disk"}, "env": {"A": "{data}/$B"}, "command": "go '$A'"},
    ]
    files = [
        write(f"{number}.sh", script({"site": {"scratch": "$TMPDIR"}}, **launch, **extra))
        for number, (launch, extra) in enumerate(itertools.product(launches, extras))
    ]
    checked = subprocess.run(["shellcheck", "-f", "gcc", *files], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")


@pytest.mark.parametrize(("model", "flag"), [("h100", "--nv"), ("mi250x", "--rocm")])
def test_a_container_gets_the_gpu_flag_of_its_vendor(model, flag):
    assert f"apptainer exec {flag} " in script({"gpu_model": model}, container="a.sif")
    assert flag not in script({"gpus": 0}, container="a.sif")


def test_a_site_extends_the_blocks(monkeypatch):
    write(
        "site/job.sh.j2",
        '{% extends "base.sh.j2" %}\n'
        "{% block directives %}\n{{ super() }}#SBATCH --comment=site\n{% endblock %}\n"
        "{% block setup %}\nmodule load cuda/{{ plan.node.gpus }}\n{% endblock %}\n",
    )
    text = cli("script", lab_node(), "--templates", "site", "--", "train.py").stdout
    assert {"--comment=site", "--cpus-per-task=48"} <= directives(text)
    assert "\nmodule load cuda/4\n" in text
    monkeypatch.setenv("HPCFIT_TEMPLATES", "site")
    assert "--comment=site" in directives(script())


@pytest.mark.parametrize("fault", ["{{ plan.nothing }}", "{% if %}"])
def test_a_broken_template_is_named(fault):
    write("site/job.sh.j2", f"#!/bin/bash\n{fault}\n")
    refused = cli("script", lab_node(), "--templates", "site", "--", "train.py", expect=2)
    assert "job.sh.j2:2" in refused.stderr
