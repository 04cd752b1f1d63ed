"""Rules for loader workers, and for the CPUs that a job asks for and its steps get."""

from hpcfit.check.bash.text import UNKNOWN
from hpcfit.check.edits import relying_on, substitute
from hpcfit.check.rules.advice import (
    MANY_WORKERS,
    SAME_CPUS,
    is_uncapped,
    more_cpus,
    srun_drops_cpus,
    workers_of,
)
from hpcfit.check.rules.rule import Fault, Faults, Level, rule
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.request import GPU_OPTIONS, MEMORY_OPTIONS, USUAL_GPUS, slurm_size
from hpcfit.check.sbatch.trainings import TrainingCall
from hpcfit.core.divide import default_workers
from hpcfit.core.words import count

_CPUS_PER_GPU = 8  # The advice uses this number if the node is not described.


def cpus_in_words(script: Script, cpus: int) -> str:
    stated = cpus > 1 or script.request.options.get("cpus-per-task")
    return count(cpus, "CPU") + ("" if stated else ", the default without --cpus-per-task")


def has_too_many_workers(training: TrainingCall) -> bool:
    return bool(training.cpus and training.ranks * workers_of(training) > training.cpus)


def _has_one_cpu_per_gpu(script: Script) -> bool:
    cpus, gpus = script.request.usable_cpus, script.request.most_gpus
    return bool(cpus and gpus and cpus <= gpus and script.programs)


