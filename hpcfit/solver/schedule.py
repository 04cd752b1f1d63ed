"""The time limit, the warning before it, and the launcher."""

from hpcfit.core.errors import InputError
from hpcfit.core.units import slurm_time
from hpcfit.model.job import Job
from hpcfit.model.launchers import LAUNCHERS, NONE, SRUN, TORCHRUN, Launcher
from hpcfit.model.node import Node
from hpcfit.records.plan import REQUEUE_TRAITS, RequeueMode
from hpcfit.records.variables import OF_A_RANK

WARNING_SECONDS = 300
MAX_WARNING_SECONDS = 65535  # Slurm stores the warning time in 16 bits.


def time_limit(node: Node, job: Job) -> int | None:
    # The site's `max_time` applies only to the site's own partition and QOS.
    moved = job.partition not in (None, node.site.partition) and node.site.partition
    most = None if moved or job.qos not in (None, node.site.qos) else node.site.max_time or None
    if job.time is None:
        return most
    if most and not 0 < job.time <= most:
        asked = slurm_time(job.time) if job.time else "no limit"
        fix = f"ask for at most {slurm_time(most)}, and add `requeue: true` to go on past it"
        raise InputError(f"{asked} is above the site's {slurm_time(most)}", fix, key="time")
    return int(job.time)


def requeue_warning(node: Node, job: Job, limit: int | None) -> int | None:
    if not job.requeue:
        return None
    directives = {**node.site.sbatch, **job.sbatch}
    for name in ("signal", "no-requeue"):
        if directives.get(name):
            fix = "remove it; `requeue_warning` says when the job is warned"
            raise InputError(f"`sbatch: {name}` contradicts it", fix, key="requeue")
    if job.requeue_warning is None:
        return min(WARNING_SECONDS, max(1, limit // 4)) if limit else WARNING_SECONDS
    most = min(limit - 1 if limit else MAX_WARNING_SECONDS, MAX_WARNING_SECONDS)
    if not 0 < job.requeue_warning <= most:
        cause = f"the warning must come 1 s to {slurm_time(most)} before the limit"
        raise InputError(cause, "give the time that a checkpoint takes", key="requeue_warning")
    return int(job.requeue_warning)


def requeue_mode(job: Job) -> RequeueMode:
    if isinstance(job.requeue, str):
        return job.requeue
    if not job.requeue:
        return "off"
    return "restart" if job.resume_args else "should_stop"


def launcher(node: Node, job: Job, ranks: int, has_gpus: bool) -> Launcher:
    own = LAUNCHERS[job.launcher] if job.launcher else None
    if job.runs:  # A packed run is one process, which the slot runner starts.
        return NONE
    if REQUEUE_TRAITS[requeue_mode(job)].saves_trainer:
        if own and not own.task_per_rank:
            cause = "Lightning requeues only under the srun launcher"
            raise InputError(cause, "set `launcher: srun`, or leave it out", key="launcher")
        return own or SRUN
    # torchrun would overwrite the rank variables that the job sets in `env`, and a CPU job's
    # environment need not have torch.
    if not own and ranks == 1 and (job.env.keys() & set(OF_A_RANK) or not has_gpus):
        return SRUN
    return own or LAUNCHERS[node.site.launcher or TORCHRUN.name]
