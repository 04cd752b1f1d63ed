"""Rules that need --node: they find requests that the node or its site cannot grant."""

from hpcfit.check.rules.advice import limit_seconds
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.request import GPU_OPTIONS, MEMORY_OPTIONS, slurm_size, times
from hpcfit.core.units import MIB, format_size, slurm_time
from hpcfit.core.words import count


def _line(script: Script, *names: str) -> int:
    options = filter(None, map(script.request.options.get, names))
    return next((option.line for option in options if option.line), 1)


@rule("error")
def request_exceeds_node(script: Script) -> Faults:
    """With `--node`: the job asks each node for more CPUs, GPUs or memory than it has. sbatch
    refuses the job, or leaves it pending for ever. The examples are for `--node tamia`.

    Bad:
        #SBATCH --nodes=1 --ntasks-per-node=4 --cpus-per-task=48 --gpus-per-node=4
    Good:
        #SBATCH --nodes=1 --ntasks-per-node=4 --cpus-per-task=12 --gpus-per-node=4
    """
    node, request, options = script.node, script.request, script.request.options
    if not node:
        return
    one_thread = options.number("threads-per-core") == 1 or options.text("hint") == "nomultithread"
    has = node.cores * (1 if one_thread else node.threads_per_core)
    if options.get("cpus-per-gpu"):
        units, noun, name = request.gpus, "GPU", "cpus-per-gpu"
    else:
        units, noun, name = request.tasks_per_node or 1, "task", "cpus-per-task"
    each = options.number(name) if options.get(name) else 1
    cpus = times(units, each)
    if units and each and cpus and cpus > has and not options.get("overcommit"):
        product = f"{count(units, noun)} × {count(each, 'CPU')} = {count(cpus, 'CPU')}"
        fix = f"ask for --{name}={has // units}" if has >= units else "ask for more nodes"
        line = _line(script, name, "ntasks-per-node", "ntasks")
        yield Fault(line, f"{product} per node, and {node.name} has {has}", fix)
    if request.gpus and request.gpus > node.gpus:
        message = (
            f"the job asks for {count(request.gpus, 'GPU')} per node; {node.name} has {node.gpus}"
        )
        yield Fault(_line(script, *GPU_OPTIONS), message, "ask for fewer, on more nodes")
    for name, units in zip(MEMORY_OPTIONS, (1, cpus, request.gpus), strict=True):
        size = slurm_size(options.text(name))
        if size and units and size * units > node.memory:
            product = f"{units} × {format_size(size)} = " * (units > 1)
            message = (
                f"the job asks for {product}{size * units // MIB:,}M per node; "
                f"{node.name} has {node.memory // MIB:,}M"
            )
            fix = f"ask for at most --{name}={node.memory // units // MIB}M, or all with --mem=0"
            yield Fault(_line(script, name), message, fix)


@rule("error")
def request_breaks_site_rule(script: Script) -> Faults:
    """With `--node`: the job asks for more time than the site allows, or for a number of GPUs
    that it does not hand out. A script that names another partition or QOS than the node's is not
    held to these. The examples are for `--node tamia`.

    Bad:
        #SBATCH --gpus-per-node=4 --time=3-00:00:00
    Good:
        #SBATCH --gpus-per-node=4 --time=24:00:00
    """
    node, request, options = script.node, script.request, script.request.options
    if not node:
        return
    site = node.site
    for name, usual in (("partition", site.partition), ("qos", site.qos)):
        if usual and options.text(name) not in (None, usual):
            return
    seconds = limit_seconds(options)
    if site.max_time and seconds > site.max_time and options.text("qos") in (None, site.qos):
        longest = slurm_time(site.max_time)
        message = f"the job asks for {slurm_time(seconds)}; {node.name} allows {longest}"
        yield Fault(_line(script, "time"), message, f"ask for --time={longest}, and checkpoint")
    allowed = site.gpu_counts or ((node.gpus,) if site.whole_nodes else ())
    if allowed and request.gpus and request.gpus < node.gpus and request.gpus not in allowed:
        choices = " or ".join(map(str, allowed))
        message = (
            f"the job asks for {count(request.gpus, 'GPU')} per node; {node.name} gives {choices}"
        )
        yield Fault(_line(script, *GPU_OPTIONS), message, f"ask for {choices}, and use them all")
