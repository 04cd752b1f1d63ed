"""Rules for how many copies of a program or a launcher the script starts."""

import re
from itertools import takewhile

from hpcfit.check.bash.options import read_options
from hpcfit.check.bash.text import EMPTY, TASK_RANK, join
from hpcfit.check.rules.advice import (
    TASK_ZERO,
    is_own_host,
    more_cpus,
    rendezvous_options,
    smaller_shares,
    srun_in_front,
)
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.calls import Call
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.request import Request
from hpcfit.check.sbatch.trainings import TrainingCall, gpus_in_reach
from hpcfit.check.sbatch.wrappers import SSH
from hpcfit.core.words import count

_HOST_LIST = re.compile(r"host_?(file|list|s\b)|node_?(file|list)|machine_?file|\bray[_.]", re.I)
# These programs start or query a pool of workers, to which a single driver then sends its work.
_CLUSTERS = ("ray", "dask", "dask-scheduler", "dask-worker", "dask-ssh", "ipcluster")


def reaches_other_nodes(script: Script, training: TrainingCall) -> bool:
    """Return whether a program seems to reach other nodes itself, by a host list or with Ray."""
    call = training.call
    earlier = {id(each) for each in takewhile(lambda each: each is not call, script.calls)}
    # A script that is not read may have started workers, but not the ranks of this training.
    has_workers = any(
        other.name in _CLUSTERS or (other.is_script and not training.says_distributed)
        for other in script.others
        if id(other) in earlier
    )
    names = [name for name, value in call.env.items() if value.line]
    written = [each.stdout.text for each in script.calls if each.stdout]
    texts = [*names, *written, *(word.text.replace("-", "_") for word in call.words)]
    has_hosts = any(_HOST_LIST.search(text[:300]) for text in texts)
    return not training.launcher and (has_workers or has_hosts)


def _with_srun(script: Script, training: TrainingCall) -> str:
    launcher, nodes = training.launcher, script.request.nodes or 1
    if not launcher:
        address = training.variable("MASTER_ADDR")
        also = f", and set {TASK_ZERO}" if nodes > 1 and address and is_own_host(address) else ""
        return f"put `{srun_in_front(script)}` in front{also}"
    if launcher.name == "deepspeed":
        return "drop --no_ssh, so that deepspeed starts the nodes of its host file"
    fix = f"put `{srun_in_front(script, once_per_node=True)}` in front"
    if options := rendezvous_options(training, nodes):
        if launcher.name == "accelerate" and script.request.gpus:
            options += f" --num_processes={nodes * script.request.gpus}"
        fix += f", and give {launcher.name} `{options}` in place of its own"
    return f"ask for --nodes=1; or {fix}" if launcher.nodes == 1 else fix


def _starts_own_ranks(training: TrainingCall) -> bool:
    """Return whether a program without a launcher seems not to rely on Slurm's tasks for ranks."""
    job_name = training.variable("SLURM_JOB_NAME")
    tasks = training.call.env.get("SLURM_NTASKS")
    spawns = training.setting("multiprocessing_distributed", "num_gpus", "spawn", "rank")
    return bool(spawns or job_name or not tasks or tasks.line or training.variable("RANK"))


def _mentions_srun(call: Call) -> bool:
    return bool(re.search(r"\b(srun|ssh)\b", join(call.words, " ").text))


def needs_srun(training: TrainingCall, request: Request) -> bool:
    several_nodes = (request.nodes or 1) > 1
    if launcher := training.launcher:
        uses_ssh = launcher.name == "deepspeed" or launcher.options.get("deepspeed-hostfile")
        return several_nodes and (not uses_ssh or bool(launcher.options.get("no-ssh")))
    tasks = request.tasks_per_node or request.tasks or 1
    task_per_gpu = tasks > 1 and tasks == request.most_gpus
    if several_nodes:
        return training.distributed or task_per_gpu
    lightning = any(re.match(r"fit$|-*trainer[.=]", word.text) for word in training.call.words)
    evident = training.says_distributed or lightning or training.variable("WORLD_SIZE")
    return task_per_gpu and bool(evident) and not _starts_own_ranks(training)


