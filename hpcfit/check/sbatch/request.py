"""Work out what a script asks Slurm for, and what each srun takes. None means unknown."""

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from hpcfit.check.bash.options import Option, Options
from hpcfit.check.bash.state import State
from hpcfit.check.bash.text import UNKNOWN, Text, at, to_number
from hpcfit.check.sbatch.directives import Directives
from hpcfit.check.sbatch.known_options import SBATCH
from hpcfit.core.units import MIB

if TYPE_CHECKING:
    from hpcfit.model.node import Node

GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "tres-per-task")
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_PART_OF_A_NODE = (*GPU_OPTIONS, *MEMORY_OPTIONS, "ntasks", "ntasks-per-node", "cpus-per-task")
USUAL_GPUS = 4  # A node that is not described is assumed to have this many GPUs.
# A job with --exclusive gets every CPU. If it asks for at least this many, assume that is all.
_WHOLE_NODE_CPUS = 32


def times(*factors: int | None) -> int | None:
    known = [factor for factor in factors if factor is not None]
    return math.prod(known) if len(known) == len(factors) else None


def share(total: int | None, parts: int | None) -> int | None:
    return -(-total // parts) if total and parts else None


def slurm_size(text: str | None) -> int | None:
    match = re.fullmatch(r"([0-9]{1,15})(?:([KMGT])B?)?", (text or "").upper())
    return int(match[1]) * MIB * 1024 ** "KMGT".index(match[2] or "M") // 1024 if match else None


def gpu_count(options: Options, name: str) -> int | None:
    """Count the GPUs in a value like `4`, `h100:4` or `gpu:h100:4,lscratch:10`.

    Return 0 if the option is absent, and None if its value is unknown.
    """
    text = options.text(name)
    if text is None:
        return 0
    if re.search(f"[{UNKNOWN}${{]", text):
        return None
    entries = [entry.removeprefix("gres/").replace("=", ":") for entry in text.split(",")]
    counts = []
    for fields in (entry.split(":") for entry in entries):
        if name not in ("gres", "tres-per-task"):
            counts.append(to_number(fields[-1]))
        elif fields[0] == "gpu":
            counts.append(to_number(fields[-1]) if fields[-1].isdigit() else 1)
    return None if None in counts else sum(count or 0 for count in counts)


class Request(NamedTuple):
    options: Options
    nodes: int | None
    tasks: int | None
    gpus: int | None  # This is the number of GPUs per node.
    # This is the request per node, or an upper bound if the number of nodes is unknown.
    cpus: int | None
    usable_cpus: int | None
    memory: int | None  # This is in bytes per node.
    exclusive: bool
    node_cpus: int | None  # This is all that the node has, whatever the job's share is.

    @property
    def tasks_per_node(self) -> int | None:
        return share(self.tasks, self.nodes)

    @property
    def most_gpus(self) -> int | None:
        """The most GPUs that a node may have: all the job's GPUs if the node count is unknown."""
        return self.gpus if self.nodes else gpus_per_node(self.options, 1, self.tasks)

    @property
    def stated_gpus(self) -> int | None:
        """The GPUs per node, or None unless the job is sure to get exactly that many."""
        return None if self.exclusive else self.gpus or None

    @property
    def has_gpus(self) -> bool:
        return any(gpu_count(self.options, name) for name in GPU_OPTIONS)


def _stated(options: Options, name: str, default: int | None) -> int | None:
    if option := options.get(name):
        return to_number(option.value.text.partition("-")[0]) or None
    return None if options.open else default


def _shape(options: Options) -> tuple[int | None, int | None]:
    """Return the job's numbers of nodes and tasks."""
    per_node, tasks = _stated(options, "ntasks-per-node", 1), _stated(options, "ntasks", None)
    if not options.get("ntasks"):
        # Slurm takes as few nodes as it can, and --gpus counts over all of them.
        fits = gpu_count(options, "gpus") in range(USUAL_GPUS + 1)
        nodes = _stated(options, "nodes", 1 if fits else None)
        total = gpu_count(options, "gpus") or times(nodes, gpus_per_node(options, nodes, None))
        if options.get("gpus") and options.get("gpus-per-task"):
            return nodes, share(total, gpu_count(options, "gpus-per-task"))
        if options.get("ntasks-per-gpu"):
            return nodes, times(options.number("ntasks-per-gpu"), total) or None
        if options.get("ntasks-per-socket", "ntasks-per-core") and not options.get(
            "ntasks-per-node"
        ):
            return nodes, None
        return nodes, times(nodes, per_node)
    packed = options.get("ntasks-per-node") or tasks == 1
    nodes = _stated(options, "nodes", share(tasks, per_node) if packed else None)
    # sbatch drops the nodes that would have no task.
    return min(nodes, tasks) if nodes and tasks else nodes, tasks


def gpus_per_node(options: Options, nodes: int | None, tasks: int | None) -> int | None:
    for name in GPU_OPTIONS:
        count = gpu_count(options, name)
        if count == 0:
            continue
        if name in ("gres", "gpus-per-node"):
            return count
        total = count if name == "gpus" else times(count, tasks) if "task" in name else None
        return total // nodes if total and nodes and total % nodes == 0 else None
    return None if options.open else 0


def _from_usage(rows: list[str]) -> list[Option]:
    """Return the sbatch options that a usage comment mentions, as given but with unknown values."""
    usages = (re.search(r"\bsbatch\s(.*)", row[:500]) for row in rows if row.startswith("#"))
    names = (
        SBATCH.resolve(long or short)
        for usage in filter(None, usages)
        for long, short in re.findall(r"(?<![\w-])(?:--([a-z-]+)|-([a-zA-Z]))", usage[1])
    )
    return [
        Option(name, at(0, UNKNOWN), 0) for name in dict.fromkeys(names) if name in SBATCH.valued
    ]


def _asks_for_resources(options: Options) -> bool:
    """A number of tasks says only how the program is started, unless it comes with a time limit."""
    sizes = ("nodes", "cpus-per-task", *GPU_OPTIONS, *MEMORY_OPTIONS)
    return bool(options.get(*sizes) or (options.get(*_PART_OF_A_NODE) and options.get("time")))


def read_request(
    directives: Directives, rows: list[str], node: "Node | None", command_line: Options
) -> Request:
    # Late directives are counted too, so that one mistake does not cause several findings.
    given = (*directives.late, *directives.components[0], *command_line.given)
    options = Options(tuple({o.name: o for o in (*_from_usage(rows), *given)}.values()))
    if len(directives.components) > 1:
        options = Options(open=True)
    elif directives.open or command_line.open or not _asks_for_resources(options):
        # Options may be missing: a script that asks for no resources gets them at submission.
        options = options._replace(open=True)
    nodes, tasks = _shape(options)
    gpus = gpus_per_node(options, nodes, tasks)
    if options.get("cpus-per-gpu"):
        cpus = times(options.number("cpus-per-gpu"), gpus or None)
    else:
        here = share(tasks, nodes) or tasks
        if options.get("ntasks") and options.get("ntasks-per-node") and here:
            here = max(here, min(options.number("ntasks-per-node") or 0, tasks or 0))
        cpus = times(here, _stated(options, "cpus-per-task", 1))
    if options.get("mincpus"):
        cpus = max(cpus, options.number("mincpus") or 0) if cpus else None
    exclusive = options.text("exclusive") == "" or bool(node and node.site.whole_nodes)
    usable = None if options.get("cores-per-socket", "extra-node-info") else cpus
    # A job that asks for no part of a node is assumed to run at a site that gives whole nodes.
    if not options.get("mincpus", *_PART_OF_A_NODE):
        usable = None
    node_cpus = node.cores * node.threads_per_core if node else None
    if exclusive and node:
        usable = node_cpus
    elif exclusive and (cpus or 0) < _WHOLE_NODE_CPUS:
        usable = None
    memory = None
    for name, units in zip(MEMORY_OPTIONS, (1, usable, gpus), strict=True):
        memory = times(slurm_size(options.text(name)), units) or memory
    if node and slurm_size(options.text("mem")) == 0:
        memory = node.memory
    return Request(options, nodes, tasks, gpus, cpus, usable, memory, exclusive, node_cpus)


class SrunStep(NamedTuple):
    """One call of srun, with the nodes and tasks that it starts."""

    line: int
    options: Options
    env: Mapping[str, Text]
    env_open: bool
    nodes: int | None
    tasks: int | None

    @property
    def tasks_per_node(self) -> int | None:
        return share(self.tasks, self.nodes)


def read_step(line: int, options: Options, state: State, request: Request) -> SrunStep:
    job, env = request.options, state.environment()
    # srun takes its defaults from these variables, so a script that edits them changes the step.
    names = ("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_NNODES", "SLURM_JOB_NUM_NODES")
    edited = any(name not in env or env[name].line for name in names)
    if options.open or options.get("het-group", "multi-prog", "ntasks-per-gpu"):
        return SrunStep(line, options, env, state.sourced, None, None)
    nodes = _stated(options, "nodes", request.nodes)
    if options.get("nodelist", "exclude", "relative") and not options.get("nodes"):
        nodes = None
    if options.get("ntasks"):
        tasks = options.number("ntasks")
    elif options.get("ntasks-per-node"):
        tasks = times(nodes, options.number("ntasks-per-node"))
    elif edited:
        tasks = None
    elif nodes == request.nodes:
        tasks = request.tasks
    else:
        tasks = None if job.get("ntasks") else times(nodes, request.tasks_per_node)
    nodes = 1 if tasks == 1 else min(nodes, tasks) if nodes and tasks else nodes
    return SrunStep(line, options, env, state.sourced, nodes, tasks)
