"""The limits that control groups, version 1 or 2, put on this process."""

import os

from hpcfit.core import proc
from hpcfit.core.files import read_text
from hpcfit.core.topology import allowed_cpus, read_cores


def cgroup_folders(controller: str, root: str = "") -> list[str]:
    """Return the folders of this process's cgroup and its ancestors, innermost first.

    Each of them can set a limit.
    """
    folders = []
    for line in read_text(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = f"{root}/sys/fs/cgroup" + (f"/{controller}" if controllers else "")
        parts = [part for part in path.split("/") if part]
        folders += ["/".join([mount, *parts[:depth]]) for depth in range(len(parts), -1, -1)]
    return [folder for folder in folders if os.path.isdir(folder)]


def cpu_quota(root: str = "") -> float | None:
    """Return the CPU quota as a number of CPUs, as `docker --cpus` sets it, or None."""
    quotas = []
    for folder in cgroup_folders("cpu", root):
        fields = read_text(f"{folder}/cpu.max").split() or [
            read_text(f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period")
        ]
        if len(fields) == 2 and all(field.isdigit() for field in fields):
            quotas.append(int(fields[0]) / int(fields[1]))
    return min(quotas, default=None)


def usable_cores(root: str = "") -> int:
    """Count the physical cores that this process can use, given its affinity mask and CPU quota."""
    cores = len(read_cores(allowed_cpus(), root))
    return max(1, min(cores, int(cpu_quota(root) or cores)))


def usable_memory(root: str = "") -> int:
    """Return the bytes of RAM that this process's cgroup may use."""
    total = proc.system_memory(root).get("MemTotal")
    limits = [total] if total else []
    for folder in cgroup_folders("memory", root):
        limit = read_text(f"{folder}/memory.max") or read_text(f"{folder}/memory.limit_in_bytes")
        if limit.isdigit():
            limits.append(int(limit))
    return min(limits) if limits else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
