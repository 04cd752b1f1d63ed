"""hpcfit check, as people and programs call it."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import yaml
from support import ROOT, hpcfit, write

from hpcfit.check.manual import refreshed

PAGE = (ROOT / "docs/reference/check.md").read_text(encoding="utf-8")
FAULTY = """#!/bin/bash
#SBATCH --cpus-per-task=48 --gpus-per-node=4
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
torchrun --standalone --nproc-per-node=4 train.py --num-workers 12
"""


def test_the_manual_lists_the_rules_as_they_are():
    assert refreshed(PAGE) == PAGE, "run: python -m hpcfit.check.manual docs/reference/check.md"


def test_the_output_is_that_of_the_manual():
    write("job.sbatch", FAULTY)
    guide = (ROOT / "docs/guides/check-a-script.md").read_text(encoding="utf-8")
    shown = re.search(r"\$ hpcfit check job.sbatch\n(.*?)```", guide, re.DOTALL)[1]
    assert hpcfit("check", "job.sbatch", expect=1).stdout.strip() == shown.strip()


def test_a_clean_script_is_not_run_and_loads_nothing_heavy():
    write(
        "job.sh", "#!/bin/sh\n#SBATCH -t 5\ntouch ran\necho $(touch ran) >ran\neval 'touch ran'\n"
    )
    done = hpcfit("check", "job.sh", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout == ""
    assert not Path("ran").exists()
    assert "hpcfit.check.bash.syntax" in done.stderr
    assert "pydantic" not in done.stderr


def test_unreadable_files_do_not_hide_the_others():
    write("job.sh", FAULTY)
    write("model.pt", "PK\0\0")
    write("huge.sh", "#" * 1_000_001)
    Path("dos.sh").write_bytes(b"#!/bin/bash\r\n# caf\xe9\r\npython a.py \\\r\n  --b\r\n")
    done = hpcfit(
        "check", "--json", "gone", "model.pt", "huge.sh", ".", "job.sh", "dos.sh", expect=2
    )
    first, second = json.loads(done.stdout)
    assert list(first) == ["file", "line", "code", "level", "message", "fix", "fixable"]
    assert list(first.values())[:4] == ["job.sh", 3, "thread-oversubscription", "warning"]
    assert list(second.values())[:4] == ["dos.sh", 1, "crlf-line-endings", "error"]
    for cause in ("no such file", "not text", "larger than 1 MB", "is a directory"):
        assert cause in done.stderr


def test_information_does_not_fail_and_an_unread_script_is_not_called_clean():
    done = hpcfit("check", write("job.py", "#!/usr/bin/python\n#SBATCH -t 5\nimport a\n"))
    assert "job.py:3: info[commands-not-checked]" in done.stdout
    assert "no findings" not in done.stderr


def test_node_and_release():
    write("job.sh", "#!/bin/sh\n#SBATCH -c 64 --gpus-per-node=4\nsrun python train.py\n")
    done = hpcfit("check", "job.sh", "--node=tamia", "--slurm-version=24.05.3", "--json", expect=1)
    assert [finding["code"] for finding in json.loads(done.stdout)] == ["request-exceeds-node"]
    assert "like 23.11" in hpcfit("check", "job.sh", "--slurm-version=new", expect=2).stderr


def test_the_hook_fails_on_a_faulty_script():
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert f"id: {hook['id']}" in PAGE
    path = write("jobs/train.slurm", FAULTY)
    assert re.search(hook["files"], str(path))
    assert subprocess.run([*shlex.split(hook["entry"]), path], capture_output=True).returncode == 1
