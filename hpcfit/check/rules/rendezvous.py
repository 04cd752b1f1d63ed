"""Rules for the rendezvous, in which the ranks find each other."""

import re
from collections import Counter
from collections.abc import Iterator

from hpcfit.check.bash.options import Option
from hpcfit.check.bash.text import BATCH_RANK, OWN_HOST, TASK_RANK, at, join
from hpcfit.check.rules.advice import TASK_ZERO, is_own_host, rendezvous_options
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.calls import Call
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.trainings import TrainingCall

_ASK_SRUN = (
    f"ask srun where task 0 runs, with the training's options for nodes and tasks: {TASK_ZERO}"
)
_RANK_SOURCES = {"rank": "PROCID", "global_rank": "PROCID", "local_rank": "LOCALID"}
_IN_THE_TASK = "srun bash -c '… $SLURM_NODEID …', in single quotes"


def _across_nodes(script: Script) -> Iterator[tuple[TrainingCall, int]]:
    """Yield each training that one srun starts identically on several nodes, and how many."""
    for training in script.trainings:
        nodes = training.step.nodes if training.step else None
        if nodes and nodes > 1 and not training.call.tested_rank:
            yield training, nodes


def url_parts(training: TrainingCall) -> tuple[Option | None, Option | None]:
    """Return the host and the port of an argument like tcp://host:port."""
    for option in training.settings:
        if found := re.fullmatch(r"tcp://(.+):([^:]+)", option.value.text[:300]):
            host, port = (option.value.cut(*found.span(group)) for group in (1, 2))
            return option._replace(value=host), option._replace(value=port)
    return None, None


def _node_rank(training: TrainingCall) -> Option | None:
    if launcher := training.launcher:
        joins = launcher.static and launcher.nodes != 1
        return launcher.options.get("node-rank") if joins else None
    return training.setting("node_rank", "machine_rank")


@rule("error")
def rank_expanded_early(script: Script) -> Faults:
    """The batch shell expands `$SLURM_NODEID` or `$SLURM_PROCID` before srun starts, for a static
    rendezvous. There it is 0, so every node claims rank 0 and the job hangs. An exported `RANK` is
    only information: many programs set their own.

    Bad:
        #SBATCH --nodes=2
        export HEAD=$(hostname)
        srun torchrun --nnodes=2 --master-addr=$HEAD --node-rank=$SLURM_NODEID train.py
    Good:
        #SBATCH --nodes=2
        export HEAD=$(hostname)
        srun bash -c 'torchrun --nnodes=2 --master-addr=$HEAD --node-rank=$SLURM_NODEID train.py'
    """
    for training in script.trainings:
        step, candidates = training.step, []
        if step and ((step.nodes or 1) > 1 or (training.launcher and training.copies > 1)):
            candidates.append(_node_rank(training))
        if step and (step.tasks or 1) > 1 and not training.launcher:
            candidates.append(training.setting("rank", "global_rank", "local_rank"))
            candidates.append(training.variable("RANK") if training.distributed else None)
        for option in filter(None, candidates):
            if option.value.text != BATCH_RANK:
                continue
            message = "the batch shell expands this rank before srun starts, so every task gets 0"
            variable = _RANK_SOURCES.get(option.name.lower(), "NODEID")
            fix = f"expand it in the task: {_IN_THE_TASK.replace('NODEID', variable)}"
            if option.name == "RANK":
                message += ", unless the program sets its own"
            yield Fault(option.value.line, message, fix, "info" if option.name == "RANK" else None)


@rule("error")
def constant_node_rank(script: Script) -> Faults:
    """Several nodes get the same node rank, written out or by default, in a static rendezvous.
    The other ranks never join.

    Bad:
        #SBATCH --nodes=2
        export HEAD=$(hostname)
        srun torchrun --nnodes=2 --master-addr=$HEAD --node-rank=0 train.py
    Good:
        #SBATCH --nodes=2
        export HEAD=$(hostname)
        srun bash -c 'torchrun --nnodes=2 --master-addr=$HEAD --node-rank=$SLURM_NODEID train.py'
    """
    fix = f"give each node its own: {_IN_THE_TASK}"
    for training, nodes in _across_nodes(script):
        launcher, option = training.launcher, _node_rank(training)
        if option and option.value.number is not None:
            yield Fault(option.line, f"each of {nodes} nodes gets rank {option.value.text}", fix)
        elif option and option.value.text.startswith("$"):
            message = f"srun starts no shell, so every node gets the text {option.value.text}"
            yield Fault(option.line, message, fix)
        elif not option and launcher and launcher.name != "deepspeed":
            if not (launcher.static and launcher.defaults_hold and (launcher.nodes or 1) > 1):
                continue
            message = "the rendezvous is static and no node rank is given: every node gets 0"
            yield Fault(training.call.line, message, f"{fix}; or use the c10d backend")
    # A loop may start one step per node, and give every step the same node rank.
    repeats = Counter(
        (option.line, option.value.number)
        for training in script.trainings
        if training.launcher and (training.launcher.nodes or 1) > 1 and not training.in_batch_shell
        if training.copies == training.launcher.nodes and (option := _node_rank(training))
    )
    for (line, rank), times in repeats.items():
        if rank is not None and times > 1 and len(repeats) == 1:
            yield Fault(line, f"{times} nodes get node rank {rank}", "count it up in the loop")


