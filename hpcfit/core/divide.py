"""The rules that divide cores. The solver applies them to the described node, the runtime to
the real affinity mask."""

from collections.abc import Sequence
from typing import NamedTuple

MAX_WORKERS = 32


class Core(NamedTuple):
    """A physical core. Cores sort by socket and NUMA domain, whatever their CPU ids."""

    socket: int
    domain: int
    cpus: tuple[int, ...]


def default_workers(cores: int, *, gpu: bool) -> int:
    """DataLoader workers for a process that has this many cores."""
    if not gpu:
        return min(cores // 4, MAX_WORKERS)
    return min(cores - 1 if cores >= 4 else cores, MAX_WORKERS)


def divide(
    cores: Sequence[Core], homes: Sequence[int | None], each: int | None = None
) -> list[tuple[int, ...]]:
    """Give every process an equal number of cores, and return the CPU ids of each.

    `homes` has the NUMA domain of each process's GPU, or None. `each` caps the cores of one
    process. With fewer cores than processes, neighbours share a core.
    """
    ordered = sorted(cores)
    share = max(1, min(len(ordered) // len(homes), each or len(ordered)))
    domains = {core.domain for core in ordered}
    if len(ordered) < len(homes) or not domains.intersection(homes):
        starts = (index * len(ordered) // len(homes) for index in range(len(homes)))
        shares = [ordered[start : start + share] for start in starts]
    else:
        shares = _near_homes(ordered, homes, share)
    return [tuple(sorted(cpu for core in share for cpu in core.cpus)) for share in shares]


def _near_homes(cores: list[Core], homes: Sequence[int | None], share: int) -> list[list[Core]]:
    free: dict[int, list[Core]] = {}
    for core in cores:
        free.setdefault(core.domain, []).append(core)
    sockets = {domain: members[0].socket for domain, members in free.items()}
    shares: list[list[Core]] = [[] for _ in homes]

    def take(process: int, domain: int, most: int) -> None:
        number = min(most, share - len(shares[process]))
        shares[process] += free[domain][:number]
        del free[domain][:number]

    for domain, members in free.items():
        residents = [process for process, home in enumerate(homes) if home == domain]
        even = len(members) // max(1, len(residents))
        for process in residents:
            take(process, domain, even)

    def distance(home: int | None, domain: int) -> tuple[int, int]:
        if home is None:
            return 2, domain
        # Domains are numbered like the leaves of a tree, so XOR pairs 2 with 3, not with 1.
        return int(sockets.get(home) != sockets[domain]), home ^ domain

    # Nearest pairs first, so that nobody takes the cores that are next to somebody else.
    pairs = sorted(
        (distance(home, domain), process, domain)
        for process, home in enumerate(homes)
        for domain in free
        if len(shares[process]) < share
    )
    for _, process, domain in pairs:
        take(process, domain, share)
    return shares


def loader_arguments(workers: int, *, gpu: bool, prefetch: int = 2) -> dict[str, int]:
    """Keyword arguments for a DataLoader. Without workers it refuses a prefetch factor."""
    arguments = {"num_workers": workers, "pin_memory": gpu, "persistent_workers": workers > 0}
    return {**arguments, "prefetch_factor": prefetch} if workers else arguments
