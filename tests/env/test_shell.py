"""The line in a shell: what it changes, what it leaves alone, and how it fails."""

import os
import pty
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from env.scripts import CPUS, finish, sbatch, shell
from images import build_image
from support import PROBE, ROOT, eventually, hpcfit, seen, write

from hpcfit.core.threads import POOLS

MANUAL = (ROOT / "docs/reference/own-script.md").read_text()
HOSTILE = "it's $(touch ran) `touch ran` \"\\ \n\t*é"


@pytest.mark.parametrize("program", ["bash", "dash"])
def test_it_is_safe_in_a_strict_script_and_twice(program):
    write("data/a", "staged")
    done = shell(
        f"""
        set -eu{"o pipefail" if program == "bash" else ""} -- one two
        trap 'echo own trap' EXIT; trap : TERM USR1
        state() {{ set +o; trap; umask; pwd; echo "$@"; }}
        state "$@" >before
        eval "$(hpcfit env --data data)"
        env | sort >first
        eval "$(hpcfit env --data data)"
        env | sort >second
        state "$@" >after
        wait
        python {PROBE}
        """,
        program,
        {"PYTHONPATH": "/own"},
    )
    assert Path("before").read_text() == Path("after").read_text()
    assert Path("first").read_text() == Path("second").read_text()
    assert done.stdout == "own trap\n" and done.stderr.count("hpcfit: staged in") == 1
    [record] = seen()
    env = record["env"]
    assert {pool.variable for pool in POOLS} | {"HPCFIT_WORKERS", "HPCFIT_THREADS"} <= env.keys()
    assert env["PYTHONPATH"] == f"{env['_HPCFIT_LIB']}:/own" and "RANK" not in env
    assert (record["files"], record["cpus"]) == ({"a": "staged"}, CPUS)
    eventually(lambda: not os.path.exists(env["_HPCFIT_NODE_DIR"]))


def test_a_later_line_replaces_hpcfits_limits_and_keeps_the_users():
    done = shell(
        """
        export OMP_NUM_THREADS=9 OMP_PROC_BIND=close
        eval "$(hpcfit env --workers 1)"
        export RAYON_NUM_THREADS=8
        cd /
        eval "$(hpcfit env --workers 3 --threads-per-worker 5)"
        echo $OMP_NUM_THREADS $MKL_NUM_THREADS $OMP_PROC_BIND $RAYON_NUM_THREADS
        echo $NUMBA_NUM_THREADS $HPCFIT_WORKERS
        python -c 'import hpcfit; print(hpcfit.loader_kwargs()["num_workers"])'
        """
    )
    assert done.stdout == "9 9 close 8\n5 3\n3\n"
    assert "; kept OMP_NUM_THREADS=9; kept RAYON_NUM_THREADS=8" in done.stderr
    assert len(list(Path("hpcfit-jobs").glob("local-*"))) == 1


@pytest.mark.parametrize("program", ["bash", "dash"])
def test_a_job_file_applies_and_text_stays_text(program):
    write(f"{HOSTILE}/a", "staged")
    write(
        "job.yaml",
        "command: other.py\nworkers: 3\ntime: 1h\nsetup: [exit 1]\nsnapshot: true\n"
        "env: {ROOT: '{data}/x', COPY: '$TEXT$UNSET', MKL_NUM_THREADS: 6}\n",
    )
    done = shell(
        f"""
        eval "$(hpcfit env job.yaml --data "$FOLDER" --output-dir "$FOLDER out")"
        python {PROBE}
        """,
        program,
        {"TEXT": HOSTILE, "FOLDER": HOSTILE},
    )
    [record] = seen()
    env = record["env"]
    assert (env["COPY"], env["ROOT"]) == (HOSTILE, f"{env['HPCFIT_DATA']}/x")
    assert (env["HPCFIT_WORKERS"], env["MKL_NUM_THREADS"]) == ("3", "6")
    assert env["HPCFIT_JOB_DIR"].startswith(os.path.abspath(f"{HOSTILE} out"))
    assert record["files"] == {"a": "staged"} and not Path("ran").exists()
    assert "the job's `setup` is left out" in done.stderr
    assert "the job's `snapshot` is left out" in done.stderr


CACHED = """
import hpcfit

class Squares:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index * index

print(list(hpcfit.cache(Squares(), key="squares")))
"""


