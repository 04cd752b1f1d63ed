"""Directives mean here what they mean to a real sbatch."""

import json
import subprocess

import pytest
from check.linting import findings
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import eventually, hpcfit, write

from hpcfit.check.bash.text import UNSET
from hpcfit.check.cluster import find_cluster
from hpcfit.check.fixes import fixed
from hpcfit.check.sbatch.known_options import LONG_NAMES, SBATCH, meanings
from hpcfit.check.sbatch.reading import read_script
from hpcfit.check.sbatch.slurm_env import MISSPELT, SET_BY, STEP_ONLY, batch_variables

HEADERS = [
    "--gres=gpu:h100:2 -c3  # --ntasks=4",
    "-N 2 --gpus-per-node h100:2 --tasks-per-node='2'",
    "-n2 -N1 --gpus-per-task=1\n\n  # note\n#SBATCH --cpus-per-t 2",
    '-G2 --cpus-per-gpu=4 -J "a -n 4"\n##SBATCH -c 4\n #SBATCH -n 2',
    "-N2 -n1 -c 2\n#SBATCH -c 5",
]
NAMES = [*SET_BY, *STEP_ONLY, *MISSPELT, "SLURM_NNODES", "SLURM_CPUS_ON_NODE"]


@pytest.mark.every_slurm
def test_predicted_variables_are_those_of_the_job(slurm, here, tmp_path):
    sources = [
        f"#!/bin/bash\n#SBATCH --mem=1G {header}\nenv >{index}.part; mv {index}.part {index}.env\n"
        for index, header in enumerate(HEADERS)
    ]
    for source in sources:
        slurm("sbatch", write("job.sh", source))
    for index, source in enumerate(sources):
        eventually((tmp_path / f"{index}.env").exists)
        rows = (tmp_path / f"{index}.env").read_text().splitlines()
        real = dict(row.split("=", 1) for row in rows)
        predicted = batch_variables(read_script(source, here).request, here.release)
        assert {name: UNSET.sub("", predicted[name].text) for name in NAMES} == {
            name: real.get(name, "") for name in NAMES
        }, source


# Good and bad values, all within what the private cluster has: a refusal is never the site's.
TIMES = "5 1:30 0:5:00 0-1 0-1:2:3 5: 1:2:3:4 1.5 12h 90min 1-1-1 +5 five {TIME}"
SIZES = "0 400 4g 4GB 4096K 4GiB 1.5G 4,000 -4G lots <size>"
COUNTS = "1 2 02 +2 0 -1 2.0 two 1-2x"
VALUES = {
    "t/time": TIMES,
    "mem": SIZES,
    "c/cpus-per-task": COUNTS,
    "ntasks-per-node": COUNTS,
    "N/nodes": "1 2 1-2 2-1 1- 1.0 one",
    "gres": "gpu gpu:1 gpu:h100:2 gpu:h100 none gpu: gpus:1 GPU:1 gpu1 2 gpu:1:h100 gpu:1.5 gpu::1",
    "a/array": "1 0-3 0-7:2 1,2,5-7%2 [1-3] 3-1 1..3 1:3 0-3:0 1- all",
    "signal": "USR1 SIGUSR1@90 B:usr2@9 10@5 B:TERM USR3 USR1@5m @60 B: USR1:60",
    "mail-type": "END end,fail ALL NONE ENDS START",
    "open-mode": "append truncate overwrite",
    "hint": "nomultithread compute_bound no-multithread",
    "d/dependency": "singleton afterok afterok: after_ok:1",
    "J/job-name": "run a-b a=b 'a_b' Bob's",
}
MISSPELLINGS = [
    lambda name: f"--{name[:-1]}",
    lambda name: f"--{name[:2]}",
    lambda name: f"--{name}s",
    lambda name: f"--{name[1]}{name[0]}{name[2:]}",
    lambda name: f"--{name.replace('-', '_')}",
    lambda name: f"--{name.upper()}",
    lambda name: f"–-{name}",
    lambda name: f"—{name}",
    lambda name: name,
]


@st.composite
def directives(draw, key):
    """Mostly right, with a slip in its name, its `=` or its end now and then."""
    letter, _, name = key.rpartition("/")
    flag, between, end = f"--{name}", draw(st.sampled_from("= ")), ""
    value = draw(st.sampled_from(VALUES[key].split()))
    slip = draw(st.integers(0, 9))
    if slip == 1:
        flag = draw(st.sampled_from(MISSPELLINGS))(name)
    elif slip == 2:
        between = draw(st.sampled_from([" = ", "= ", "  ", "\t", "\xa0"]))
    elif slip == 3:
        end = draw(
            st.sampled_from([" # it's so", "#b", " more", " --hold", " --hold=1", ' "', " \\"])
        )
    elif slip == 4 and letter:
        flag, between = f"-{letter}", draw(st.sampled_from(["", " ", "="]))
    elif slip == 5:
        value = draw(st.sampled_from(['"{}"', "'{}'", "“{} ”"])).format(value.replace("'", ""))
    return f"#SBATCH {flag}{between}{value}{end}\n"


