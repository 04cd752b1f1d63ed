"""The job's share of a node, and its processes."""

from typing import NamedTuple

from hpcfit.core.errors import InputError
from hpcfit.core.units import format_size
from hpcfit.core.words import count
from hpcfit.model.job import Job
from hpcfit.model.node import Node
from hpcfit.model.plan import Packing
from hpcfit.solver.memory import available_memory
from hpcfit.solver.packing import pack


class Shape(NamedTuple):
    nodes: int
    gpus: int
    cores: int
    memory: int
    whole_memory: bool
    processes_per_gpu: int
    processes: int
    cores_per_process: int
    packing: Packing | None
    reasons: dict[str, str]


def find_shape(node: Node, job: Job, runs: int) -> Shape:
    nodes = min(job.nodes, runs) if runs else job.nodes
    runs_per_node = -(-runs // nodes)
    gpus = _gpus(node, job, runs_per_node)
    whole = node.site.whole_nodes or gpus == node.gpus
    if gpus or whole:
        share = 1 if whole else gpus / node.gpus
        cores = node.cores if whole else max(node.cores * gpus // node.gpus, min(gpus, node.cores))
    else:
        # A job without GPUs takes one GPU's share, and at most half, so that they stay usable.
        wanted = (job.processes_per_node or 1) * (job.cores_per_process or 1)
        cores = min(node.cores, max(wanted, node.cores // max(2, node.gpus)))
        share = cores / node.cores
    memory = available_memory(node, job, share)

    packing = None
    if runs:
        packing = pack(node, job, runs, runs_per_node, gpus, cores, memory)
        processes = packing.limits[packing.binding_limit]
        per_gpu = job.processes_per_gpu or -(-processes // (gpus or processes))
        reasons = _packing_reasons(job, packing, gpus, cores, memory)
    else:
        processes, per_gpu = _ranks(job, gpus), 1
        reasons = _rank_reasons(job, gpus)

    each = job.cores_per_process or cores // processes
    if each < 1 or each * processes > node.cores:
        raise _too_few_cores(node, job, processes, cores)
    if job.cores_per_process:
        reasons["cores_per_process"] = "set by the job"
        if not node.site.whole_nodes:
            cores = each * processes
            if not gpus and cores < node.cores:
                whole, memory = False, available_memory(node, job, cores / node.cores)
    else:
        reason = f"{count(cores, 'core')} / {count(processes, 'process')}"
        reason += f", {cores % processes} left over" if cores % processes else ""
        if not whole:
            share_of = f"the share of {gpus} of {node.gpus} GPUs"
            reason += f" ({share_of if gpus else 'the other cores are left for the GPUs'})"
        reasons["cores_per_process"] = reason
    whole_memory = whole and job.memory is None
    return Shape(
        nodes, gpus, cores, memory, whole_memory, per_gpu, processes, each, packing, reasons
    )


def _gpus(node: Node, job: Job, runs_per_node: int) -> int:
    allowed = sorted(node.site.gpu_counts)
    if job.gpus_per_node is None:
        return min(node.gpus, runs_per_node or node.gpus, job.processes_per_node or node.gpus)
    if job.gpus_per_node > node.gpus:
        cause = f"the job asks for {count(job.gpus_per_node, 'GPU')} per node; it has {node.gpus}"
        fix = f"ask for at most {node.gpus}" + (", on more `nodes`" if node.gpus else "")
        raise InputError(cause, fix, key="gpus_per_node")
    if allowed and job.gpus_per_node not in allowed:
        fix = f"ask for {' or '.join(map(str, allowed))}"
        cause = f"the site does not give out {count(job.gpus_per_node, 'GPU')} of a node"
        raise InputError(cause, fix, key="gpus_per_node")
    return job.gpus_per_node


def gpus_to_request(node: Node, gpus: int) -> int:
    """Return how many GPUs to ask Slurm for, rounded up to a number that the site gives out."""
    if node.site.whole_nodes and gpus:
        return node.gpus
    return min((allowed for allowed in node.site.gpu_counts if allowed >= gpus), default=gpus)


def _ranks(job: Job, gpus: int) -> int:
    processes = job.processes_per_node or gpus or 1
    fix = "use one process per GPU, or `runs: N` for independent trainings"
    if (job.processes_per_gpu or 1) > 1:
        cause = "NCCL refuses two ranks of one training on one GPU"
        raise InputError(cause, fix, key="processes_per_gpu")
    if processes > gpus > 0:
        cause = f"{processes} ranks on {count(gpus, 'GPU')}: NCCL refuses two ranks on one GPU"
        raise InputError(cause, fix, key="processes_per_node")
    return processes


def _too_few_cores(node: Node, job: Job, processes: int, cores: int) -> InputError:
    each = job.cores_per_process or 1
    need = f"{count(processes, 'process')} × {count(each, 'core')} = {processes * each}"
    if job.cores_per_process and processes <= node.cores:
        fix = f"give each at most {node.cores // processes}"
        return InputError(f"{need}; the node has {node.cores}", fix, key="cores_per_process")
    key = next(
        (key for key in ("processes_per_node", "processes_per_gpu") if getattr(job, key)),
        "gpus_per_node",
    )
    return InputError(f"{need}; the job has {cores}", f"start at most {cores} processes", key=key)


def _rank_reasons(job: Job, gpus: int) -> dict[str, str]:
    default = "one for each GPU" if gpus else "without GPUs, one process uses all the cores"
    return {
        "processes_per_gpu": "one training: NCCL takes one rank per GPU" if gpus else "no GPUs",
        "processes_per_node": "set by the job" if job.processes_per_node else default,
    }


def _packing_reasons(
    job: Job, packing: Packing, gpus: int, cores: int, memory: int
) -> dict[str, str]:
    at_once = packing.limits[packing.binding_limit]
    limit = {
        "runs": "nothing holds a run back",
        "processes_per_node": "set by the job",
        "processes_per_gpu": f"{count(gpus, 'GPU')} × {job.processes_per_gpu}",
        "gpu_memory": "limited by GPU memory",
        "gpu_memory_unknown": "limited to 2 per GPU while their GPU memory is unknown",
        "cores": f"limited by the {count(cores, 'core')}",
        "memory": f"limited by the {format_size(memory)} of RAM",
    }[packing.binding_limit]
    spread = f"{count(at_once, 'run')} over {count(gpus, 'GPU')}" if gpus else "no GPUs"
    return {
        "processes_per_gpu": "set by the job" if job.processes_per_gpu else spread,
        "processes_per_node": f"runs at once, of {packing.limits['runs']:,}: {limit}",
    }