@rule("error")
def missing_srun(script: Script) -> Faults:
    """A job of several nodes or tasks starts its distributed program without srun. The script
    runs once, on the first node, so one copy starts and waits for the rest until it times out.
    A program that is given a list of hosts, or follows `ray` or a script that may start workers, is
    taken to reach the other nodes by itself.

    Bad:
        #SBATCH --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8
        python train.py --trainer.num_nodes=2 --trainer.devices=4
    Good:
        #SBATCH --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8
        srun python train.py --trainer.num_nodes=2 --trainer.devices=4
    """
    request = script.request
    # Check the launchers or, without any, the program that is most likely the training.
    suspects = [training for training in script.trainings if training.launcher] or sorted(
        script.trainings, key=lambda training: (training.says_distributed, training.says_training)
    )[-1:]
    launched = any(training.launcher for training in suspects)
    # Something else in the script may start the other copies.
    if any(
        not training.in_batch_shell for training in (suspects if launched else script.trainings)
    ):
        return
    if any(
        call.context.step or call.context.elsewhere or _mentions_srun(call)
        for call in script.others
    ):
        return
    for training in suspects:
        alone = training.copies == 1 and not reaches_other_nodes(script, training)
        if alone and needs_srun(training, request):
            nodes, launcher = request.nodes or 1, training.launcher
            wanted = count(nodes, "node") if nodes > 1 else count(request.tasks or 1, "task")
            name = launcher.name if launcher else training.call.name
            message = f"the job has {wanted}, but without srun {name} starts once, on one node"
            yield Fault(training.call.line, message, _with_srun(script, training))