def _meeting_place(training: TrainingCall) -> Option | None:
    launcher = training.launcher
    if not launcher:
        given = training.setting("master_addr", "master_address") or url_parts(training)[0]
        return given or training.variable("MASTER_ADDR")
    separate_runs = TASK_RANK in join(launcher.options.rest).text
    if launcher.nodes == 1 and separate_runs:
        return None
    default = Option("", at(training.call.line, "localhost"), training.call.line)
    if launcher.standalone:
        return default._replace(value=at(launcher.standalone.line, "localhost"))
    if launcher.name == "torchrun" and launcher.defaults_hold and (launcher.nodes or 1) > 1:
        return launcher.address or default
    return launcher.address


@rule("error")
def rendezvous_loopback(script: Script) -> Faults:
    """A job of several nodes meets at localhost, at each task's own `hostname`, or with
    `--standalone`. Each node talks to itself.

    Bad:
        #SBATCH --nodes=2
        export MASTER_ADDR=localhost
        srun python train.py
    Good:
        #SBATCH --nodes=2
        export MASTER_ADDR=$(srun --output=0 hostname)
        srun python train.py
    """
    for training, nodes in _across_nodes(script):
        place = _meeting_place(training)
        if place and is_own_host(place):
            where = "their own host names" if place.value.text == OWN_HOST else place.value.text
            fix = _ASK_SRUN
            if launcher := training.launcher:
                fix = "use $(hostname), expanded before srun"
                if launcher.standalone or not launcher.address or launcher.nodes == 1:
                    fix = f"give `{rendezvous_options(training, nodes)}` in place of its own"
                elif launcher.static:
                    fix += ", with node ranks from $SLURM_NODEID"
            message = f"{nodes} nodes meet at {where}, so each one talks to itself"
            yield Fault(place.value.line, message, fix)


def _printed_on(script: Script, place: Option, *programs: str) -> list[Call]:
    """Return the calls of `programs` on the line that computed this unknown address."""
    unknown = not place.value.known and place.value.text != OWN_HOST
    return [
        c for c in script.calls if unknown and c.line == place.value.line and c.name in programs
    ]


@rule("info")
def address_may_be_loopback(script: Script) -> Faults:
    """Several nodes meet at what `hostname -i` prints. That looks the name up in `/etc/hosts`,
    where many systems have 127.0.1.1, or several addresses. The name itself is safer.

    Bad:
        #SBATCH --nodes=2
        srun torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=$(hostname -i):29400 train.py
    Good:
        #SBATCH --nodes=2
        srun torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=$(hostname):29400 train.py
    """
    for training, _ in _across_nodes(script):
        place = _meeting_place(training)
        for call in _printed_on(script, place, "hostname") if place else ():
            if flag := next((w.text for w in call.words if w.text in ("-i", "--ip-address")), None):
                message = f"on some systems `hostname {flag}` prints a loopback address, or several"
                fix = f"drop {flag}" if training.launcher else _ASK_SRUN
                yield Fault(call.line, message, fix)


@rule("info")
def master_not_task_zero(script: Script) -> Faults:
    """From Slurm 26.05: the tasks meet at the batch host or the first node of the list, and rank 0
    is task 0. With a topology plugin, srun numbers tasks in the order of the network, so task 0 may
    run elsewhere and nobody listens there. `$SLURM_NODEID` still follows the list. The examples are
    for `--slurm-version 26.05`.

    Bad:
        #SBATCH --nodes=2 --ntasks-per-node=4
        export MASTER_ADDR=$(scontrol show hostnames | head -n 1)
        srun python train.py
    Good:
        #SBATCH --nodes=2 --ntasks-per-node=4
        export MASTER_ADDR=$(srun --output=0 hostname)
        srun python train.py
    """
    if (script.cluster.release or (0, 0)) < (26, 5):
        return
    for training, nodes in _across_nodes(script):
        place, step = _meeting_place(training), training.step
        # By default, srun assigns one task per node in the order of the node list, which is safe.
        if not place or training.launcher or not step or (step.tasks or 0) <= nodes:
            continue
        calls = _printed_on(script, place, "hostname", "scontrol")
        if calls and not any(call.context.step for call in calls):
            message = "with a topology plugin, task 0 need not run on this host"
            yield Fault(place.value.line, message, _ASK_SRUN)
