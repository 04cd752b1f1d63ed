"""The output of `numactl -H`."""

import re
from itertools import pairwise

from hpcfit.core.cpulist import MAX_CPUS
from hpcfit.core.errors import InputError
from hpcfit.core.units import MIB
from hpcfit.hardware.facts import NumaListing, Processor, SlurmNode, TwoMachinesError
from hpcfit.hardware.parsers.lscpu import one_id_per_core
from hpcfit.hardware.shape import slurm_shape

_AVAILABLE = re.compile(r"available: +(\d{1,4}) +nodes", re.ASCII)
# The list of CPUs may span lines, because a terminal wraps it.
_DOMAIN = re.compile(
    r"node +(\d{1,4}) +cpus:([\d\s]{0,99999})node +\1 +size: +(\d{1,12}) +MB", re.ASCII
)


def read_numactl(text: str) -> NumaListing | None:
    domains: dict[int, tuple[int, ...]] = {}
    megabytes: dict[int, int] = {}
    for name, ids, size in _DOMAIN.findall(text) if "cpus:" in text else ():
        cpus = tuple(int(cpu[:9]) for cpu in ids.split())
        if domains.setdefault(int(name), cpus) != cpus:
            raise TwoMachinesError("it holds numactl of two different machines", "keep one of them")
        megabytes[int(name)] = int(size)
    listed = [cpu for cpus in domains.values() for cpu in cpus]
    if not listed:
        return None
    available = _AVAILABLE.search(text)
    # Domains without CPUs hold only the memory of GPUs and other devices, so they may be missing.
    whole = len(domains) == int(available[1]) if available else False
    whole |= max(listed) + 1 == len(listed) and not (available and all(domains.values()))
    if not whole or len(set(listed)) < len(listed) or max(listed) >= MAX_CPUS:
        raise InputError("numactl's output is cut short or damaged", "save all of `numactl -H`")
    domains = {name: cpus for name, cpus in sorted(domains.items()) if cpus}
    return NumaListing(domains, sum(megabytes[name] for name in domains) * MIB or None)


def _threads_shown(domains: dict[int, tuple[int, ...]], cpus: int) -> int:
    """Guess the threads per core: 2 for CPU lists like 0-23,48-71, and otherwise 1.

    x86 numbers every core's first thread before any second one.
    """
    for ids in domains.values():
        first, second = ids[: len(ids) // 2], ids[len(ids) // 2 :]
        evenly_spaced = len({b - a for a, b in pairwise(ids)}) < 2
        if evenly_spaced or tuple(cpu + cpus // 2 for cpu in first) != second:
            return 1
    return 2


def with_domains(processor: Processor | None, listing: NumaListing, node: SlurmNode) -> Processor:
    """Return lscpu's facts, with numactl's NUMA domains if lscpu gave none.

    numactl does not distinguish cores from threads, so without lscpu the cores may be a guess.
    """
    domains = listing.domain_cpus
    cpus = sum(map(len, domains.values()))
    if processor and (processor.domain_cpus or processor.cpus != cpus):
        return processor
    if not processor:
        shape, cores = slurm_shape(node), cpus // _threads_shown(domains, cpus)
        # A site may count cores as its CPUs, or threads as its cores.
        stated = bool(shape and not shape.doubtful and shape.cores <= cores)
        if shape and stated and cpus in (shape.cores * (shape.threads or 1), shape.cores * 2):
            cores = shape.cores
        processor = Processor(cpus, cores, None, None, None, {}, {}, cores_guessed=not stated)
    x86 = not (node.architecture or "").startswith(("aarch", "ppc"))
    first, guessed = one_id_per_core(domains, cpus, processor.cores, x86=x86)
    return processor._replace(domain_cpus=domains, domain_cores=first, siblings_guessed=guessed)
