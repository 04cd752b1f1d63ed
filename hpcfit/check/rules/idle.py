"""Rules for GPUs, CPUs and nodes that the job asks for and its launches leave out."""

import re

from hpcfit.check.bash.text import join
from hpcfit.check.rules.advice import srun_in_front
from hpcfit.check.rules.cpus import has_too_many_workers
from hpcfit.check.rules.gpus import visible_devices
from hpcfit.check.rules.launch import needs_srun, reaches_other_nodes
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.rules.steps import lightning_setting
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.request import gpus_per_node
from hpcfit.check.sbatch.trainings import TrainingCall
from hpcfit.core.words import count


def _whole_work(script: Script) -> list[TrainingCall]:
    """Return the main trainings, or none if a program that is not understood may use the rest."""
    unseen = any(
        call.is_script or call.context.elsewhere or call.context.background
        for call in script.others
        if call.name != "tensorboard"
    )
    trainings = script.main_trainings
    return [] if unseen or any(t.call.context.elsewhere for t in trainings) else trainings


def _in_turn(trainings: list[TrainingCall]) -> bool:
    """Return whether the trainings run one after another, so that each could have the whole job."""
    jobs = {training.call.context.background for training in trainings}
    repeated = any(training.call.context.repeated for training in trainings)
    return jobs == {0} or (len(jobs) == 1 and not repeated)


def _masked(trainings: list[TrainingCall], gpus: int) -> Fault | None:
    masks = list(filter(None, map(visible_devices, trainings)))
    # The indices count from a step's or a task's own GPUs, so equal ones may mean different GPUs.
    steps = [training.step for training in trainings if training.step]
    if steps and (not _in_turn(trainings) or any(step.tasks_per_node != 1 for step in steps)):
        return None
    used = {index for _, indices in masks for index in indices}
    if len(masks) < len(trainings) or not used < set(range(gpus)):
        return None
    if any((training.processes or 1) > len(used) for training in trainings):
        return None  # The rule ranks-exceed-gpus reports this case.
    message = f"CUDA_VISIBLE_DEVICES leaves the training {len(used)} of the job's {gpus} GPUs"
    fix = f"ask for {count(len(used), 'GPU')}, or use them all; and leave the variable to Slurm"
    return Fault(masks[0][0].line, message, fix)


def _too_few_gpus(script: Script, training: TrainingCall, gpus: int) -> Fault | None:
    step, options = training.step, script.request.options
    tasks = step.tasks_per_node if step else 1
    if step and step.options.open:
        return None
    if step and 0 < (taken := gpus_per_node(step.options, step.nodes, step.tasks) or 0) < gpus:
        message = f"srun takes {taken} of the job's {gpus} GPUs per node"
        return Fault(step.line, message, f"drop srun's option for GPUs, or ask for only {taken}")
    if (option := training.nnunet_gpus) and tasks == 1 and 0 < (option.value.number or 0) < gpus:
        message = f"nnU-Net trains on {option.value.text} of the job's {gpus} GPUs"
        return Fault(option.line, message, f"give -num_gpus {gpus}, or ask for fewer GPUs")
    if training.launcher and (option := training.launcher.options.get("gpu-ids", "include")):
        listed = re.fullmatch(r"(?:localhost:)?([0-9]+(?:,[0-9]+)*)", option.value.text)
        if listed and (used := len(listed[1].split(","))) < gpus:
            message = f"{training.launcher.name} is given {used} of the job's {gpus} GPUs"
            return Fault(option.line, message, "drop that list, or ask for fewer GPUs")
    devices = lightning_setting(training, "devices")
    if devices and (used := devices.value.number or 0) and used < gpus and tasks in (1, used):
        message = f"Lightning is told devices={used}, and the job has {gpus} GPUs per node"
        also = f" and ask for --ntasks-per-node={gpus}" if step else ""
        return Fault(devices.line, message, f"write devices={gpus}{also}, or ask for fewer GPUs")
    # A single task may start its own ranks, and a task that is given several GPUs may use them.
    if not step or not tasks or not 1 < tasks < gpus or training.launcher or devices:
        return None
    if training.distributed and not any(o.get("gpus-per-task") for o in (options, step.options)):
        message = f"srun starts {tasks} ranks on a node with {gpus} GPUs, and most ranks use one"
        return Fault(
            step.line, message, f"start {gpus} tasks per node, or ask for fewer GPUs", "info"
        )
    return None


def _may_choose_a_gpu(training: TrainingCall) -> bool:
    call = training.call
    names = " ".join(name for name, value in call.env.items() if value.line)
    said = re.search(r"gpu|device|cuda|rank", f"{names} {join(call.words).text}", re.IGNORECASE)
    unknown = call.env_open or any(word.anything for word in call.words)
    return bool(said or unknown or training.step or training.distributed)


