"""Reading process and memory data from /proc. A process that has ended gives empty values."""

import os
from typing import NamedTuple

from hpcfit.core.files import list_folder, read_fields, read_text

Pid = int | str
"""A process id, or `self`."""


class ProcessStatus(NamedTuple):
    state: str = ""
    parent: int = 0
    cpu_ticks: int = 0
    """The CPU ticks of the process and of the children that it has waited for."""


def status(pid: Pid) -> ProcessStatus:
    fields = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
    if not fields:
        return ProcessStatus()
    return ProcessStatus(fields[0], int(fields[1]), sum(map(int, fields[11:15])))


def parents() -> dict[int, int]:
    """Map the id of every process to its parent's id."""
    return {int(pid): status(pid).parent for pid in list_folder("/proc") if pid.isdigit()}


def threads(pid: Pid = "self") -> list[int]:
    """Return a process's thread ids, oldest first."""
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def lists_children() -> bool:
    """Return whether this kernel provides the /proc files that `children` reads."""
    return os.path.exists("/proc/thread-self/children")


def children(pid: Pid) -> list[int]:
    lists = (read_text(f"/proc/{pid}/task/{thread}/children") for thread in threads(pid))
    return [int(child) for text in lists for child in text.split()]


def name(pid: Pid) -> str:
    return read_text(f"/proc/{pid}/comm")


def command_line(pid: Pid) -> list[str]:
    return read_text(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")


def named(pid: Pid) -> str:
    """Describe a process for a message."""
    return f"{' '.join(' '.join(command_line(pid)).split())[:100]} (process {pid})"


def environment(pid: Pid) -> dict[str, str]:
    """Return the environment that the process was started with."""
    pairs = (entry.partition("=") for entry in read_text(f"/proc/{pid}/environ").split("\0"))
    return {name: value for name, _, value in pairs if name}


def mappings(pid: Pid) -> str:
    """Return the process's memory map: one line per mapping, ending in the mapped file's path."""
    return read_text(f"/proc/{pid}/maps")


def wait_channel(pid: Pid) -> str:
    """Return the kernel function in which the process sleeps, or "" if the kernel hides it."""
    return read_text(f"/proc/{pid}/wchan").removeprefix("0")


def open_descriptors() -> list[int]:
    return sorted(map(int, list_folder("/proc/self/fd")))


def scheduled_seconds(pid: Pid, thread: int) -> tuple[float, float]:
    """Return the seconds that a thread has run, and the seconds it has waited for a CPU.

    Both are 0 if the kernel does not count them.
    """
    fields = read_text(f"/proc/{pid}/task/{thread}/schedstat").split()
    return (int(fields[0]) / 1e9, int(fields[1]) / 1e9) if fields else (0.0, 0.0)


def busy_seconds() -> dict[int, float]:
    """Map each CPU id to the seconds that the CPU has been busy."""
    rows = (line.split() for line in read_text("/proc/stat").splitlines() if line[:3] == "cpu")
    tick = os.sysconf("SC_CLK_TCK")
    user, nice, system, steal = 1, 2, 3, 8
    return {
        int(row[0][3:]): sum(int(row[column]) for column in (user, nice, system, steal)) / tick
        for row in rows
        if row[0] != "cpu"
    }


def _sizes(path: str) -> dict[str, int]:
    fields = read_fields(path).items()
    return {name: int(text[:-3]) << 10 for name, text in fields if text.endswith(" kB")}


def process_memory(pid: Pid) -> dict[str, int]:
    """Return a process's memory in bytes by kind, such as `Pss` and `Private_Dirty`."""
    return _sizes(f"/proc/{pid}/smaps_rollup")


def system_memory(root: str = "") -> dict[str, int]:
    """Return the system's memory in bytes by kind, such as `MemTotal`.

    `root` points tests at a recorded machine.
    """
    return _sizes(f"{root}/proc/meminfo")


def boot_id() -> str:
    return read_text("/proc/sys/kernel/random/boot_id")


def filesystem_type(device: int) -> str:
    """Return the filesystem type, such as `ext4`, for a file's `st_dev`, or "" if none matches."""
    number = f"{os.major(device)}:{os.minor(device)}"
    for line in read_text("/proc/self/mountinfo").split("\n"):
        mount, _, filesystem = line.partition(" - ")
        if mount.split(" ")[2:3] == [number]:
            return filesystem.partition(" ")[0]
    return ""
