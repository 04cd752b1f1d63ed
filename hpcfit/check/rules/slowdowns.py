"""Rules for variables that were set to track down a fault, and slow every job after it."""

from collections.abc import Iterator, Mapping

from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.reading import Script

_BETWEEN_NODES = {
    "NCCL_IB_DISABLE=1": "turns InfiniBand off, so the nodes may exchange gradients over TCP",
    "NCCL_NET=SOCKET": "makes the nodes exchange gradients over TCP",
}
_WITHIN_A_NODE = {
    "NCCL_P2P_DISABLE=1": "turns NVLink and direct copies between a node's GPUs off",
}
_DEBUGGING = {
    "CUDA_LAUNCH_BLOCKING=1": "makes the program wait for every GPU kernel",
    "NCCL_DEBUG=TRACE": "logs every call of NCCL",
    "PYTORCH_NO_CUDA_MEMORY_CACHING=1": "asks the driver for the memory of every tensor",
    "TORCH_DISTRIBUTED_DEBUG=DETAIL": "adds a check across all ranks to every collective",
}


def _settings(script: Script, effects: Mapping[str, str]) -> Iterator[tuple[int, str, str]]:
    """Yield the line, the variable and a message for each such setting that reaches a program."""
    for call in script.programs:
        for setting, effect in effects.items():
            name, _, slow = setting.partition("=")
            # On libfabric's networks, such as EFA and Slingshot, NCCL needs no InfiniBand.
            if name == "NCCL_IB_DISABLE" and any(each.startswith("FI_") for each in call.env):
                continue
            if (value := call.env.get(name)) and value.text.upper() == slow:
                yield value.line, name, f"{name}={value.text} {effect}"


@rule("info")
def fast_network_off(script: Script) -> Faults:
    """NCCL is told not to use InfiniBand in a job of several nodes, or NVLink on a node with
    several GPUs. Such a line is often copied from a machine that needed it.

    Bad:
        #SBATCH --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8
        export NCCL_IB_DISABLE=1
        srun python train.py
    Good:
        #SBATCH --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8
        srun python train.py
    """
    effects = _BETWEEN_NODES if (script.request.nodes or 1) > 1 else {}
    if (script.request.gpus or 1) > 1:
        effects = effects | _WITHIN_A_NODE
    for line, name, message in _settings(script, effects):
        yield Fault(line, message, f"remove {name}, unless your site's documentation asks for it")


@rule("info")
def debug_setting_on(script: Script) -> Faults:
    """A variable for debugging slows every step: `CUDA_LAUNCH_BLOCKING=1`, `NCCL_DEBUG=TRACE`,
    `PYTORCH_NO_CUDA_MEMORY_CACHING=1` or `TORCH_DISTRIBUTED_DEBUG=DETAIL`.

    Bad:
        #SBATCH --gpus-per-node=1 --cpus-per-task=8
        CUDA_LAUNCH_BLOCKING=1 python train.py
    Good:
        #SBATCH --gpus-per-node=1 --cpus-per-task=8
        python train.py
    """
    for line, name, message in _settings(script, _DEBUGGING):
        yield Fault(line, message, f"remove {name}, unless you are debugging")
