"""Rules that check whether the ranks have their GPUs and can see them."""

import re

from hpcfit.check.bash.options import Option
from hpcfit.check.bash.text import join
from hpcfit.check.edits import substitute
from hpcfit.check.rules.rule import Fault, Faults, Level, rule
from hpcfit.check.rules.steps import lightning_setting
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.request import GPU_OPTIONS, USUAL_GPUS, Request, SrunStep, gpu_count
from hpcfit.check.sbatch.trainings import TrainingCall
from hpcfit.core.words import count

# This matches where options go in an apptainer or singularity command: after `exec` or `run`.
_BEFORE_OPTIONS = r"(?:(?<=[ry] exec)|(?<=[ry] run))(?=\s)"
_AMD = re.compile(r"rocm|rccl|miopen|lumi|mi[23]\d0|-p(artition)?[ =](standard|small|dev)-g", re.I)
_WANTS_GPU = re.compile(
    r"(?<![\w-])(--multi.gpu"
    r"|(-*|\S+\.)(device|accelerator|nproc.per.node)[= ](cuda|gpu)(:\d)?)(?!\S)"
)


def _binding(step: SrunStep, request: Request) -> Option | None:
    """Return the option that confines each task to its own GPUs, or None."""
    everything = f"{step.options.text('gres-flags')} {request.options.text('gres-flags')}"
    if step.options.open or "allow-task-sharing" in everything:
        return None
    variable = step.env.get("SLURM_GPU_BIND")
    exported = Option("gpu-bind", variable, variable.line) if variable else None
    names = ("gpu-bind", "tres-bind")
    if bind := step.options.get(*names) or exported or request.options.get(*names):
        if re.search(r"single|per_task|map_gpu", bind.value.text):
            return bind
        if not re.fullmatch(r"(verbose,?)?(closest)?", bind.value.text):
            return None
    inherited = step.env.get("SLURM_GPUS_PER_TASK") and not step.options.get(
        "gpus-per-node", "gres"
    )
    names = ("gpus-per-task", "ntasks-per-gpu")
    return step.options.get(*names) or (request.options.get(*names) if inherited else None)


@rule("error")
def gpu_isolated_per_task(script: Script) -> Faults:
    """The ranks of one training each see only their own GPU. `--gpus-per-task` binds tasks to
    GPUs, so `cuda:1` is an invalid device ordinal and NCCL cannot reach its peers on the node.

    Bad:
        #SBATCH --nodes=1 --ntasks-per-node=4 --gpus-per-task=1 --cpus-per-task=8
        srun python train.py --backend=nccl
    Good:
        #SBATCH --nodes=1 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8
        srun python train.py --backend=nccl
    """
    for training in script.trainings:
        step = training.step
        if not step or training.launcher or not training.distributed:
            continue
        tasks, option = step.tasks_per_node or step.tasks or 1, _binding(step, script.request)
        no_peers = training.variable("NCCL_P2P_DISABLE") or "gloo" in join(training.call.words).text
        if option and option.line and tasks > 1 and not no_peers:
            message = (
                f"--{option.name} hides the other GPUs from each of a node's {tasks} ranks, "
                "which breaks LOCAL_RANK as a device index and NCCL's peer access"
            )
            yield Fault(option.line, message, "ask with --gpus-per-node, or add --gpu-bind=none")


@rule("error")
def container_without_gpu(script: Script) -> Faults:
    """A GPU job runs apptainer or singularity without `--nv`. The driver is missing inside, so
    torch finds no CUDA, and may train on the CPU without a word.

    Bad:
        #SBATCH --gpus-per-node=1 --cpus-per-task=8
        apptainer exec torch.sif python train.py
    Good:
        #SBATCH --gpus-per-node=1 --cpus-per-task=8
        apptainer exec --nv torch.sif python train.py
    """
    # ROCm images bring their own libraries, and need no option.
    amd = script.node.vendor == "amd" if script.node else _AMD.search(script.source)
    if amd or not script.request.has_gpus:
        return
    programs = script.programs
    # If another program can use the GPUs, a container without them may only be preparing data.
    served = any(call.context.container and call.context.container.has_gpus for call in programs)
    served |= any(not training.call.context.container for training in script.trainings)
    evident = {id(training.call) for training in script.trainings if training.says_training}
    for call in programs:
        container = call.context.container
        if not container or container.has_gpus is not False:
            continue
        if not served or id(call) in evident:
            message = f"the job has GPUs, but {container.program} does not pass the driver in"
            edits = substitute(script, container.line, _BEFORE_OPTIONS, " --nv")
            yield Fault(container.line, message, "add --nv before the image", edits=edits)


def visible_devices(training: TrainingCall) -> tuple[Option, list[int]] | None:
    """Return the CUDA_VISIBLE_DEVICES that the script itself set, and its indices, or None."""
    option = training.variable("CUDA_VISIBLE_DEVICES")
    if not option or not re.fullmatch(r"[0-9]{1,4}(, ?[0-9]{1,4})*", option.value.text):
        return None
    # srun overwrites a value that was set before it, so the tasks never see that value.
    if training.step and training.step.env.get(option.name) == option.value:
        return None
    return option, [int(index) for index in option.value.text.split(",")]


