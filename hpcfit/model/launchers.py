"""Launchers start a job's ranks. Other code should test their attributes, never their names."""

from typing import NamedTuple


class Starter(NamedTuple):
    """A Python module that starts one node's ranks, and sets torch's variables for each.

    Its options are split like a command. `{processes}` and `{nodes}` are replaced in them.
    """

    module: str
    on_one_node: str
    on_several_nodes: str
    before_script: str
    before_module: str
    before_executable: str


class Launcher(NamedTuple):
    name: str
    task_per_rank: bool = False
    """Slurm starts a task for each rank, and not one for each node."""
    starter: Starter | None = None

    @property
    def program_starts_ranks(self) -> bool:
        return not (self.task_per_rank or self.starter)

    def needs_rendezvous(self, nodes: int) -> bool:
        """Return whether the batch script must choose MASTER_ADDR and MASTER_PORT."""
        return nodes > 1 or not self.starter or "MASTER_PORT" in self.starter.on_one_node


TORCHRUN = Launcher(
    "torchrun",
    starter=Starter(
        "torch.distributed.run",
        on_one_node="--nproc-per-node={processes} --standalone --local-addr=127.0.0.1",
        # Use a static rendezvous: c10d hangs if a node's name does not match its address.
        on_several_nodes="--nproc-per-node={processes} --nnodes={nodes} --node-rank=$SLURM_NODEID "
        "--master-addr=$MASTER_ADDR --master-port=$MASTER_PORT",
        # Without `--`, torchrun takes the script's --log or --n for an option of its own.
        before_script="--",
        before_module="--module --",
        before_executable="--no-python --",
    ),
)
SRUN = Launcher("srun", task_per_rank=True)
NONE = Launcher("none")

LAUNCHERS = {launcher.name: launcher for launcher in (TORCHRUN, SRUN, NONE)}
