"""The adapter for torch.distributed, which has no public API for a group's store or timeout."""

import sys
from contextlib import suppress
from typing import Any

PEER_DIED = (
    r"by peer|Broken pipe|ncclRemoteError|remote process exited"
    r"|DistNetworkError: (?:Failed to recv|Connection)"
)
"""A pattern for the errors that a rank raises only because another rank has died."""


def process_group() -> Any:
    """Return `torch.distributed` if a process group exists, else None. It never imports torch."""
    distributed = sys.modules.get("torch.distributed")
    formed = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if formed else None


def group_store() -> Any:
    """Return the key-value store that the ranks used for their rendezvous."""
    return process_group().distributed_c10d._get_default_store()


def shortest_timeout() -> float | None:
    """Return the shortest collective timeout of any group in seconds, or None if torch hides it."""
    timeouts = []
    with suppress(AttributeError):
        for group in process_group().distributed_c10d._world.pg_map:
            for device in group._device_types:
                with suppress(AttributeError, RuntimeError):
                    timeouts.append(group._get_backend(device).options._timeout.total_seconds())
    return min(timeouts, default=None)