@rule("warning")
def gpus_left_idle(script: Script) -> Faults:
    """`CUDA_VISIBLE_DEVICES`, srun's options, a launcher's list of GPUs, Lightning's `devices` or
    nnU-Net's `-num_gpus` keep every training from some of the job's GPUs. Only information if srun
    merely starts fewer ranks than there are GPUs, or if runs side by side are each given no GPU of
    their own.

    Bad:
        #SBATCH --gpus-per-node=4 --cpus-per-task=16
        CUDA_VISIBLE_DEVICES=0 python train.py
    Good:
        #SBATCH --gpus-per-node=1 --cpus-per-task=16
        python train.py
    """
    trainings, gpus = _whole_work(script), script.request.gpus
    if not trainings or not gpus:
        return
    if fault := _masked(trainings, gpus):
        yield fault
    elif _in_turn(trainings):
        faults = [_too_few_gpus(script, training, gpus) for training in trainings]
        yield from filter(None, faults if all(faults) else ())
    elif gpus > 1 and trainings[0].copies > 1 and not any(map(_may_choose_a_gpu, trainings)):
        message = (
            f"{trainings[0].copies} runs start side by side, and each may take GPU 0 of {gpus}"
        )
        fix = "give each run its own CUDA_VISIBLE_DEVICES"
        yield Fault(trainings[0].call.line, message, fix, "info")


def _cpus_taken(script: Script, training: TrainingCall) -> int | None:
    """Return the CPUs per node that a training's step is confined to."""
    step, release = training.step, script.cluster.release or (23, 11)
    if not step or step.options.open or step.env_open or not step.tasks_per_node:
        return None
    if step.options.get("cpus-per-task"):
        return training.cpus
    # From 23.11 on, srun inherits the job's number, which was meant for a job of more tasks.
    each = script.request.options.number("cpus-per-task")
    inherits = release >= (23, 11) and not step.options.get("cpu-bind", "cpus-per-gpu")
    # Releases differ on whether this variable or the job's number wins, so the two must agree.
    if exported := step.env.get("SRUN_CPUS_PER_TASK"):
        inherits = exported.number == each
    return each * step.tasks_per_node if each and inherits else None


@rule("warning")
def cpus_left_idle(script: Script) -> Faults:
    """srun gives every training at most half of the CPUs that the job asks for. This often happens
    when a job with a task for each GPU starts torchrun as one task, with one task's CPUs.

    Bad:
        #SBATCH --nodes=1 --ntasks-per-node=4 --cpus-per-task=8 --gpus-per-node=4
        srun --ntasks=1 --cpus-per-task=8 torchrun --standalone --nproc-per-node=4 train.py
    Good:
        #SBATCH --nodes=1 --ntasks-per-node=4 --cpus-per-task=8 --gpus-per-node=4
        srun --ntasks=1 --cpus-per-task=32 torchrun --standalone --nproc-per-node=4 train.py
    """
    trainings, request = _whole_work(script), script.request
    if not request.cpus or not request.nodes or not _in_turn(trainings):
        return
    faults = []
    for training in trainings:
        step, taken = training.step, _cpus_taken(script, training)
        if not step or not taken or taken * 2 > request.cpus:
            return
        # The rules ranks-exceed-cpus and workers-exceed-cpus report these cases.
        if training.ranks <= (training.cpus or 0) and not has_too_many_workers(training):
            message = f"srun gives the training {taken} of the job's {request.cpus} CPUs per node"
            each = request.cpus // (step.tasks_per_node or 1)
            faults.append(Fault(step.line, message, f"give srun --cpus-per-task={each}"))
    yield from faults


@rule("warning")
def nodes_left_idle(script: Script) -> Faults:
    """The job has several nodes, and every training runs on fewer: it is started without srun, or
    srun is told to take fewer. More nodes do not make a single process faster. Only information
    for a program that is not evidently a training, since it may call srun itself.

    Bad:
        #SBATCH --nodes=2 --gpus-per-node=1 --cpus-per-task=8
        python train.py
    Good:
        #SBATCH --nodes=1 --gpus-per-node=1 --cpus-per-task=8
        python train.py
    """
    trainings, request = _whole_work(script), script.request
    nodes, used = request.nodes or 1, 0
    if not _in_turn(trainings) or not request.options.get("nodes"):
        return
    for training in trainings:
        # The rule missing-srun covers the distributed programs that are started without srun.
        if not training.step and (training.launcher or needs_srun(training, request)):
            return
        # deepspeed, also under accelerate's config file, starts the other nodes by ssh.
        launcher = training.launcher
        uses_ssh = launcher and (launcher.name == "deepspeed" or not launcher.defaults_hold)
        if uses_ssh or reaches_other_nodes(script, training) or training.call.env_open:
            return
        used = max(used, (training.step.nodes or nodes) if training.step else 1)
    # A program that is not the training may still be the one that the nodes are for.
    if used < nodes and not any(t.step for t in script.trainings if t not in trainings):
        last = trainings[-1]
        message = f"the training runs on {used} of the job's {nodes} nodes"
        spread = (
            "let srun take them all" if last.step else f"put `{srun_in_front(script)}` in front"
        )
        fix = f"ask for --nodes={used}; or, if the program can use more, {spread}"
        sure = last.step or last.says_training
        yield Fault((last.step or last.call).line, message, fix, None if sure else "info")
