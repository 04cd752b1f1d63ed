"""Tests and advice that several rules share. Each fix names everything that must change."""

import re

from hpcfit.check.bash.options import Option, Options
from hpcfit.check.bash.text import OWN_HOST
from hpcfit.check.sbatch.known_options import COSMETIC
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.trainings import TrainingCall
from hpcfit.core.divide import default_workers
from hpcfit.core.errors import InputError
from hpcfit.core.units import parse_time
from hpcfit.core.words import count

JOB_PORT = "$((20000 + SLURM_JOB_ID % 10000))"
SAME_CPUS = "--cpus-per-task=$SLURM_CPUS_PER_TASK"
# Task 0 need not run on the batch host, and which node it gets depends on the step's shape.
TASK_ZERO = "MASTER_ADDR=$(srun --output=0 hostname)"
LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
MANY_WORKERS = 8

_LOOPBACK = re.compile(r"localhost(\.localdomain)?|127(\.\d+){3}|0\.0\.0\.0|\[?::1\]?")


def is_harmless(option: Option, flaw: str) -> bool:
    """Return whether the job runs the same despite this flaw in the option's value."""
    if option.name in ("output", "error"):
        return flaw not in option.value.text.rpartition("/")[0] and "/" not in flaw
    return option.name in COSMETIC


def limit_seconds(options: Options, name: str = "time") -> int:
    """Return a time limit in seconds, or 0 if there is none or it is not known."""
    try:
        return parse_time(options.text(name) or "0")
    except InputError:
        return 0


def is_own_host(place: Option) -> bool:
    return place.value.text == OWN_HOST or bool(_LOOPBACK.fullmatch(place.value.text))


def srun_drops_cpus(script: Script) -> bool:
    """Return whether this Slurm release's srun may fail to inherit --cpus-per-task."""
    release = script.cluster.release
    return not release or (22, 5) <= release < (23, 11)


def more_cpus(script: Script, per_task: int) -> str:
    has_steps = any(call.context.step for call in script.programs)
    also = f", and give srun {SAME_CPUS}" if has_steps and srun_drops_cpus(script) else ""
    return f"ask for --cpus-per-task={per_task}{also}"


def srun_in_front(script: Script, *, once_per_node: bool = False) -> str:
    request = script.request
    if once_per_node and request.tasks_per_node != 1:
        cpus = f" --cpus-per-task={request.cpus}" if request.cpus else ""
        return f"srun --ntasks=$SLURM_NNODES --ntasks-per-node=1{cpus}"
    stated = (request.options.number("cpus-per-task") or 1) > 1
    return f"srun {SAME_CPUS}" if stated and srun_drops_cpus(script) else "srun"


def rendezvous_options(training: TrainingCall, nodes: int) -> str:
    """Return the options that a launcher needs to join `nodes` nodes.

    The options use the c10d backend, because it needs no node ranks.
    """
    launcher = training.launcher
    assert launcher
    has_address = launcher.address and not is_own_host(launcher.address)
    if has_address and not launcher.static and not launcher.standalone:
        flag = "--num_machines" if launcher.name == "accelerate" else "--nnodes"
        return "" if launcher.nodes in (nodes, None) else f"{flag}={nodes}"
    if launcher.name == "accelerate":
        address = f"--main_process_ip=$(hostname) --main_process_port={JOB_PORT}"
        return f"--num_machines={nodes} --rdzv_backend=c10d {address}"
    return f"--nnodes={nodes} --rdzv-backend=c10d --rdzv-endpoint=$(hostname):{JOB_PORT}"


def workers_of(training: TrainingCall) -> int:
    return (training.workers.value.number or 0) if training.workers else 0


def thread_limit(training: TrainingCall) -> Option | None:
    limits = filter(None, map(training.variable, LIMITS))
    return max(limits, key=lambda option: option.value.number or 0, default=None)


def is_uncapped(training: TrainingCall) -> bool:
    if training.call.env_open or any(limit in training.call.env for limit in LIMITS):
        return False
    # accelerate always sets OMP_NUM_THREADS, and torchrun sets it if it starts several processes.
    name = training.launcher.name if training.launcher else ""
    return not (name == "accelerate" or (name == "torchrun" and training.processes != 1))


def smaller_shares(training: TrainingCall, ranks: int) -> str:
    """Return advice on the workers and threads to use once `ranks` ranks share the same CPUs."""
    if not training.cpus:
        return ""
    each, limit, parts = max(1, training.cpus // ranks), thread_limit(training), []
    if workers_of(training) > each:
        parts.append(count(default_workers(each, gpu=True), "worker"))
    if limit and (limit.value.number or 0) > each:
        parts.append(f"{limit.name}={1 if workers_of(training) else each}")
    return f", with {' and '.join(parts)}" if parts else ""
