"""--add-env puts its line after the setup and before the first launch."""

import re
import subprocess
from pathlib import Path

import pytest
from check.linting import ONE, findings, script

from hpcfit.check.env_line import ENV_LINE, with_env_line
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
        ("python 't.py", "does not parse"),
    ],
)
def test_where_it_cannot_go(body, why):
    with pytest.raises(InputError, match=why):
        with_env_line(script(ONE, body), Cluster())


def test_whole_scripts_stay_valid_and_get_no_new_finding():
    for source in (each for each in SCRIPTS if "sbatch <<" not in each):
        changed = with_env_line(source, Cluster())
        assert re.sub(rf" *{re.escape(ENV_LINE)}\n", "", changed, count=1) == source != changed
        subprocess.run(["bash", "-n"], input=changed, text=True, check=True)
        assert {f.code for f in findings(changed)} <= {f.code for f in findings(source)}, changed