@rule("error")
def launcher_per_task(script: Script) -> Faults:
    """srun starts torchrun, accelerate or deepspeed more than once on a node. Each copy starts
    its own ranks, which fight over the GPUs and the port.

    Bad:
        #SBATCH --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8
        srun torchrun --standalone --nproc-per-node=4 train.py
    Good:
        #SBATCH --ntasks-per-node=1 --gpus-per-node=4 --cpus-per-task=8
        srun torchrun --standalone --nproc-per-node=4 train.py
    """
    for training in script.trainings:
        launcher, step = training.launcher, training.step
        if not launcher or not step or not step.tasks or training.call.tested_rank:
            continue
        copies = step.tasks_per_node or -(-step.tasks // (launcher.nodes or step.tasks))
        rank = launcher.options.text("node-rank") or ""
        words = "".join(word.text for word in training.call.words)
        own_gpus = TASK_RANK in training.call.env.get("CUDA_VISIBLE_DEVICES", EMPTY).text
        separate_runs = own_gpus or words.count(TASK_RANK) > rank.count(TASK_RANK)
        # It is valid for each task to act as a separate node with one rank.
        posing = launcher.nodes == step.tasks and training.processes == 1
        if copies > 1 and not posing and not (separate_runs and (launcher.nodes or 1) == 1):
            message = f"srun starts {launcher.name} {copies} times on a node"
            if each := training.processes:
                message += f": {copies} tasks × {count(each, 'process')} = {copies * each} ranks"
                message += (
                    f" for {count(script.request.gpus, 'GPU')}" if script.request.gpus else ""
                )
            fix = "start one task per node, with --ntasks-per-node=1 and no --ntasks"
            if (cpus := script.request.cpus) and script.request.options.get("cpus-per-task"):
                fix += f"; {more_cpus(script, cpus)}"
            yield Fault(step.line, message, fix)


@rule("warning")
def task_count_mismatch(script: Script) -> Faults:
    """`--ntasks` is below nodes × `--ntasks-per-node` in a job with one task for each GPU.
    `--ntasks` wins, and the other GPUs sit idle. Or it is below `--nodes`, and sbatch drops the
    nodes that would have no task.

    Bad:
        #SBATCH --ntasks=1 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8
        srun python train.py
    Good:
        #SBATCH --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8
        srun python train.py
    """
    request, options = script.request, script.request.options
    option, per_node = options.get("ntasks"), options.number("ntasks-per-node")
    nodes = options.number("nodes") or request.nodes
    if option and nodes and request.tasks and request.tasks < nodes:
        message = (
            f"with --ntasks={request.tasks}, the job gets only {request.tasks} of {nodes} nodes"
        )
        yield Fault(option.line, message, f"drop --ntasks, or ask for --nodes={request.tasks}")
        return
    if not (option and per_node and nodes and request.tasks) or request.tasks >= nodes * per_node:
        return
    one_each = request.gpus == per_node or options.number("gpus") == nodes * per_node
    steps = [call.context.step for call in script.calls if call.context.step]
    if (
        (one_each or options.number("gpus-per-task") == 1)
        and per_node > 1
        and not any(training.launcher for training in script.trainings)
        and any(not step.options.open and not step.options.get("ntasks") for step in steps)
    ):
        message = (
            f"--ntasks={request.tasks} overrides {count(nodes, 'node')} × {per_node} tasks = "
            f"{nodes * per_node}, so only {request.tasks} of {nodes * per_node} ranks start"
        )
        yield Fault(option.line, message, "drop --ntasks")


def _too_few_ranks(script: Script, training: TrainingCall) -> Fault | None:
    launcher, step, nodes = training.launcher, training.step, script.request.nodes
    gpus = gpus_in_reach(training.call, script.request)
    if not (launcher and gpus and nodes and training.processes):
        return None
    if (step.nodes, step.tasks) != (nodes, nodes) if step else nodes > 1:
        return None
    if launcher.options.get("gpu-ids", "cpu"):
        return None
    total = f"{count(nodes, 'node')} × {count(gpus, 'GPU')} = {nodes * gpus}"
    option = launcher.options.get("num-processes", "nproc-per-node")
    line = option.line if option else training.call.line
    if launcher.name == "accelerate":
        ranks = launcher.options.number("num-processes") or nodes * gpus
        fix = f"give the total over all nodes: --num_processes {nodes * gpus}"
        fix += smaller_shares(training, gpus)
    elif training.processes < gpus:
        ranks = training.processes * nodes
        flag = "--num_gpus" if launcher.name == "deepspeed" else "--nproc-per-node"
        fix = f"give {flag}={gpus}{smaller_shares(training, gpus)}, or ask for fewer GPUs"
    else:
        joined = launcher.nodes if not launcher.standalone else None
        ranks = training.processes * (joined or nodes)
        fix = f"give {rendezvous_options(training, nodes)}"
        line = (launcher.options.get("nnodes") or training.call).line
    if ranks >= nodes * gpus:
        return None
    return Fault(
        line, f"{launcher.name} starts {count(ranks, 'rank')}, and the job has {total}", fix
    )


@rule("warning")
def process_count_mismatch(script: Script) -> Faults:
    """No launcher in the script starts as many ranks as the job has GPUs, so GPUs sit idle.
    accelerate's `--num_processes` is the total over all nodes.

    Bad:
        #SBATCH --gpus-per-node=4 --cpus-per-task=8
        accelerate launch --num_processes 2 train.py
    Good:
        #SBATCH --gpus-per-node=4 --cpus-per-task=8
        accelerate launch --num_processes 4 train.py
    """
    # The other GPUs may be used by a training that spawns its own ranks, or a background server.
    if any(training.says_training and not training.launcher for training in script.trainings):
        return
    if len({call.context.background for call in script.programs if call.name != "tensorboard"}) > 1:
        return
    faults = [
        _too_few_ranks(script, training) for training in script.trainings if training.launcher
    ]
    if all(faults):
        yield from filter(None, faults)


@rule("warning")
def training_repeated_per_task(script: Script) -> Faults:
    """srun starts more identical copies of a program than the node has GPUs. `--ntasks` counts
    copies, not CPUs, so they repeat the same work and overwrite each other's files. Only
    information if the job also has `--cpus-per-task`: the program may read `SLURM_PROCID`.

    Bad:
        #SBATCH --nodes=1 --ntasks=8 --gpus-per-node=1
        srun python train.py
    Good:
        #SBATCH --nodes=1 --ntasks=1 --cpus-per-task=8 --gpus-per-node=1
        srun python train.py
    """
    request = script.request
    # With --ntasks-per-gpu, the tasks share a GPU on purpose.
    if (
        not (gpus := request.most_gpus)
        or request.exclusive
        or request.options.get("ntasks-per-gpu")
    ):
        return
    for training in script.main_trainings:
        step, call = training.step, training.call
        if not step or training.distributed or call.tested_rank or call.context.elsewhere:
            continue
        own = (value for value in call.env.values() if value.line)
        if any(TASK_RANK in text.text for text in (*call.words, *own)):
            continue
        tasks = step.tasks_per_node
        if not tasks and not request.options.get("nodes", "gpus-per-task"):
            tasks = step.tasks  # Slurm takes as few nodes as it can.
        if tasks and tasks > gpus:
            message = f"srun starts {tasks} copies of this command for {count(gpus, 'GPU')}"
            stated = request.options.get("cpus-per-task") or step.options.get("cpus-per-task")
            cpus = max(1, (request.cpus or tasks) // gpus)
            fix = f"start {count(gpus, 'task')} per node, and {more_cpus(script, cpus)}"
            yield Fault(step.line, message, fix, "info" if stated else None)


@rule("warning")
def ssh_without_command(script: Script) -> Faults:
    """ssh is given a host and no command. In a batch job it logs in and leaves at once, and the
    lines below it run on the first node.

    Bad:
        #SBATCH --nodes=2
        for host in $(scontrol show hostnames); do
            ssh "$host"
            cp -r data /tmp
        done
    Good:
        #SBATCH --nodes=2
        srun --ntasks-per-node=1 cp -r data /tmp
    """
    # An ssh with a command is not among the calls: its remote commands are there instead.
    for call in (call for call in script.others if call.name == "ssh"):
        options = read_options(call.words[1:], SSH)
        if (options.rest or options.open) and not options.get(*"GMNOQVW"):
            message = "ssh gets no command, so the lines below run here and not on that host"
            fix = "put the command after the host, or run it with `srun --ntasks-per-node=1`"
            yield Fault(call.line, message, fix)
