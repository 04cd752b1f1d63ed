"""Decides how long a rank may wait for a fill.

While all ranks wait for a fill, none is in a collective operation, so they may wait indefinitely.
Once a rank has moved on, on a faster node or into a barrier, its timeout may be running. This
module uses no collective operation, since not every rank has to ask for a cache.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from hpcfit.core.process_group import group_store, process_group, shortest_timeout
from hpcfit.node_memory.cache_dir import CacheDir
from hpcfit.node_memory.locks import in_use, unlock

_UNKNOWN_TIMEOUT = 240.0
_COUNTER = "hpcfit/waiting-for-a-cache"
_RANK_VARIABLES = (
    ("WORLD_SIZE", "RANK"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)
# This counts the seconds waited since all ranks were last seen waiting, over successive caches.
_apart = 0.0


@contextmanager
def wait_budget(cache_dir: CacheDir) -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether this process may go on waiting."""
    with ExitStack() as stack:
        together, timeout = _by_group(stack) or _by_markers(stack, cache_dir)
        last, before = time.monotonic(), _apart
        step = min(1.0, timeout / 50)

        def may_wait() -> bool:
            global _apart
            nonlocal last, before
            if (waited := time.monotonic() - last) >= step:
                last += waited
                _apart, before = (0.0, 0.0) if together() else (_apart + waited, before)
            # All caches together may wait for half the timeout, and each for half of what remains.
            return _apart - before < (timeout / 2 - before) / 2

        yield may_wait


def _by_group(stack: ExitStack) -> tuple[Callable[[], bool], float] | None:
    if not (group := process_group()) or (size := group.get_world_size()) == 1:
        return None

    def waiting(change: int = 0) -> int:
        try:
            return int(group_store().add(_COUNTER, change))
        except (AttributeError, RuntimeError):
            return 0

    waiting(1)
    stack.callback(waiting, -1)
    return lambda: waiting() >= size, shortest_timeout() or _UNKNOWN_TIMEOUT


def _by_markers(stack: ExitStack, cache_dir: CacheDir) -> tuple[Callable[[], bool], float]:
    """Return a test of whether all ranks are waiting, and a timeout, without a process group.

    It uses lock files, so it sees only the ranks on this node.
    """
    env = os.environ
    pairs = ((env.get(size, ""), env.get(rank, "0")) for size, rank in _RANK_VARIABLES)
    size, rank = next(((int(size), rank) for size, rank in pairs if size.isdigit()), (1, "0"))
    if size <= 1:
        return lambda: True, _UNKNOWN_TIMEOUT
    facts = [env.get(name) for name in ("MASTER_PORT", "SLURM_JOB_ID", "SLURM_STEP_ID")]
    training = hashlib.sha256(repr(facts).encode()).hexdigest()[:8]
    if (marker := cache_dir.claim(f"{training}.{rank}.waiting")) is not None:
        stack.callback(unlock, marker)

    def together() -> bool:
        with cache_dir.locked():
            return all(
                in_use(f"{cache_dir.path}/{training}.{other}.waiting") for other in range(size)
            )

    return together, _UNKNOWN_TIMEOUT