def test_a_cache_serves_several_launches_and_goes_with_the_script():
    write("cached.py", CACHED)
    done = shell("""
        eval "$(hpcfit env)"
        python cached.py && python cached.py
        ls "$_HPCFIT_NODE_DIR"/cache/*.cache
    """)
    *outputs, stored = done.stdout.splitlines()
    assert outputs == ["[0, 1, 4, 9]"] * 2 and done.stderr.count("found 4 samples") == 1
    eventually(lambda: not os.path.exists(stored))


def test_the_manuals_container_line(slurm, monkeypatch):
    monkeypatch.setenv("APPTAINER_BIND", ",".join(build_image(monkeypatch)["container_binds"]))
    write("data/a", "staged")
    [line] = re.findall(r"^srun apptainer .*\n.*", MANUAL, re.MULTILINE)
    line = line.replace("python train.py", f"{sys.executable} {PROBE}")
    job = sbatch(f'eval "$(hpcfit env --data data)"\n{line}', "--ntasks=2", "--mem=8G")
    finish(slurm, job)
    first, second = seen(2)
    assert not set(first["cpus"]) & set(second["cpus"])
    assert (first["env"]["INSIDE"], first["files"]) == ("yes", {"a": "staged"})
    assert "_HPCFIT_NODE_DIR" in first["env"]


def cut_archive():
    with tarfile.open("data.tar", "w") as archive:
        archive.add(write("big", "x" * 100_000), "big")
    os.truncate("data.tar", 50_000)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--wrokers 2", "No such option"),
        ("--workers many", "--workers"),
        ("missing.yaml", "missing.yaml"),
        ("-- train.py", "env takes no command"),
        ("--output-dir /proc/none", "only thread limits are set"),
        ("", "damaged or cut short"),
        ("--data-size 1M", "is cut short"),
        ("--data-size 900T --preload ram", "does not fit in RAM"),
    ],
)
def test_after_a_failure_the_script_goes_on(options, cause):
    cut_archive()
    done = shell(f"""
        set -euo pipefail
        eval "$(hpcfit env --data=data.tar {options})"
        echo "$HPCFIT_WORKERS $HPCFIT_THREADS $(realpath "$HPCFIT_DATA")"
        find "${{_HPCFIT_NODE_DIR-/dev/null}}" -name big
    """)
    assert re.fullmatch(rf"\d+ 1 {os.getcwd()}/data.tar\n", done.stdout)
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_bad_input_has_the_usual_exit_status():
    assert "Fix: " in hpcfit("env", "--workers", "many", expect=2).stderr


def test_on_the_login_node_of_an_allocation_it_says_where_the_line_goes():
    done = hpcfit("env", env={"SLURM_JOB_ID": "7"}, expect=2)
    assert "start that with srun or sbatch" in done.stderr and not os.listdir()


def test_on_a_terminal_it_only_shows_the_limits():
    ours, its = pty.openpty()
    subprocess.run(["hpcfit", "env"], stdout=its, check=True)
    os.close(its)
    text = os.read(ours, 65536).decode()
    os.close(ours)
    assert "export OMP_NUM_THREADS=" in text and not os.listdir()


def test_in_a_generated_script_it_changes_nothing():
    write("job.yaml", """setup: ['eval "$(hpcfit env --workers 9)"']\nworkers: 1""")
    assert "env has nothing to add" in hpcfit("run", "job.yaml", "--", PROBE).stderr
    assert seen()[0]["env"]["HPCFIT_WORKERS"] == "1"
    assert len(list(Path("hpcfit-jobs").glob("local-*"))) == 1


def test_the_manuals_module_fits_a_job_and_leaves_a_login_shell_alone(slurm):
    if not (modules := shutil.which("modulecmd")):
        pytest.skip("Environment Modules is not installed")
    [text] = re.findall(r"```tcl\n(.*?)```", MANUAL, re.DOTALL)
    write(
        "modules/hpcfit-env",
        text.replace("/opt/hpcfit/bin", os.path.dirname(shutil.which("hpcfit"))),
    )
    script = f"""#!/bin/bash
        set -eu
        export MODULEPATH=$PWD/modules
        module() {{ eval "$({modules} bash "$@")"; }}
        module load hpcfit-env
        echo "workers ${{HPCFIT_WORKERS-unset}}"
        module unload hpcfit-env
    """
    assert shell(script).stdout == "workers unset\n"
    job = subprocess.check_output(["sbatch", "--parsable", "script.sh"], text=True).strip()
    assert slurm.wait(job) == "COMPLETED"
    log = Path(f"slurm-{job}.out").read_text()
    assert log.count("hpcfit: env: ") == 1 and re.search(r"workers \d+\n$", log)
