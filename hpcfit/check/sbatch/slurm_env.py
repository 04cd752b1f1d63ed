"""The variables that Slurm sets in the batch shell and in a task."""

from hpcfit.check.bash.text import (
    BATCH_RANK,
    FIRST_UNSET,
    OWN_HOST,
    SOMETHING,
    TASK_RANK,
    UNKNOWN,
    Text,
    at,
)
from hpcfit.check.sbatch.known_options import Release
from hpcfit.check.sbatch.request import GPU_OPTIONS, Request, SrunStep

_TASK_OPTIONS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu", "gpus-per-task")
_ECHOED = (
    "cpus-per-task", "cpus-per-gpu", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket",
    "ntasks-per-node", "ntasks-per-gpu", "ntasks-per-socket", "mem-per-gpu",
)  # fmt: skip
# Slurm sets each of these variables only if the job has one of its options. Array variables are
# left out, because --array is just as often given on the command line.
SET_BY = {
    **{"SLURM_" + name.upper().replace("-", "_"): (name,) for name in _ECHOED},
    "SLURM_NTASKS": _TASK_OPTIONS,
    "SLURM_NPROCS": _TASK_OPTIONS,
    "SLURM_GPUS_ON_NODE": (*GPU_OPTIONS, "exclusive", "partition", "constraint"),
}
# Maps a variable to the first release that is known not to set it in the batch shell.
DROPPED_IN = {"SLURM_GPUS_PER_TASK": (26, 5)}
STEP_ONLY = (
    "SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST", "SLURM_STEP_GPUS", "SLURM_STEP_NODELIST",
    "SLURM_STEP_NUM_NODES", "SLURM_STEP_NUM_TASKS",
)  # fmt: skip
MISSPELT = {
    "SLURM_NUM_NODES": "SLURM_JOB_NUM_NODES",
    "SLURM_NODES": "SLURM_JOB_NUM_NODES",
    "SLURM_JOB_NNODES": "SLURM_JOB_NUM_NODES",
    "SLURM_NODE_ID": "SLURM_NODEID",
    "SLURM_NODE_RANK": "SLURM_NODEID",
    "SLURM_PROC_ID": "SLURM_PROCID",
    "SLURM_LOCAL_ID": "SLURM_LOCALID",
    "SLURM_NUM_GPUS": "SLURM_GPUS_ON_NODE",
    "SLURM_NGPUS": "SLURM_GPUS_ON_NODE",
    "SLURM_CPU_PER_TASK": "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_PER_NODE": "SLURM_CPUS_ON_NODE",
}
_MAY_BE_UNSET = (*SET_BY, *STEP_ONLY, *MISSPELT)
_RANKS = ("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID")
_HOSTS = ("SLURMD_NODENAME", "HOSTNAME")


def unset_name(marker: str) -> str:
    return _MAY_BE_UNSET[ord(marker) - FIRST_UNSET]


def is_dropped(name: str, release: Release | None) -> bool:
    return bool(release and name in DROPPED_IN and release >= DROPPED_IN[name])


def _texts(values: dict[str, object]) -> dict[str, Text]:
    return {name: at(0, SOMETHING if value is None else value) for name, value in values.items()}


def batch_variables(request: Request, release: Release | None) -> dict[str, Text]:
    options = request.options
    values: dict[str, object] = {
        name: chr(FIRST_UNSET + index) for index, name in enumerate(_MAY_BE_UNSET)
    }
    # A script without directives may run as a task, where these variables can be set.
    if not options.given:
        values = dict.fromkeys(values, UNKNOWN)
    for name, needs in SET_BY.items():
        if (options.open or options.get(*needs)) and not is_dropped(name, release):
            text = options.text(needs[0]) or ""
            values[name] = text if text.replace(":", "").isalnum() else UNKNOWN
    if options.get("ntasks", "ntasks-per-node"):
        values["SLURM_NTASKS"] = values["SLURM_NPROCS"] = request.tasks
    if request.has_gpus:
        values["SLURM_GPUS_ON_NODE"] = request.gpus
    nodes = None if "-" in (options.text("nodes") or "") else request.nodes
    cpus = request.usable_cpus if nodes else None
    values |= {"SLURM_NNODES": nodes, "SLURM_JOB_NUM_NODES": nodes, "SLURM_CPUS_ON_NODE": cpus}
    values["SLURM_JOB_CPUS_PER_NODE"] = cpus if nodes == 1 else None
    values |= dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NODELIST", *_HOSTS))
    values |= dict.fromkeys(("SLURM_ARRAY_TASK_ID", "SLURM_RESTART_COUNT"), UNKNOWN)
    return _texts(values | dict.fromkeys(_RANKS, BATCH_RANK))


def task_variables(step: SrunStep) -> dict[str, Text]:
    values: dict[str, object] = dict.fromkeys(STEP_ONLY)
    values |= dict.fromkeys(_RANKS, TASK_RANK) | dict.fromkeys(_HOSTS, OWN_HOST)
    values |= {"SLURM_NTASKS": step.tasks, "SLURM_NPROCS": step.tasks, "SLURM_NNODES": step.nodes}
    for name, needs in SET_BY.items():
        if name not in values and (step.options.open or step.options.get(*needs)):
            values[name] = step.options.number(needs[0])
    if step.options.open or step.options.get("cpus-per-task"):
        values["SLURM_CPUS_ON_NODE"] = None
    return _texts(values)
