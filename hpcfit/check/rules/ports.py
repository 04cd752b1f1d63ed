"""Rules for the port that the ranks use for their rendezvous."""

from hpcfit.check.bash.options import Option
from hpcfit.check.bash.text import UNKNOWN, at
from hpcfit.check.rules.advice import JOB_PORT
from hpcfit.check.rules.rendezvous import url_parts
from hpcfit.check.rules.rule import Fault, Faults, Level, rule
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.request import USUAL_GPUS, slurm_size
from hpcfit.check.sbatch.trainings import TrainingCall
from hpcfit.core.words import count

# These are launchers' defaults and tutorials' examples, which other jobs are likely to use too.
_COMMON_PORTS = (1234, 3456, 6000, 8888, 12345, 12355, 23456, 29400, 29500, 29501)
_PORTS = {"default": "the default port is {}", "old default": "older launchers default to port {}"}


def _port(script: Script, training: TrainingCall) -> Option | None:
    """Return the training's rendezvous port, or None if it has none or it is not known.

    If the script does not state the port, the option is named "default" or "old default".
    """
    launcher, line = training.launcher, training.call.line
    if not launcher:
        tasks = training.step.tasks if training.step else None
        several = (script.request.gpus or 0) > 1 or (tasks or 1) > 1
        used = several or training.says_distributed
        given = training.setting("master_port", "dist_port") or url_parts(training)[1]
        return given or (training.variable("MASTER_PORT") if used else None)
    if launcher.standalone or (launcher.name == "accelerate" and training.processes == 1):
        return None
    endpoint = launcher.options.get("rdzv-endpoint")
    # The unknown part of the endpoint may include a port.
    if endpoint and not launcher.port and UNKNOWN in endpoint.value.text:
        return None
    # From torch 2.12 on, torchrun on one node picks a free port by default.
    fixed = launcher.name == "deepspeed" or (launcher.nodes or 1) > 1
    fixed |= not launcher.static and bool(launcher.address and launcher.address.value.known)
    if launcher.port or not launcher.defaults_hold or not (fixed or launcher.static):
        return launcher.port
    name = "default" if fixed or launcher.legacy else "old default"
    return Option(name, at(line, 29500 if launcher.static else 29400), line)


@rule("warning")
def fixed_port_shared_node(script: Script) -> Faults:
    """The ranks meet at a constant port, and the job leaves GPUs for others on the node. It fails
    whenever a neighbour, such as another task of its own array, has that port. Without `--node`, a
    job with fewer than 4 GPUs per node is taken to share it. Outside an array it is only
    information for a port that no tutorial uses, and for a default that newer launchers no longer
    keep to.

    Bad:
        #SBATCH --gpus-per-node=2 --cpus-per-task=16
        torchrun --nproc-per-node=2 --master-port=29500 train.py
    Good:
        #SBATCH --gpus-per-node=2 --cpus-per-task=16
        torchrun --nproc-per-node=2 --standalone train.py
    """
    request, node, gpus = script.request, script.node, script.request.most_gpus
    all_memory = slurm_size(request.options.text("mem")) == 0
    if request.exclusive or all_memory or not gpus or gpus >= (node.gpus if node else USUAL_GPUS):
        return
    for training in script.trainings:
        port = _port(script, training)
        if port and port.value.number:
            taken = f"{gpus} of the node's {node.gpus} GPUs" if node else None
            which = _PORTS.get(port.name, "port {} is fixed").format(port.value.text)
            message = (
                f"{which}, and a job with "
                f"{taken or count(gpus, 'GPU')} shares its node with others that may use it"
            )
            fix = f"take the port from the job id: {JOB_PORT}"
            if training.launcher and training.launcher.name == "torchrun" and request.nodes == 1:
                fix = f"use --standalone, or {fix}"
            likely = port.value.number in _COMMON_PORTS and port.name != "old default"
            level: Level = "warning" if likely or request.options.get("array") else "info"
            yield Fault(port.value.line, message, fix, level)
