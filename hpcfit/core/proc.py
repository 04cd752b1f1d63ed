"""What Linux says of processes and memory in /proc. A process that has ended gives empty values."""

import os
from typing import NamedTuple

from hpcfit.core.files import list_folder, read_fields, read_text

Pid = int | str
"""A process id, or `self`."""


class ProcessStatus(NamedTuple):
    state: str = ""
    parent: int = 0
    cpu_ticks: int = 0
    """Its own, and those of the children that it has waited for."""


def status(pid: Pid) -> ProcessStatus:
    fields = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
    if not fields:
        return ProcessStatus()
    return ProcessStatus(fields[0], int(fields[1]), sum(map(int, fields[11:15])))


def parents() -> dict[int, int]:
    """The parent of every process."""
    return {int(pid): status(pid).parent for pid in list_folder("/proc") if pid.isdigit()}


def threads(pid: Pid = "self") -> list[int]:
    """Thread ids, oldest first."""
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def lists_children() -> bool:
    """Whether this kernel has what `children` reads."""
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
    """The variables that the process was started with."""
    pairs = (entry.partition("=") for entry in read_text(f"/proc/{pid}/environ").split("\0"))
    return {name: value for name, _, value in pairs if name}


def mappings(pid: Pid) -> str:
    """A line for each mapping, which ends in the path of its file."""
    return read_text(f"/proc/{pid}/maps")


def wait_channel(pid: Pid) -> str:
    """The kernel function in which the process sleeps. Empty where the kernel hides it."""
    return read_text(f"/proc/{pid}/wchan").removeprefix("0")


def open_descriptors() -> list[int]:
    return sorted(map(int, list_folder("/proc/self/fd")))


def scheduled_seconds(pid: Pid, thread: int) -> tuple[float, float]:
    """How long a thread has run, and has waited for a CPU. 0 where the kernel does not count."""
    fields = read_text(f"/proc/{pid}/task/{thread}/schedstat").split()
    return (int(fields[0]) / 1e9, int(fields[1]) / 1e9) if fields else (0.0, 0.0)


def busy_seconds() -> dict[int, float]:
    """How long each CPU has worked, by its id."""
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
    """Bytes by kind, such as `Pss` and `Private_Dirty`."""
    return _sizes(f"/proc/{pid}/smaps_rollup")


def system_memory(root: str = "") -> dict[str, int]:
    """Bytes by kind, such as `MemTotal`. `root` points tests at a recorded machine."""
    return _sizes(f"{root}/proc/meminfo")


def boot_id() -> str:
    return read_text("/proc/sys/kernel/random/boot_id")


def filesystem_type(device: int) -> str:
    """Such as `ext4`, for a file's `st_dev`. Empty if no mount has that device."""
    number = f"{os.major(device)}:{os.minor(device)}"
    for line in read_text("/proc/self/mountinfo").split("\n"):
        mount, _, filesystem = line.partition(" - ")
        if mount.split(" ")[2:3] == [number]:
            return filesystem.partition(" ")[0]
    return ""
