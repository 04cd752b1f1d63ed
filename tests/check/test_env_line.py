"""--add-env puts its line after the setup and before the first launch."""

import re
import subprocess
from pathlib import Path

import pytest
from check.linting import ONE, findings, script
from support import hpcfit, write

from hpcfit.check.env_line import ENV_LINE, old_python, with_env_line
from hpcfit.check.sbatch.reading import Cluster
from hpcfit.core.errors import InputError

SCRIPTS = (Path(__file__).parent / "scripts.txt").read_text().split("\n=====\n")


@pytest.mark.parametrize(
    "body",
    [
        "@python t.py",
        "module load a\nsource activate\ncd x\n\n@# Train.\nsrun \\\n python t.py\npython u.py",
        "python setup.py build\npip install .\n@cd x && python a.py\npython train.py",
        "python fetch.py\nconda activate a\n@torchrun t.py",
        'RUN="torchrun\n t.py"\nml a\n@date; srun bash -c "source b\n$RUN"',
        "ml a\n@for s in 1 2\ndo\n  python t.py $s &\ndone\nwait",
        "@if [ -f a ]; then\n  python t.py\nelse\n  python u.py\nfi",
        "run() {\n  python t.py\n}\n. ./env.sh\n@run\nrun",
        "main() {\n  conda activate a\n  @python t.py\n}\nmain",
        'C=${C:-}\n[ -z "$C" ] && exit 2\n@torchrun t.py "$C"',
        "@srun --container-image=a.sqsh python t.py",
        "ml a\n@mpirun -np 4 python t.py",
        "./prepare\nml a\n@./run.sh",
        "@apptainer exec --nv a.sif bash <<EOF\nsource v\npython t.py\nEOF",
    ],
)
def test_where_it_goes(body):
    source = script(ONE, body)
    expected = re.sub(r"( *)@", rf"\1{ENV_LINE}\n\1", source)
    assert with_env_line(source.replace("@", ""), Cluster()) == expected
    assert with_env_line(expected, Cluster()) == expected


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("conda activate a && python t.py", "one statement, at line 3"),
        ("date", "no launch"),
        ("#SBATCH --container-image=a.sqsh\npython t.py", "whole script in a container"),
        ("#SBATCH --environment=torch\npython t.py", "move --environment"),
        ("python 't.py", "does not parse"),
    ],
)
def test_where_it_cannot_go(body, why):
    with pytest.raises(InputError, match=why):
        with_env_line(script(ONE, body), Cluster())


@pytest.mark.parametrize(
    ("body", "release"),
    [
        ("python3.9 t.py", "3.9"),
        ("srun /opt/python-3.7.4/bin/python t.py", "3.7"),
        ("module load gcc Python/3.8.6-GCCcore\nsource v/bin/activate\ntorchrun t.py", "3.8"),
        ("python3.10 t.py", None),
        ("python3 t.py", None),
        ("ml python/3.12\npython t.py", None),
        ("ml python/3.8\npython3.11 t.py", None),
        ("ml python/3.8\nml purge\npython t.py", None),
        ("ml python/3.8\nconda activate a\npython t.py", None),
        ("python2 unpack.py\npython train.py", None),
    ],
)
def test_a_python_that_is_too_old_for_the_runtime(body, release):
    assert old_python(script(ONE, body), Cluster()) == release


def test_an_old_python_gets_the_line_and_a_warning():
    path = write("job.sh", script(ONE, "python3.9 t.py"))
    said = hpcfit("check", path, "--fix", "--add-env").stderr
    assert "Python 3.9" in said and "no pinning and no report" in said
    assert ENV_LINE in path.read_text()


def test_whole_scripts_stay_valid_and_get_no_new_finding():
    for source in (each for each in SCRIPTS if "sbatch <<" not in each):
        changed = with_env_line(source, Cluster())
        assert re.sub(rf" *{re.escape(ENV_LINE)}\n", "", changed, count=1) == source != changed
        subprocess.run(["bash", "-n"], input=changed, text=True, check=True)
        assert {f.code for f in findings(changed)} <= {f.code for f in findings(source)}, changed