def is_refused(source):
    done = subprocess.run(["sbatch", "--test-only"], input=source.encode(), capture_output=True)
    return done.returncode != 0


def has_error(source, cluster):
    return any(finding.level == "error" for finding in findings(source, *cluster))


@pytest.fixture
def here(slurm):
    cluster = find_cluster(None, None)
    assert cluster.release and "cpus-per-task" in cluster.local_options
    return cluster


generated = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
keys = st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=2, unique=True)


@generated
@given(keys.flatmap(lambda chosen: st.tuples(*map(directives, chosen))))
def test_an_error_is_what_sbatch_refuses(here, rows):
    source = "#!/bin/bash\n" + "".join(rows) + "true\n"
    assert has_error(source, here) == is_refused(source)
    if not has_error(repaired := fixed(source, here), here):
        assert not is_refused(repaired)


NUMBERS = ["nodes", "ntasks", "ntasks-per-node", "gpus", "gpus-per-node", "gpus-per-task"]
SHARES = ["cpus-per-task", "cpus-per-gpu", "mem", "mem-per-cpu", "mem-per-gpu", "time", "time-min"]


@settings(generated, max_examples=150)
@given(
    st.dictionaries(st.sampled_from(NUMBERS + SHARES), st.integers(1, 4), min_size=2, max_size=4)
)
def test_options_that_are_said_to_conflict_do(here, numbers):
    source = (
        "#!/bin/bash\n" + "".join(f"#SBATCH --{n}={v}\n" for n, v in numbers.items()) + "true\n"
    )
    assert is_refused(source) or not has_error(source, here)


def test_the_options_are_those_of_sbatch(here):
    for name in LONG_NAMES:
        command = ["sbatch", "--test-only", f"--{name}"]
        said = subprocess.run(command, input="", capture_output=True, text=True).stderr
        if meanings(name, here.release) == [name]:
            assert "unrecognized" not in said and "ambiguous" not in said, name
            assert ("requires an argument" in said) == (SBATCH.resolve(name) in SBATCH.valued), name
    assert here.local_options <= set(LONG_NAMES)


@pytest.mark.parametrize("start", ["\ufeff#!/bin/bash\n", "#!/bin/bash\r\n", "\n#!/bin/bash\n", ""])
def test_files_that_sbatch_refuses_are_fixed(here, start):
    source = f"{start}#SBATCH -t 5\ntrue\n"
    assert is_refused(source) and has_error(source, here)
    assert not is_refused(fixed(source, here))


def test_the_release_is_that_of_the_local_sbatch(here):
    write("job.sh", "#!/bin/bash\n#SBATCH -c 4\nsrun python t.py\n")

    def levels(*options):
        done = hpcfit("check", "job.sh", "--json", *options, expect=None)
        return [finding["level"] for finding in json.loads(done.stdout)]

    assert levels() == ["warning"] * (here.release < (23, 11))
    assert levels("--slurm-version=any") == ["info"]


def test_srun_tells_where_task_zero_runs(slurm, tmp_path):
    asking = "srun --output=0 printenv SLURM_PROCID >asked"
    job = slurm("sbatch", "--parsable", "-N2", "-n4", "--mem=1G", "--wrap", asking)
    assert slurm.wait(job) == "COMPLETED"
    assert (tmp_path / "asked").read_text() == "0\n"


@pytest.mark.every_slurm
def test_cpus_are_called_idle_when_the_step_lacks_them(slurm, here, tmp_path):
    write("t.py", "import os\nprint(os.environ['SLURM_CPUS_ON_NODE'])\n")
    launches = ["srun", "srun -n1", "srun -n1 -c2", "srun -n1 -c8", "SRUN_CPUS_PER_TASK=2 srun -n1"]
    header = "#!/bin/bash\n#SBATCH -N1 --ntasks-per-node=4 -c2 --mem=1G\n"
    rows = [f"{launch} python3 t.py >{index}.cpus\n" for index, launch in enumerate(launches)]
    job = slurm("sbatch", "--parsable", write("job.sh", header + "".join(rows)))
    assert slurm.wait(job) == "COMPLETED"
    for index, row in enumerate(rows):
        cpus = int((tmp_path / f"{index}.cpus").read_text().split()[0])
        found = [f.message for f in findings(header + row, *here) if f.code == "cpus-left-idle"]
        message = f"srun gives the training {cpus} of the job's 8 CPUs per node"
        assert found == [message] * (cpus < 8), row
