"""A real Slurm of the tests' own, on loopback. Its cores and GPUs are only declared."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from support import eventually

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun")
PLAIN = "Sockets=2 CoresPerSocket=24 ThreadsPerCore=1 RealMemory=500000"
SMT = "Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=64000"
NODES = {"gpu1": PLAIN, "gpu2": PLAIN, "smt1": SMT}


def why_unavailable():
    missing = [program for program in PROGRAMS if not shutil.which(program)]
    if missing:
        return f"Slurm is not installed ({', '.join(missing)} missing)"
    return None if os.geteuid() == 0 else "a private Slurm needs root"


def _free_ports(number):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(number)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class PrivateSlurm:
    """Partition `gpu` has two nodes of 48 cores and 4 GPUs; `smt` one of 16 cores, 32 threads."""

    def __init__(self):
        # Short, since it holds sockets; open, since some tests submit as another user.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.conf = self.folder / "slurm.conf"
        self.daemons = {}

    def __call__(self, *command, check=True):
        env = {"PATH": os.environ["PATH"], "SLURM_CONF": str(self.conf)}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr
        return done.stdout.strip()

    def state(self, job_id):
        return self("squeue", "-h", "-t", "all", "-j", str(job_id), "-o", "%T", check=False)

    def wait(self, job_id, timeout=200):
        """The state in which a job ends."""
        eventually(lambda: not self("squeue", "-h", "-j", str(job_id), check=False), timeout)
        return self.state(job_id)

    def release(self, job_id):
        """Start a requeued job now, not in two minutes."""
        eventually(lambda: self.state(job_id) == "PENDING")
        time.sleep(2)  # A node refuses a start in the second in which it ended the last one.
        self("scontrol", "update", f"job={job_id}", "StartTime=now")

    def _configure(self):
        here, host = self.folder, socket.gethostname().split(".")[0]
        controller, *ports = _free_ports(1 + len(NODES))
        for index in range(4):
            os.mknod(here / f"gpu{index}", 0o020600, os.makedev(240, index))
        (here / "gres.conf").write_text(f"Name=gpu Type=h100 File={here}/gpu[0-3]\n")
        (here / "key").write_bytes(os.urandom(128))
        (here / "key").chmod(0o600)
        settings = {
            "ClusterName": "tests",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": controller,
            "SlurmUser": "root",
            "AuthInfo": f"socket={here}/munge",
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "StateSaveLocation": here / "state",
            "SlurmdSpoolDir": here / "spool-%n",
            "SlurmctldPidFile": here / "slurmctld.pid",
            "SlurmdPidFile": here / "%n.pid",
            "SlurmdParameters": "config_overrides",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_Core_Memory",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
            "GresTypes": "gpu",
            "MpiDefault": "none",
            "ReturnToService": 2,
            "KillWait": 10,
            # Ports come from job ids, and parallel test processes each have a Slurm on this host.
            "FirstJobId": 1 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]),
        }
        lines = [f"{name}={value}" for name, value in settings.items()]
        for (name, shape), port in zip(NODES.items(), ports, strict=True):
            address = f"NodeHostname={host} NodeAddr=127.0.0.1 Port={port}"
            lines.append(f"NodeName={name} {address} {shape} Gres=gpu:h100:4 Features=avx512")
        lines.append("PartitionName=gpu Nodes=gpu1,gpu2 Default=YES MaxTime=1-00:00:00")
        lines.append("PartitionName=smt Nodes=smt1 MaxTime=02:00:00")
        self.conf.write_text("\n".join(lines) + "\n")

    def _spawn(self, name, *command):
        env = {"PATH": os.environ["PATH"], "SLURM_CONF": str(self.conf)}
        with open(self.folder / f"{name}.log", "a") as log:
            self.daemons[name] = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder
            )

    def start(self):
        self._configure()
        files = {"socket": "munge", "key-file": "key", "pid-file": "m.pid", "seed-file": "seed"}
        options = [f"--{option}={self.folder / name}" for option, name in files.items()]
        self._spawn("munged", "munged", "--foreground", "--force", *options)
        eventually((self.folder / "munge").exists)
        self.start_controller()
        for name in NODES:
            self._spawn(name, "slurmd", "-D", "-N", name)
        self._await_idle_nodes()

    def _await_idle_nodes(self):
        states = ("sinfo", "-h", "--Node", "-o", "%t")
        eventually(lambda: self(*states, check=False).split() == ["idle"] * len(NODES))

    def start_controller(self):
        self._spawn("slurmctld", "slurmctld", "-D")

    def stop_daemon(self, name):
        daemon = self.daemons.pop(name)
        daemon.terminate()
        try:
            daemon.wait(20)
        except subprocess.TimeoutExpired:
            daemon.kill()

    def cancel_all(self):
        if jobs := self("squeue", "-h", "-o", "%A").split():
            self("scancel", *jobs, check=False)
        self._await_idle_nodes()

    def stop(self):
        for name in reversed(list(self.daemons)):
            self.stop_daemon(name)
        shutil.rmtree(self.folder)
