"""The frameworks' own launchers, in hand-written scripts with `hpcfit env`, on two hosts."""

import os
import re
import shutil
import subprocess

import pytest
from env.scripts import (
    CPUS,
    LINE,
    MASTER,
    TWO_HOSTS,
    assert_fitted,
    assert_reported,
    finish,
    prepare,
    sbatch,
)
from support import ROOT, write

HOSTS = ["gpu1", "gpu2"]
LAUNCHES = {
    "accelerate": "accelerate launch --multi_gpu --num_machines 2 --num_processes 4 "
    "--machine_rank $SLURM_NODEID --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT",
    "deepspeed": "deepspeed --hostfile hosts --no_ssh --no_local_rank --node_rank $SLURM_NODEID "
    "--master_addr $MASTER_ADDR --master_port $MASTER_PORT",
}


@pytest.mark.parametrize("launcher", LAUNCHES)
def test_a_launcher_on_each_node(launcher, current_slurm, monkeypatch):
    prepare()
    write("hosts", "".join(f"{host} slots=2\n" for host in HOSTS))
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    monkeypatch.setenv("TRITON_CACHE_DIR", os.getcwd())
    # On CPUs, DeepSpeed's own way to join a group first compiles an extension.
    how = "group" if launcher == "deepspeed" else launcher
    script = f"""
        set -euo pipefail
        {MASTER}
        {LINE}
        srun bash -c '{LAUNCHES[launcher]} training.py {launcher} {how}'
    """
    job = sbatch(script, *TWO_HOSTS, "--ntasks-per-node=1", f"--cpus-per-task={len(CPUS)}")
    assert finish(current_slurm, job).count("hpcfit: rank ") == 4
    assert_fitted(launcher, HOSTS, 2)
    assert_reported(job, HOSTS, 4)


def test_hydras_submitit_launcher(current_slurm):
    prepare()
    [config] = re.findall(
        r"```text\n(.*?)```", (ROOT / "docs/reference/own-script.md").read_text(), re.DOTALL
    )
    config = config.replace("--boost", "--boost --data pictures")
    write("config.yaml", config.replace("setup: [", f"setup: ['{MASTER}', ") + "label: none\n")
    shutil.copy("train_hydra_launched.py", "app.py")
    shape = {"nodes": 2, "tasks_per_node": 2, "gpus_per_node": 2, "cpus_per_task": len(CPUS)}
    options = [f"hydra.launcher.{name}={value}" for name, value in (shape | {"mem_gb": 20}).items()]
    subprocess.run(["python", "app.py", "--multirun", "label=a,b", *options], check=True)
    jobs = sorted(name for name in os.listdir("hpcfit-jobs") if name[0].isdecimal())
    for job, label in zip(jobs, "ab", strict=True):
        assert current_slurm.wait(job) == "COMPLETED"
        assert_fitted(label, HOSTS, 2)
        assert_reported(job, HOSTS, 4)
    assert not current_slurm.glob("/dev/shm/hpcfit-*@env@*")
