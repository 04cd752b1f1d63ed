"""How many independent runs a node takes at once."""

from hpcfit.core.errors import InputError
from hpcfit.core.units import format_size
from hpcfit.core.words import count
from hpcfit.model.job import Job
from hpcfit.model.node import Node
from hpcfit.model.plan import Packing
from hpcfit.solver.memory import process_memory, set_aside, worker_memory


def pack(
    node: Node, job: Job, runs: int, per_node: int, gpus: int, cores: int, memory: int
) -> Packing:
    limits = {"runs": per_node}
    if job.processes_per_node:
        limits["processes_per_node"] = job.processes_per_node
    if job.processes_per_gpu and gpus:
        limits["processes_per_gpu"] = job.processes_per_gpu * gpus
        if (job.processes_per_node or 0) > limits["processes_per_gpu"]:
            cause = (
                f"{count(gpus, 'GPU')} × {job.processes_per_gpu} = "
                f"{limits['processes_per_gpu']}, fewer than {job.processes_per_node} processes"
            )
            raise InputError(cause, "set only one of the two", key="processes_per_gpu")
    fitting = runs_a_gpu_holds(node, job)
    if len(limits) == 1:
        if gpus:
            limits["gpu_memory" if fitting else "gpu_memory_unknown"] = gpus * (fitting or 2)
        limits["cores"] = _core_limit(node, job, gpus, cores)
        limits["memory"] = _memory_limit(job, gpus, memory)
    return Packing(runs=runs, limits=limits, binding_limit=min(limits, key=limits.__getitem__))


def runs_a_gpu_holds(node: Node, job: Job) -> int | None:
    if not (node.gpu_memory and job.gpu_memory_per_run):
        return None
    if job.gpu_memory_per_run > node.gpu_memory:
        need, room = format_size(job.gpu_memory_per_run), format_size(node.gpu_memory)
        fix = "use a smaller batch, or a node with larger GPUs"
        raise InputError(f"a run needs {need}; a GPU has {room}", fix, key="gpu_memory_per_run")
    return node.gpu_memory // job.gpu_memory_per_run


def _core_limit(node: Node, job: Job, gpus: int, cores: int) -> int:
    if job.cores_per_process:
        one_a_gpu = min(gpus, node.cores // job.cores_per_process)
        return max(1, one_a_gpu, cores // job.cores_per_process)
    # A GPU run should have two cores, for training and loading, unless that leaves a GPU idle.
    wanted = max(2 if gpus else 1, (job.workers or 1) * (job.threads_per_worker or 1))
    return max(1, min(gpus, cores), cores // wanted)


def _memory_limit(job: Job, gpus: int, memory: int) -> int:
    each = process_memory(job, memory, 1) + (job.workers or 0) * worker_memory(job)
    # If a run's memory is only a guess, still allow at least one run per GPU.
    least = 1 if job.memory_per_process else max(1, gpus)
    return max(least, (memory - set_aside(job)) // each)
