"""Nothing stays in any node's RAM, and the report knows the ending, without a trap."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from boost.jobs import storing_everything, write_photos
from env.scripts import TWO_HOSTS, finish, left_by, log_of, report, sbatch, shell
from support import PROBE, eventually, hpcfit, lab_node, seen, text_of, write

from hpcfit.records.folder import JobFolder

HOLDING = f"""
    trap 'echo own trap' EXIT
    eval "$(hpcfit env --data data)"
    srun python {PROBE} hold
"""


@pytest.fixture(autouse=True)
def _data(_isolated, monkeypatch):
    write("data/a", "staged")
    os.mkdir("scratch")
    monkeypatch.setenv("TMPDIR", os.path.abspath("scratch"))


def recorded(job):
    """The ending in the job's folder, which a report has to go by once Slurm has forgotten."""
    return JobFolder(f"hpcfit-jobs/{job}").ending()


def await_saves(pattern, number):
    """Wait until a helper has gone round its loop for a while."""
    [record] = eventually(lambda: list(Path("hpcfit-jobs").glob(pattern)))
    for _ in range(number):
        saved = text_of(record)
        eventually(lambda saved=saved: text_of(record) != saved)


def holding(cluster, script=HOLDING, *directives):
    job = sbatch(script, *TWO_HOSTS, "--cpus-per-task=2", *directives)
    assert [record["files"] for record in seen(2)] == [{"a": "staged"}] * 2
    assert len(cluster.glob(f"/dev/shm/hpcfit-*@{job}.*/data-*/data/a")) == (
        2 if cluster.hosts else 1
    )
    return job


@pytest.mark.every_slurm
def test_scancel(slurm):
    job = holding(slurm)
    slurm("scancel", job)
    assert "own trap" in finish(slurm, job, "CANCELLED")
    assert recorded(job) == "CANCELLED"


def test_a_preempted_job_keeps_its_data_for_its_grace_time(current_slurm):
    current_slurm.allow_preemption(grace_seconds=600, mode="CANCEL")
    script = f"""
        eval "$(hpcfit env --data data)"
        srun python {PROBE} hold
        until [ -e go ]; do sleep 0.1; done
        srun cat "$HPCFIT_DATA/a" >afterwards
    """
    job = holding(current_slurm, script, "--partition=low")
    current_slurm.preempt(job)
    eventually(lambda: "Terminated" in log_of(job))
    await_saves(f"{job}/records/node.gpu2.*.json", 2)
    write("go", "")
    current_slurm.wait(job)
    assert text_of("afterwards") == "staged" * 2 and not left_by(current_slurm, job)


def test_a_failure_and_what_was_written_into_the_copy(current_slurm):
    script = f"""
        set -e
        eval "$(hpcfit env --data data --preload disk)"
        echo index >"$HPCFIT_DATA/index"
        echo "$HPCFIT_DATA"
        srun python {PROBE} fail=0
    """
    job = sbatch(script, *TWO_HOSTS, "--cpus-per-task=2")
    assert f"\n{os.getcwd()}/scratch/hpcfit-" in finish(current_slurm, job, "FAILED")
    found = report(job)
    assert (found["state"], found["error"]) == ("FAILED", "It ended with exit status 7")
    assert text_of(f"hpcfit-jobs/{job}/written-to-data/index") == "index\n"


def test_a_shell_that_is_killed_outright(current_slurm):
    job = holding(current_slurm, f"echo $$ >shell\n{HOLDING}")
    os.kill(int(text_of("shell")), signal.SIGKILL)
    finish(current_slurm, job, "FAILED")
    assert recorded(job) == "FAILED"


def test_the_time_limit(current_slurm):
    job = holding(current_slurm, HOLDING, "--time=10")
    current_slurm("scontrol", "update", f"job={job}", "EndTime=now+1")
    finish(current_slurm, job, "TIMEOUT")
    assert recorded(job) == "TIMEOUT"


def test_warnings_end_nothing_and_a_requeued_job_starts_afresh(current_slurm):
    script = f"""
        eval "$(hpcfit env --data data)"
        srun env --ignore-signal=TERM,USR1,USR2,INT python {PROBE} hold
        [ -z "${{SLURM_RESTART_COUNT-}}" ] || exit 0
        srun cat "$HPCFIT_DATA/a" >afterwards
        scontrol requeue "$SLURM_JOB_ID"
        sleep 100
    """
    job = holding(current_slurm, script)
    for name in ("USR1", "USR2", "INT", "TERM"):
        current_slurm("scancel", f"--signal={name}", job)
    await_saves(f"{job}/records/node.gpu2.*.json", 2)
    write("go", "")
    current_slurm.release(job)
    assert text_of("afterwards") == "staged" * 2
    finish(current_slurm, job)
    assert len(seen(4)) == 4 and recorded(job) == "COMPLETED"


def test_what_a_killed_helper_leaves_goes_with_the_next_job(current_slurm):
    job = holding(current_slurm)
    current_slurm("scancel", "--signal=KILL", f"{job}.0")
    eventually(lambda: f"{job}.0" not in current_slurm("squeue", "-hs", "-o", "%i").split())
    write("go", "")
    assert current_slurm.wait(job) == "COMPLETED" and left_by(current_slurm, job)
    finish(current_slurm, sbatch('eval "$(hpcfit env)"', *TWO_HOSTS))
    assert not left_by(current_slurm, job)