@rule("warning")
def visible_devices_outside_job(script: Script) -> Faults:
    """`CUDA_VISIBLE_DEVICES` names a GPU beyond the job's number of them. Slurm has already set it.
    Where jobs see only their own GPUs, torch then finds none; elsewhere it takes another job's.

    Bad:
        #SBATCH --gpus-per-node=1 --cpus-per-task=8
        CUDA_VISIBLE_DEVICES=3 python train.py
    Good:
        #SBATCH --gpus-per-node=1 --cpus-per-task=8
        python train.py
    """
    gpus = script.request.stated_gpus
    for option, indices in filter(None, map(visible_devices, script.trainings)):
        if gpus and max(indices) >= gpus:
            has = count(gpus, "GPU")
            message = f"CUDA_VISIBLE_DEVICES names GPU {max(indices)}, and the job has {has}"
            yield Fault(option.line, message, "leave CUDA_VISIBLE_DEVICES as Slurm sets it")


def _ranks_per_node(
    training: TrainingCall, request: Request, gpus: int
) -> tuple[int, int, str] | None:
    """Return how many ranks per node need their own GPU, the line that says so, and the fix."""
    launcher, step = training.launcher, training.step
    if re.search(r"gloo|(?<![a-z])cpu\b", join(training.call.words, " ").text):
        return None
    if launcher:
        option = launcher.options.get("num-processes", "nproc-per-node")
        fix = f"give {'--num_gpus' if launcher.name == 'deepspeed' else '--nproc-per-node'}={gpus}"
        if launcher.name == "accelerate":
            # accelerate's config file may spread the processes over more machines.
            all_nodes = (step.nodes if step else 1) == request.nodes
            if not (all_nodes or launcher.options.get("nnodes") or launcher.defaults_hold):
                return None
            fix = f"give --num_processes={gpus * (launcher.nodes or (step and step.nodes) or 1)}"
        return (training.processes or 0, option.line, fix) if option else None
    if step and training.says_distributed and not training.call.tested_rank:
        instead = " in place of --ntasks" if request.options.get("ntasks") else ""
        return step.tasks_per_node or 0, step.line, f"ask for --ntasks-per-node={gpus}{instead}"
    if devices := lightning_setting(training, "devices"):
        return devices.value.number or 0, devices.line, f"write devices={gpus}"
    if option := training.nnunet_gpus:
        return option.value.number or 0, option.line, f"give -num_gpus {gpus}"
    return None


@rule("error")
def ranks_exceed_gpus(script: Script) -> Faults:
    """One training has more ranks on a node than GPUs. The others stop with an invalid device
    ordinal, or NCCL refuses two on one GPU.

    Bad:
        #SBATCH --gpus-per-node=2 --cpus-per-task=16
        torchrun --standalone --nproc-per-node=4 train.py
    Good:
        #SBATCH --gpus-per-node=2 --cpus-per-task=16
        torchrun --standalone --nproc-per-node=2 train.py
    """
    for training in script.trainings:
        gpus, where = script.request.stated_gpus, "the job has"
        if (visible := visible_devices(training)) and len(visible[1]) < (gpus or 10**9):
            gpus, where = len(visible[1]), "CUDA_VISIBLE_DEVICES leaves"
        found = _ranks_per_node(training, script.request, gpus) if gpus else None
        if gpus and found and found[0] > gpus and not training.call.context.elsewhere:
            message = f"{found[0]} ranks start on a node, and {where} {count(gpus, 'GPU')} there"
            yield Fault(found[1], message, f"{found[2]}, or ask for more GPUs")


@rule("warning")
def gpus_split_unevenly(script: Script) -> Faults:
    """`--gpus` counts over the whole job, and Slurm may give one node 3 and the other 1, while the
    training starts as many ranks on each. Only information from 4 GPUs per node on, without
    `--node`: that may be all that a node has.

    Bad:
        #SBATCH --nodes=2 --gpus=4 --ntasks-per-node=2 --cpus-per-task=8
        srun python train.py --strategy=ddp
    Good:
        #SBATCH --nodes=2 --gpus-per-node=2 --ntasks-per-node=2 --cpus-per-task=8
        srun python train.py --strategy=ddp
    """
    request, options, node = script.request, script.request.options, script.node
    option, total, nodes = options.get("gpus"), gpu_count(options, "gpus"), request.nodes or 1
    others = [name for name in (*GPU_OPTIONS, "ntasks-per-gpu") if name != "gpus"]
    if not option or not total or total <= nodes or nodes == 1 or options.get(*others):
        return
    each = -(-total // nodes)
    if request.exclusive or (node and total >= nodes * node.gpus):
        return
    if any(training.distributed and training.step for training in script.trainings):
        message = f"Slurm may split {total} GPUs unevenly over the {nodes} nodes"
        level: Level | None = None if node or each < USUAL_GPUS else "info"
        yield Fault(option.line, message, f"ask for --gpus-per-node={each} instead", level)


@rule("warning")
def gpus_not_requested(script: Script) -> Faults:
    """A training is told to use GPUs, and the job asks for none. A GPU partition alone gives none
    on most clusters. Only information without `--node`: a site may give whole nodes.

    Bad:
        #SBATCH --partition=gpu --cpus-per-task=8
        python train.py --device cuda
    Good:
        #SBATCH --partition=gpu --cpus-per-task=8 --gpus-per-node=1
        python train.py --device cuda
    """
    request = script.request
    if request.gpus != 0 or request.exclusive:
        return
    for training in script.trainings:
        found = _WANTS_GPU.search(" ".join(word.text[:200] for word in training.call.words))
        if found and not training.call.context.elsewhere:
            message = f"the training is given `{found[0]}`, and the job asks for no GPU"
            fix = f"ask for --gpus-per-node={training.ranks}"
            yield Fault(training.call.line, message, fix, None if script.node else "info")
