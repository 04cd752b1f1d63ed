"""What the job asks of Slurm."""

from typing import NamedTuple

from hpcfit.core.units import MIB, exact_size, slurm_time
from hpcfit.model.job import Job
from hpcfit.model.launchers import Launcher
from hpcfit.model.node import Node
from hpcfit.model.plan import SlurmRequest
from hpcfit.solver.shape import Shape, gpus_to_request

Directives = dict[str, str | bool]


class Schedule(NamedTuple):
    time: int | None
    warning: int | None


def slurm_request(
    node: Node, job: Job, name: str, shape: Shape, launcher: Launcher, schedule: Schedule
) -> SlurmRequest:
    site = node.site
    is_array = shape.packing is not None and shape.nodes > 1
    tasks = shape.processes if launcher.task_per_rank else 1
    # Slurm counts hardware threads, unless it is told to use one of each core.
    cores = shape.cores_per_process if launcher.task_per_rank else shape.cores
    cpus = cores * (node.threads_per_core if site.smt else 1)
    gpus = _gpus(node, shape.gpus, one_node=is_array or shape.nodes == 1)
    directives = {
        "job-name": name,
        **{
            key: getattr(job, key) or getattr(site, key)
            for key in ("account", "partition", "qos", "constraint")
        },
        "time": None if schedule.time is None else slurm_time(schedule.time),
        "array": f"0-{shape.nodes - 1}" if is_array else None,
        "nodes": "1" if is_array else str(shape.nodes),
        "ntasks-per-node": str(tasks),
        "cpus-per-task": str(cpus),
        "threads-per-core": None if site.smt else "1",
        **gpus,
        **_memory(node, shape, cpus * tasks, asks_for_gpus=bool(gpus)),
        "exclusive": site.whole_nodes,
        "output": name.replace("%", "%%") + ("-%A_%a.out" if is_array else "-%j.out"),
        "open-mode": "append",
        "requeue": job.on_hang == "requeue" and not shape.packing,
        **_requeue(schedule.warning),
    }
    own = site.sbatch | job.sbatch
    if directives.get("gres") and own.get("gres"):
        own["gres"] = f"{directives['gres']},{own['gres']}"
    if job.after:
        conditions = (f"afterok:{':'.join(job.after)}", str(own.get("dependency") or ""))
        # Most sites would leave the job in the queue for ever once one of those has failed.
        own = (
            {"kill-on-invalid-dep": "yes"}
            | own
            | {"dependency": ",".join(filter(None, conditions))}
        )
    srun_options = (
        # In Slurm 22.05 and 23.02, srun does not inherit the job's --cpus-per-task.
        f"--cpus-per-task={cpus}",
        # Slurm's binding ignores where the GPUs are, so hpcfit's runtime divides the CPUs itself.
        "--cpu-bind=none",
        "--kill-on-bad-exit=1",
        "--export=ALL",
        *(
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in (site.srun | job.srun).items()
            if value
        ),
    )
    given = {key: value for key, value in (directives | own).items() if value}
    return SlurmRequest(given, srun_options, is_array)


def _gpus(node: Node, gpus: int, one_node: bool) -> Directives:
    site = node.site
    if not gpus or site.gpu_request == "none":
        return {}
    value = str(gpus_to_request(node, gpus))
    value = f"{site.gpu_type}:{value}" if site.gpu_type else value
    if site.gpu_request == "gres":
        return {"gres": f"gpu:{value}"}
    # --gpus is a total, which Slurm may spread unevenly over several nodes.
    return {site.gpu_request if one_node else "gpus-per-node": value}


def _memory(node: Node, shape: Shape, cpus: int, asks_for_gpus: bool) -> Directives:
    kind = node.site.memory_request
    if kind == "none":
        return {}
    if kind == "mem-per-gpu" and not asks_for_gpus:
        kind = "mem"
    if kind == "mem" and shape.whole_memory:
        return {"mem": "0"}
    kind = "mem" if kind == "mem-size" else kind
    parts = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus_to_request(node, shape.gpus)}[kind]
    if shape.memory < parts * MIB:  # Slurm counts in whole MiB.
        kind, parts = "mem", 1
    return {kind: exact_size(max(1, shape.memory // parts // MIB) * MIB)}


def _requeue(warning: int | None) -> Directives:
    if warning is None:
        return {}
    # USR1 would kill torchrun, so `B:` sends it only to the batch shell.
    return {"requeue": True, "signal": f"B:USR1@{warning}"}
