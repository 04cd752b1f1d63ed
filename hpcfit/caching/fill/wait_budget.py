"""How long a rank may wait for a fill.

While every rank is waiting for one, none is in a collective, and they may wait for ever. Once
one is elsewhere, on a faster node or in a barrier, its timeout may be running. Nothing here is a
collective, since not every rank need ask for a cache.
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
# Seconds waited since all ranks were last seen waiting. Several caches in a row add to it.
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
            # Each cache takes half of what is left of half the timeout.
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
    """Before there is a process group, only the ranks of this node can be seen."""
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