def test_a_job_that_the_script_submits_is_not_taken_for_it(slurm):
    write(
        "next.sh",
        """#!/bin/bash
        python -c 'import hpcfit.runtime.context as c; print("plan", c.job_plan())'
        eval "$(hpcfit env --threads-per-worker 5)"
        echo "$HPCFIT_JOB_DIR ${HPCFIT_DATA-none} $NUMBA_NUM_THREADS"
    """,
    )
    first = sbatch(
        'eval "$(hpcfit env --data data)"\nsbatch --parsable next.sh >second', "--mem=8G"
    )
    finish(slurm, first)
    log = finish(slurm, second := text_of("second").strip())
    assert "plan None" in log and log.endswith(f"/hpcfit-jobs/{second} none 5\n")


def test_when_slurm_refuses_the_step_the_job_goes_on(slurm):
    script = f"""
        set -euo pipefail
        eval "$(SLURM_JOB_NUM_NODES=3 hpcfit env --boost --data data)"
        srun python {PROBE}
    """
    job = sbatch(script, "--ntasks=2", "--nodes=1", "--mem=8G")
    log = finish(slurm, job)
    assert "hpcfit's helper did not start: srun: error: " in log and log == log_of(job)
    first, second = seen(2)
    assert first["env"]["HPCFIT_DATA"] == os.path.abspath("data")
    assert not set(first["cpus"]) & set(second["cpus"])


def test_outside_slurm_the_folder_goes_with_the_shell_and_its_background_jobs():
    done = shell(
        f"""
        eval "$(sh -c 'hpcfit env --data data; :')"
        echo "$_HPCFIT_NODE_DIR"
        python {PROBE} hold >/dev/null 2>&1 &
        until ls seen/*.json >/dev/null 2>&1; do sleep 0.1; done
        kill -KILL $$
    """,
        expect=-9,
    )
    folder = Path(done.stdout.strip())
    await_saves("*/records/node.*.json", 4)  # Longer than it waits for another Python.
    assert list(folder.glob("data-*/data/a"))
    write("go", "")
    eventually(lambda: report()["state"] == "ENDED")
    assert not folder.exists() and not os.listdir("scratch")


def test_a_generated_script_sweeps_up_too():
    left = write(f"/dev/shm/hpcfit-{os.getuid()}@env@killed.{os.getpid()}/held", "").parent
    try:
        hpcfit("run", "--", PROBE)
        assert not left.exists()
    finally:
        subprocess.run(["rm", "-rf", left], check=True)


def test_the_copy_outlasts_a_trap_and_what_was_written_is_named(current_slurm):
    script = """
        eval "$(hpcfit env --data data)"
        head -c 6000000 /dev/zero >"$HPCFIT_DATA/best.pt"
        trap 'sleep 2; cp "$HPCFIT_DATA/best.pt" .' TERM
        echo up; sleep 100 & wait
    """
    job = sbatch(script, "--cpus-per-task=2", "--mem=8G")
    eventually(lambda: "up\n" in text_of(f"slurm-{job}.out"))
    current_slurm("scancel", job)
    assert "wrote best.pt (5.7M) into the staged copy" in finish(current_slurm, job, "CANCELLED")
    for path in ("best.pt", f"hpcfit-jobs/{job}/written-to-data/best.pt"):
        assert os.path.getsize(path) == 6_000_000


@pytest.mark.parametrize(
    "work",
    [
        """PYTHONPATH= python -c 'import os; os.system("sleep 5; cat $HPCFIT_DATA/a")' """,
        """(read -rt 6 <>fifo; cat "$HPCFIT_DATA/a")""",  # It starts no program for a while.
    ],
)
def test_the_copy_outlasts_the_scripts_background_work(work):
    os.mkfifo("fifo")
    script = f'eval "$(hpcfit env --data data)"; echo "$HPCFIT_DATA"; {work} >read 2>&1 &'
    copy = Path(shell(script).stdout.strip())
    assert eventually(lambda: text_of("read")).strip() == "staged"
    eventually(lambda: not copy.exists())


@pytest.mark.parametrize("parent", ["own", "generated"])
def test_a_job_that_is_submitted_from_another_has_none_of_its_variables(slurm, parent):
    show = "python -c 'import json, os; print(json.dumps(dict(os.environ)))'"
    write("plain.sh", f"#!/bin/bash\n{show} >plain.json")
    write("own.sh", '#!/bin/bash\neval "$(hpcfit env)"; env >own.txt')
    submit = "export MKL_NUM_THREADS=7; sbatch -c 8 --mem=8G plain.sh; sbatch -c 40 --mem=8G own.sh"
    if parent == "own":
        sbatch(f'eval "$(hpcfit env --data data)"; {submit}', "--cpus-per-task=2", "--mem=8G")
    else:
        options = "--data", "data", "--gpus-per-node", 1, "--launcher", "none"
        hpcfit("submit", lab_node(), *options, "--", "bash", "-c", submit)
    plain = json.loads(eventually(lambda: text_of("plain.json")))
    assert not [name for name in plain if "HPCFIT_" in name and name != "HPCFIT_STRICT"]
    assert "OMP_NUM_THREADS" not in plain and plain["MKL_NUM_THREADS"] == "7"
    own = eventually(lambda: text_of("own.txt"))
    assert "\nHPCFIT_DATA=" not in own and "_HPCFIT_SCRIPT_LIMITS" not in own
    assert "OPENBLAS_NUM_THREADS=" in own.partition("\n_HPCFIT_LIMITS=")[2].partition("\n")[0]


def test_boosts_guard_does_not_keep_the_copy_alive():
    write_photos(1)
    line = 'eval "$(hpcfit env --boost=decode --data data)"; echo "$_HPCFIT_NODE_DIR"'
    read = "from PIL import Image; Image.open('0.jpg').load()"
    body = f'{line}; python -c "{read}"; test -e "$_HPCFIT_NODE_DIR"/decoded-*/guard'
    folder = Path(shell(body, env=storing_everything()).stdout.strip())
    eventually(lambda: not folder.exists(), 30)