@rule("warning")
def gpu_with_one_cpu(script: Script) -> Faults:
    """A GPU job has at most one CPU for each GPU, which is Slurm's default. The training and all
    its loader workers share it, and the GPUs wait. Only information if the script states that
    number, or asks for 4 or more GPUs and no memory, as at sites that give whole nodes.

    Bad:
        #SBATCH --gpus-per-node=1 --mem=32G
        python train.py
    Good:
        #SBATCH --gpus-per-node=1 --mem=32G --cpus-per-task=8
        python train.py
    """
    request, options, node = script.request, script.request.options, script.node
    cpus, gpus = request.usable_cpus or 0, request.most_gpus or 0
    if not _has_one_cpu_per_gpu(script) or any(map(has_too_many_workers, script.trainings)):
        return
    stated = options.get("cpus-per-task", "cpus-per-gpu")
    shares_node = node or gpus < USUAL_GPUS or slurm_size(options.text(*MEMORY_OPTIONS))
    option = stated or options.get(*GPU_OPTIONS)
    message = f"the job has {count(gpus, 'GPU')} and {cpus_in_words(script, cpus)}"
    each = node.cores * node.threads_per_core // node.gpus if node and node.gpus else _CPUS_PER_GPU
    fix = more_cpus(script, max(2, each * gpus // (request.tasks_per_node or request.tasks or 1)))
    if stated and stated.name == "cpus-per-gpu":
        fix = f"ask for --cpus-per-gpu={each}"
    level: Level | None = None if shares_node and not stated else "info"
    yield Fault(
        option.line if option else 1, f"{message}: loading data will hold it back", fix, level
    )


@rule("warning")
def srun_cpus_not_forwarded(script: Script) -> Faults:
    """The job has `--cpus-per-task`, and srun gets neither that option nor `SRUN_CPUS_PER_TASK`.
    In Slurm 22.05 and 23.02 srun does not inherit it, so a task may be bound to one core. Only
    information while the release is not known. The examples are for `--slurm-version 22.05`.

    Bad:
        #SBATCH --cpus-per-task=12
        srun python train.py
    Good:
        #SBATCH --cpus-per-task=12
        srun --cpus-per-task=$SLURM_CPUS_PER_TASK python train.py
    """
    request, release = script.request, script.cluster.release
    option = request.options.get("cpus-per-task")
    cpus = request.options.number("cpus-per-task") or 1
    if not option or cpus == 1 or not srun_drops_cpus(script):
        return
    # The fix uses $SLURM_CPUS_PER_TASK, which is set only if sbatch really reads this directive.
    is_read = option.line < script.directives.first_command
    for call in script.programs:
        step = call.context.step
        if not step or step.env_open or "SRUN_CPUS_PER_TASK" in step.env:
            continue
        if step.options.open or step.options.get("cpus-per-task", "cpus-per-gpu", "tres-per-task"):
            continue
        # Tasks that are unbound or bound by hand get the job's CPUs, whatever srun's count is.
        variable = step.env.get("SLURM_CPU_BIND")
        binding = step.options.text("cpu-bind") or (variable.text if variable else "")
        unbound = any(sign in binding for sign in ("no", "mask", "map", UNKNOWN))
        if not unbound or step.options.get("exact", "exclusive"):
            which = f"{release[0]}.{release[1]:02}" if release else "22.05 and 23.02"
            message = f"in Slurm {which}, srun does not inherit --cpus-per-task={cpus}"
            flag, tasks = SAME_CPUS, step.tasks_per_node
            if tasks and request.cpus and tasks * cpus > request.cpus:
                flag = f"--cpus-per-task={max(1, request.cpus // tasks)}"
            edits = substitute(script, step.line, r"(?<![\w./-])srun(?=\s)", f"srun {flag}")
            yield Fault(
                step.line,
                f"{message}: a task may get 1 CPU",
                f"add {flag} to srun",
                None if release else "info",
                edits and edits + relying_on(script, option.line),
                # A step with a different number of tasks may be meant to get different CPUs.
                safe=is_read and step.tasks == request.tasks,
            )


@rule("warning")
def workers_exceed_cpus(script: Script) -> Faults:
    """Ranks × loader workers is more than the CPUs. The count is for each rank, not for the node;
    the extra workers contend and take memory.

    Bad:
        #SBATCH --cpus-per-task=48 --gpus-per-node=4
        torchrun --nproc-per-node=4 train.py --num-workers $SLURM_CPUS_PER_TASK
    Good:
        #SBATCH --cpus-per-task=48 --gpus-per-node=4
        torchrun --nproc-per-node=4 train.py --num-workers 11
    """
    for training in filter(has_too_many_workers, script.trainings):
        ranks, workers, cpus = training.ranks, workers_of(training), training.cpus or 1
        total = count(ranks * workers, "worker")
        message = f"{count(ranks, 'rank')} × {count(workers, 'worker')} = {total}"
        if _has_one_cpu_per_gpu(script):  # Fewer workers would leave the GPUs waiting.
            fix = more_cpus(
                script, -(-ranks * (workers + 1) // (script.request.tasks_per_node or 1))
            )
        else:
            workers = default_workers(max(1, cpus // ranks), gpu=True)
            fix = f"use {count(workers, 'worker')}, or ask for more CPUs"
        if workers >= MANY_WORKERS and is_uncapped(training):
            fix += "; and export OMP_NUM_THREADS=1"
        line = (training.workers or training.call).line
        yield Fault(line, f"{message} on {cpus_in_words(script, cpus)}", fix)


@rule("warning")
def ranks_exceed_cpus(script: Script) -> Faults:
    """A launcher starts more ranks than it has CPUs. To Slurm, the launcher and all its ranks are
    one task, so they share what `--cpus-per-task` gives that task. Only information for a job
    that asks for no CPUs, GPUs or memory, as at sites that give whole nodes.

    Bad:
        #SBATCH --gpus-per-node=4 --cpus-per-task=32
        srun --cpus-per-task=1 torchrun --standalone --nproc-per-node=4 train.py
    Good:
        #SBATCH --gpus-per-node=4 --cpus-per-task=32
        srun --cpus-per-task=32 torchrun --standalone --nproc-per-node=4 train.py
    """
    if _has_one_cpu_per_gpu(script):  # The rule gpu-with-one-cpu reports this case.
        return
    for training in script.trainings:
        ranks, cpus, has = training.processes or 0, training.cpus, script.request.usable_cpus
        if training.launcher and cpus and ranks > cpus and not has_too_many_workers(training):
            enough = ranks * (_CPUS_PER_GPU if script.request.has_gpus else 1)
            fix = more_cpus(script, enough)
            if training.step and (not has or has >= ranks):
                fix = f"give srun --cpus-per-task={has or enough}"
            message = f"{training.launcher.name}'s {ranks} ranks share {count(cpus, 'CPU')}"
            sure = script.request.options.get("cpus-per-task", *GPU_OPTIONS, *MEMORY_OPTIONS)
            line = (training.step or training.call).line
            yield Fault(line, message, fix, None if sure or script.node else "info")
