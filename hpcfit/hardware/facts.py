"""Records of what each source says about a node. A field is None if the source does not say."""

from dataclasses import dataclass, field
from typing import NamedTuple

from hpcfit.core.errors import InputError


class TwoMachinesError(InputError):
    """The outputs are readable, but cannot all come from the same node."""


class Processor(NamedTuple):
    """The CPUs, as the kernel sees them."""

    cpus: int
    cores: int | None
    sockets: int | None
    model: str | None
    avx512: bool | None
    domain_cpus: dict[int, tuple[int, ...]]
    """Every CPU id of each NUMA domain."""
    domain_cores: dict[int, tuple[int, ...]]
    """One id per core, in the order in which Slurm numbers cores. Empty if not known."""
    siblings_guessed: bool = False
    cores_guessed: bool = False


class NumaListing(NamedTuple):
    """What numactl shows."""

    domain_cpus: dict[int, tuple[int, ...]]
    memory: int | None


class Accelerator(NamedTuple):
    """One GPU or MIG slice."""

    vendor: str
    model: str | None = None
    memory: int | None = None
    domains: tuple[int, ...] = ()
    near_cpus: tuple[int, ...] = ()
    slices: tuple[str, ...] = ()
    """The MIG slices that a saved output lists for this GPU."""


class SlurmNode(NamedTuple):
    """A node, as Slurm is configured."""

    cpus: int | None = None
    sockets: int | None = None
    cores_per_socket: int | None = None
    threads: int | None = None
    effective_cpus: int | None = None
    reserved_cores: int | None = None
    reserved_cpus: tuple[int, ...] | None = None
    """These ids use Slurm's numbering, which runs through sockets, cores and threads in order."""
    memory_mb: int | None = None
    counts_memory: bool | None = None
    """This is False if RealMemory has its default of 1. sbatch then refuses any real amount."""
    reserved_mb: int | None = None
    gpus: tuple[tuple[str, int], ...] | None = None
    """Pairs of a GPU type ("" if untyped) and the number of GPUs of that type."""
    features: tuple[str, ...] | None = None
    architecture: str | None = None
    partitions: tuple[str, ...] | None = None
    authority: int = 0
    """The higher value wins a merge: 2 is the controller, 1 slurm.conf, 0 others and -1 sinfo."""
    uncertain: tuple[tuple[str, str], ...] | None = None
    """Keys of a node file that sinfo may have got wrong, and why."""


class Partition(NamedTuple):
    nodes: str = ""
    default: bool = False
    max_seconds: int | None = None
    max_cpus: int | None = None
    max_memory_mb: int | None = None
    max_mb_per_cpu: int | None = None
    exclusive: bool = False


@dataclass
class Evidence:
    """Everything that was read about the nodes, from all sources."""

    sources: dict[str, None] = field(default_factory=dict)
    """The names of the formats that were read, as an ordered set."""
    nodes: dict[str, SlurmNode] = field(default_factory=dict)
    partitions: dict[str, Partition] = field(default_factory=dict)
    node_sets: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The host list and the feature that select each set's nodes."""
    select_type: str | None = None
    processor: Processor | None = None
    numa: NumaListing | None = None
    accelerators: list[Accelerator] | None = None
    amd_model: str | None = None
    """The AMD GPU model from collect_env, which names the model but not the number of GPUs."""
    memory: int | None = None
    on_the_node: bool = False
    """True if the hardware was read on this machine, so it cannot belong to another one."""
    site: dict[str, str | bool] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
