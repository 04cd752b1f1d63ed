"""Rules for launches that expect more resources than the job has."""

from hpcfit.check.bash.options import Option
from hpcfit.check.rules.advice import SAME_CPUS
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.request import Request, SrunStep, gpus_per_node
from hpcfit.check.sbatch.trainings import TrainingCall
from hpcfit.core.words import count


def _excess(step: SrunStep, request: Request) -> tuple[str, str] | None:
    options, job = step.options, request.options
    nodes = options.number("nodes")
    if nodes and job.number("nodes") and nodes > (request.nodes or nodes):
        message = f"{nodes} nodes, and the job has {request.nodes}"
        return message, f"ask for --nodes={nodes} in the job, or drop it from srun"
    gpus, has = gpus_per_node(options, step.nodes, step.tasks), request.stated_gpus
    if gpus and has and gpus > has:
        return f"{gpus} GPUs per node, and the job has {has}", "drop srun's option for GPUs"
    # A job without --cpus-per-task may get more than one CPU for each task.
    if not job.get("cpus-per-task") or options.get("overcommit") or job.get("overcommit"):
        return None
    each, cpus = options.number("cpus-per-task") or 1, request.usable_cpus
    tasks = step.tasks_per_node
    if tasks and cpus and not request.exclusive and tasks * each > cpus:
        message = f"{count(tasks, 'task')} × {count(each, 'CPU')} per node, and the job has {cpus}"
        fix = f"give srun --cpus-per-task={cpus // tasks}, or ask for more in the job"
        return (
            message,
            fix if cpus >= tasks else f"drop srun's number of tasks, and give {SAME_CPUS}",
        )
    return None


@rule("error")
def step_exceeds_job(script: Script) -> Faults:
    """srun asks for more nodes, GPUs or CPUs than the job has. Slurm does not start the step.

    Bad:
        #SBATCH --ntasks=1 --cpus-per-task=16
        srun --ntasks=4 --cpus-per-task=16 python train.py
    Good:
        #SBATCH --ntasks=1 --cpus-per-task=16
        srun --ntasks=4 --cpus-per-task=4 python train.py
    """
    for step in filter(None, (call.context.step for call in script.calls)):
        if not step.options.open and (excess := _excess(step, script.request)):
            yield Fault(step.line, f"srun asks for {excess[0]}", excess[1])


def lightning_setting(training: TrainingCall, name: str) -> Option | None:
    """Return a Lightning setting such as `--trainer.devices`, or None.

    The `trainer.` prefix is required, since a bare `--devices` means other things elsewhere.
    """
    stated = any(f"trainer.{name}" in word.text for word in training.call.words)
    return training.setting(name) if stated and not training.launcher else None


def _lightning(training: TrainingCall, step: SrunStep, request: Request) -> Faults:
    renamed = training.variable("SLURM_JOB_NAME")
    if renamed or request.options.text("job-name") in ("bash", "interactive"):
        return  # With such a job name, Lightning ignores Slurm.
    nodes, devices = (lightning_setting(training, name) for name in ("num_nodes", "devices"))
    if nodes and nodes.value.number not in (None, step.nodes):
        has = count(step.nodes or 0, "node")
        message = f"Lightning is told num_nodes={nodes.value.text}, and srun starts {has}"
        yield Fault(nodes.line, message, "write num_nodes=$SLURM_NNODES")
    tasks, wanted = step.tasks_per_node or 0, devices.value.number if devices else None
    if devices and wanted and wanted != tasks and request.options.get("ntasks-per-node", "ntasks"):
        message = (
            f"Lightning is told devices={wanted}, and srun starts {count(tasks, 'task')} per node"
        )
        instead = " in place of --ntasks" if request.options.get("ntasks") else ""
        more = f"ask for --ntasks-per-node={wanted}{instead}"
        yield Fault(devices.line, message, more if tasks < wanted else f"write devices={tasks}")


def _expectations(script: Script, training: TrainingCall) -> Faults:
    launcher, step, request = training.launcher, training.step, script.request
    nodes = request.options.number("nodes") and request.nodes
    if launcher:
        option = launcher.options.get("nnodes")
        # Each task may act as a separate node, and several tasks or steps may share a real node.
        copies = max(nodes or 0, (step.tasks or 10**9) if step else 0, training.copies)
        if (
            option
            and nodes
            and (launcher.nodes or 0) > copies
            and not training.call.context.repeated
        ):
            message = f"{launcher.name} waits for {launcher.nodes} nodes, and the job has {nodes}"
            yield Fault(option.line, message, "give it the job's number: $SLURM_NNODES")
        return
    if not step or not step.tasks or not step.nodes:
        return
    yield from _lightning(training, step, request)
    size = training.variable("WORLD_SIZE")
    most = max(step.tasks, step.nodes * (request.stated_gpus or 10**9))
    if size and (size.value.number or 0) > most:
        message = f"WORLD_SIZE is {size.value.text}, and srun starts {count(step.tasks, 'task')}"
        yield Fault(size.line, message, f"write WORLD_SIZE={step.tasks}")


@rule("error")
def world_size_mismatch(script: Script) -> Faults:
    """A launcher, Lightning or `WORLD_SIZE` counts on other nodes or ranks than srun starts. The
    training stops, or waits for ranks that never come.

    Bad:
        #SBATCH --nodes=1 --gpus-per-node=4 --cpus-per-task=32
        torchrun --nnodes=2 --nproc-per-node=4 train.py
    Good:
        #SBATCH --nodes=1 --gpus-per-node=4 --cpus-per-task=32
        torchrun --nnodes=$SLURM_NNODES --nproc-per-node=4 train.py
    """
    # In a job array, the missing nodes may belong to the array's other tasks.
    if not script.request.options.get("array"):
        for training in script.trainings:
            if not training.call.context.elsewhere:
                yield from _expectations(script, training)
