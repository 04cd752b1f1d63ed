"""Detecting a program that starts its own ranks inside each rank that hpcfit has started."""

import os
import sys

from hpcfit.core.notes import warn
from hpcfit.records.variables import GROUP_CHECKED, OUTER_GROUP

# torchrun sets this variable, which makes rank 0 wait for a store instead of creating one.
_AGENT_STORE = "TORCHELASTIC_USE_AGENT_STORE"


def _outer_group() -> tuple[int, str]:
    """Return the size and port of the group that hpcfit launched.

    The size is 0 once that group has formed, since its ranks may then start any helpers.
    """
    ranks, _, port = os.environ.get(OUTER_GROUP, "0:").partition(":")
    return 0 if GROUP_CHECKED in os.environ else int(ranks), port


def _nested(how: str, ranks: int) -> str:
    return (
        f"the program starts its own ranks ({how}) inside each of the {ranks} that hpcfit has "
        "started; use --launcher none"
    )


def check_new_launcher() -> None:
    if (ranks := _outer_group()[0]) > 1:
        raise RuntimeError(_nested("with torchrun or accelerate", ranks))
    os.environ.pop(OUTER_GROUP, None)


def check_new_group(address: object) -> None:
    """Check for a nested group before `init_process_group`.

    Such a group would hang, or fail because its port is taken.
    """
    processes, (ranks, outer_port) = sys.modules.get("multiprocessing"), _outer_group()
    if not (ranks and processes and processes.parent_process()):
        return
    from_environment = address in (None, "env://")
    port = os.environ.get("MASTER_PORT") if from_environment else str(address).rpartition(":")[2]
    if port != outer_port:
        os.environ.pop(_AGENT_STORE, None)
    if ranks > 1 and port == outer_port:
        raise RuntimeError(_nested("with multiprocessing", ranks))
    if ranks > 1:
        warn(_nested("with multiprocessing", ranks))
