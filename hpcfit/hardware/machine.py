"""Describe this machine as a node. Tests set `root` to the files of a recorded machine."""

import os
import socket
import tempfile
from collections.abc import Iterable

from hpcfit.core import proc
from hpcfit.core.cgroups import usable_cores, usable_memory
from hpcfit.core.cpulist import parse_cpus
from hpcfit.core.errors import InputError
from hpcfit.core.files import read_fields, read_text
from hpcfit.core.topology import allowed_cpus, read_cores
from hpcfit.core.units import MIB, exact_size
from hpcfit.hardware.describe import describe
from hpcfit.hardware.devices import installed_accelerators, usable_accelerators
from hpcfit.hardware.facts import Evidence, Processor
from hpcfit.hardware.parsers.text import one_line
from hpcfit.model.node import Node


def node_at_hand(root: str = "") -> Node:
    """Return a Node with the cores, memory and GPUs that this process may use."""
    evidence = _survey(root, whole=False)
    evidence.accelerators = usable_accelerators(root)
    evidence.site["scratch"] = os.environ.get("SLURM_TMPDIR") or tempfile.gettempdir()
    # No other job gets the cores of unused GPUs here, so the plan may use all cores.
    evidence.site["whole_nodes"] = True
    keys = describe(evidence, name=host_name()).keys
    del keys["source"]
    return Node.checked(keys, {})


def this_machine(root: str = "", *, whole: bool = False) -> Evidence:
    """Return evidence of what this process may use or, with `whole`, of the entire node."""
    evidence = _survey(root, whole=whole)
    evidence.accelerators = installed_accelerators(root, hidden_too=whole)
    if os.environ.get("SLURM_TMPDIR"):
        evidence.site["scratch"] = "$SLURM_TMPDIR"
    online = _online_cpus(root)
    if not whole and evidence.processor and evidence.processor.cpus < len(online):
        evidence.warnings.append(
            f"this process may use {evidence.processor.cpus} of the machine's {len(online)} CPUs,"
            " and only those are described"
        )
    return evidence


def host_name() -> str:
    return socket.gethostname().partition(".")[0] or "localhost"


def _online_cpus(root: str) -> tuple[int, ...]:
    return parse_cpus(read_text(f"{root}/sys/devices/system/cpu/online")) or allowed_cpus()


def _survey(root: str, *, whole: bool) -> Evidence:
    if not hasattr(os, "sched_getaffinity"):
        fix = "run this on the cluster, or use a preset or the cluster's saved outputs"
        raise InputError("only a Linux machine can be read", fix)
    evidence = Evidence(sources={"this machine": None}, on_the_node=True)
    if whole:
        evidence.processor = _processor(_online_cpus(root), root)
        evidence.memory = proc.system_memory(root).get("MemTotal")
    else:
        evidence.processor = _processor(allowed_cpus(), root, most=usable_cores(root))
        evidence.memory = usable_memory(root)
    if os.path.isdir(f"{root}/dev/shm"):
        shm = os.statvfs(f"{root}/dev/shm")
        if size := shm.f_blocks * shm.f_frsize // MIB * MIB:
            evidence.site["shm_size"] = exact_size(size)
    return evidence


def _processor(cpus: Iterable[int], root: str, most: int | None = None) -> Processor:
    allowed = read_cores(cpus, root)
    cores = allowed[:most]
    domain_cpus: dict[int, tuple[int, ...]] = {}
    domain_cores: dict[int, tuple[int, ...]] = {}
    # A CPU quota limits time rather than naming CPUs, so under a quota there is no NUMA map.
    for core in cores if cores == allowed else ():
        domain_cpus[core.domain] = (*domain_cpus.get(core.domain, ()), *core.cpus)
        domain_cores[core.domain] = (*domain_cores.get(core.domain, ()), core.cpus[0])
    info = read_fields(f"{root}/proc/cpuinfo")
    return Processor(
        cpus=sum(len(core.cpus) for core in cores),
        cores=len(cores),
        sockets=len({core.socket for core in cores}),
        model=one_line(info.get("model name") or info.get("cpu", "")) or None,
        avx512="avx512f" in info.get("flags", "").split() if info else None,
        domain_cpus=domain_cpus,
        domain_cores=domain_cores,
    )
