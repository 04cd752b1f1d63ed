"""Lines that a job's log should have once, though many of its processes have them to say."""

import os
from collections.abc import Callable
from zlib import crc32

from hpcfit.core.notes import say
from hpcfit.records import variables
from hpcfit.runtime import context


def say_once(line: str, *, topic: str = "", how: Callable[[str], None] = say) -> None:
    """Write a line, unless a rank, run or worker has already written one on the same topic.

    The topic is the line itself by default. Only the first node speaks, since the others are alike.
    """
    if os.environ.get("SLURM_NODEID", "0") != "0":
        return
    mark = f"said-{crc32((topic or line).encode(errors='replace')):x}"
    try:
        os.close(os.open(f"{os.environ[variables.NODE_DIR]}/{mark}", os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return
    except (KeyError, OSError):
        # Without the node's folder, the first process speaks for those that it starts.
        said = os.environ.get(variables.SAID, "").split()
        if mark in said or context.rank() or context.run_index():
            return
        os.environ[variables.SAID] = " ".join([*said, mark])
    how(line)
