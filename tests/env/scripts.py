"""Hand-written scripts with the line in them, and what their trainings must have got."""

import json
import os
import shutil
import subprocess
import textwrap
from pathlib import Path

import numpy as np
from PIL import Image
from support import PROBE, hpcfit, write

CPUS = sorted(os.sched_getaffinity(0))
LINE = 'eval "$(hpcfit env --boost --data pictures)"'
TWO_HOSTS = ("--nodes=2", "--gpus-per-node=2", "--mem=20G")
MASTER = 'export MASTER_ADDR="$(hostname)" MASTER_PORT=$((20000 + SLURM_JOB_ID))'


def prepare():
    """The training and its data, in the working folder."""
    shutil.copy(Path(__file__).with_name("training.py"), ".")
    shutil.copy(PROBE, ".")
    os.makedirs("pictures")
    for index in range(24):
        pixels = np.random.default_rng(index).integers(0, 256, (300, 300, 3), np.uint8)
        Image.fromarray(pixels).save(f"pictures/{index}.png", compress_level=1)


def shell(body, program="bash", env=None, expect=0):
    done = subprocess.run(
        [program, write("script.sh", textwrap.dedent(body))],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=200,
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def sbatch(body, *directives, interpreter="/bin/bash"):
    header = "".join(f"#SBATCH {each}\n" for each in directives)
    write("job.sbatch", f"#!{interpreter}\n{header}{textwrap.dedent(body)}")
    return subprocess.check_output(["sbatch", "--parsable", "job.sbatch"], text=True).strip()


def log_of(job):
    return Path(f"slurm-{job}.out").read_text()


def finish(cluster, job, state="COMPLETED"):
    """Wait for the job's end, see that it has left nothing, and return its log."""
    assert cluster.wait(job, 280) == state, log_of(job)
    assert not left_by(cluster, job)
    return log_of(job)


def left_by(cluster, job):
    return [*cluster.glob(f"/dev/shm/hpcfit-*@{job}.*"), *Path().glob(f"scratch/hpcfit-*@{job}.*")]


def report(*arguments):
    return json.loads(hpcfit("report", "--json", *arguments).stdout)


def trained(label):
    records = (json.loads(path.read_text()) for path in Path("trained", label).iterdir())
    return sorted(records, key=lambda record: record["rank"])


def assert_fitted(label, hosts, each):
    """Every host had so many ranks, each with CPUs of its own, boost and the staged data."""
    records = trained(label)
    assert sorted(record["host"] for record in records) == sorted(hosts * each)
    for host in hosts:
        cpus = [cpu for record in records if record["host"] == host for cpu in record["cpus"]]
        assert len(cpus) == len(set(cpus)) > len(CPUS) / 2, (label, host)
    for record in records:
        assert record["hits"] > 0 and record["data"].startswith("/dev/shm/"), record
        assert record["threads"] <= len(record["cpus"]) >= record["workers"], record


def assert_reported(job, hosts, ranks):
    found = report(job)
    assert found["state"] == "COMPLETED" and found["step_verdict"] not in (None, "too-short"), found
    assert not {"monitor-missing", "damaged-records"} & {note["code"] for note in found["notes"]}
    names = [path.name.split(".") for path in Path(f"hpcfit-jobs/{job}/records").glob("*.json")]
    assert {name[0] for name in names} == {"node", *(f"rank-{rank}" for rank in range(ranks))}
    nodes = [json.loads(path.read_text()) for path in Path().glob(f"hpcfit-jobs/{job}/*/node.*")]
    assert sorted(node["host"] for node in nodes) == hosts
    # The monitors have found the training, in steps that are not their own.
    assert all(node["ended"] and node["process_bytes"] > 50 << 20 for node in nodes)
