"""This machine's cores, from sysfs. `root` points tests at a recorded machine."""

import os
from collections.abc import Iterable

from hpcfit.core.cpulist import parse_cpus
from hpcfit.core.divide import Core
from hpcfit.core.files import list_folder, read_text


def allowed_cpus() -> tuple[int, ...]:
    """Return the CPUs that this process may run on."""
    return tuple(sorted(os.sched_getaffinity(0)))


def numa_domains(root: str = "") -> dict[int, tuple[int, ...]]:
    """Map each NUMA domain that has CPUs to their ids."""
    folder = f"{root}/sys/devices/system/node"
    domains = {
        int(name[4:]): parse_cpus(read_text(f"{folder}/{name}/cpulist"))
        for name in list_folder(folder)
        if name.startswith("node") and name[4:].isdigit()
    }
    return {domain: cpus for domain, cpus in sorted(domains.items()) if cpus}


def read_cores(cpus: Iterable[int], root: str = "") -> list[Core]:
    """Group CPU ids into physical cores."""
    wanted = set(cpus)
    domain_of = {cpu: domain for domain, members in numa_domains(root).items() for cpu in members}
    cores = []
    for cpu in sorted(wanted):
        if cpu not in wanted:
            continue
        folder = f"{root}/sys/devices/system/cpu/cpu{cpu}/topology"
        siblings = wanted.intersection(parse_cpus(read_text(f"{folder}/thread_siblings_list")))
        siblings.add(cpu)
        wanted -= siblings
        socket = int(read_text(f"{folder}/physical_package_id") or 0)
        cores.append(Core(socket, domain_of.get(cpu, 0), tuple(sorted(siblings))))
    return sorted(cores)
