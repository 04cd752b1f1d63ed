import itertools
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import hpcfit as cli
from support import lab_node, text_of, write

import hpcfit
from hpcfit import InputError, Job, Node
from hpcfit.model.launchers import LAUNCHERS
from hpcfit.model.node import preset_files

pytestmark = pytest.mark.usefixtures("scripts_only")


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
        ({}, {"requeue": "lightning", "requeue_warning": "90s"}, "--signal=B:USR1@90"),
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


def every_kind_of_script():
    launches = [{"launcher": each} for each in LAUNCHERS] + [{"runs": 9}]
    extras = [
        {},
        {"nodes": 2, "requeue": True, "setup": ["module load a && b", "source x/activate"]},
        {"data": {"path": "$SCRATCH/a b.tar", "size": "1G"}, "container": "~/a.sif"},
        {"data": {"path": "d", "preload": "disk"}, "env": {"A": "{data}/$B"}, "command": "go '$A'"},
        {"data": {"path": "$D", "size": "1G"}, "command": "t.py ${SEED:-1} $RANK ${name}"},
        {"data": {"path": "d.zip", "size": "1G"}, "sbatch": {"signal": "TERM@60"}},
        {"data": {"path": "d", "preload": "off"}, "monitor": False},
    ]
    for launch, extra in itertools.product(launches, extras):
        yield script({"site": {"scratch": "$TMPDIR"}}, **launch, **extra)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_scripts_and_what_they_source_pass_shellcheck():
    files = [write(f"{number}.sh", text) for number, text in enumerate(every_kind_of_script())]
    assert all(text.count("shellcheck") == 1 for text in map(text_of, files))
    assert "# shellcheck disable=SC1090,SC1091\n" in text_of(files[0])
    files += Path("hpcfit-jobs/lib").glob("job-*/*.sh")
    checked = subprocess.run(["shellcheck", "-f", "gcc", *files], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")


def test_no_line_is_long():
    texts = [*every_kind_of_script(), script(command=["t.py", *map(str, range(999))])]
    assert [line for text in texts for line in text.splitlines() if len(line) > 120] == []


@pytest.mark.parametrize("preset", preset_files())
def test_a_script_holds_only_what_its_job_uses(preset):
    node = Node.load(preset)
    # The site's own lines are not hpcfit's to shorten.
    own = (
        len(node.site.env)
        + len(node.site.sbatch)
        + (len(node.site.setup) + 5) * bool(node.site.setup)
    )
    data = {"path": "scans.tar", "size": "8G"}
    for most, keys in [
        (40, {}),
        (45, {"runs": 5}),
        (80, {"runs": 5, "data": data, "requeue": True}),
    ]:
        text = hpcfit.script(hpcfit.plan(node, Job(command="train.py --lr 3", **keys)))
        assert text.count("\n") - own <= most
        assert re.search(r"^srun .* train\.py --lr 3", text.replace("\\\n", ""), re.MULTILINE)
        assert ("flock" in text, "scontrol" in text) == (False, "requeue" in keys)


@pytest.mark.parametrize(
    ("path", "tools"),
    [("d", "tar"), ("d.zip", "unzip"), ("d.tgz", "gzip tar"), ("$D", "gzip tar unzip zstd")],
)
def test_only_what_unpacks_this_data_is_there(path, tools):
    text = script(data={"path": path, "size": "1G"})
    assert sorted(set(re.findall(r"\b(tar|gzip|zstd|unzip) -", text))) == tools.split()


def test_a_long_setup_is_written_in_one_pass():
    lines = ["pip install && \\", *(f"  package{number} \\" for number in range(20_000)), "  x"]
    assert script(setup="\n".join(lines)).count("(exit $?) #") == 1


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


def test_a_word_in_a_sites_comment_changes_nothing():
    def script(comment):
        write("site/job.sh.j2", f'{{## {comment} ##}}{{% extends "base.sh.j2" %}}')
        return cli("script", "tamia", "--templates", "site", "--", "train.py").stdout

    assert script("finish hpcfit_folder hpcfit_task {% block task %}") == script("")
