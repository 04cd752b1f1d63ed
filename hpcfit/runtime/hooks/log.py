"""Writing a line to the job's log only once, even if many processes try to write it."""

import os
from collections.abc import Callable

from hpcfit.core.notes import say
from hpcfit.records import variables
from hpcfit.runtime import context


def say_once(line: str, *, topic: str = "", how: Callable[[str], None] = say) -> None:
    """Write a line, unless a rank, run or worker has already written one on the same topic.

    The topic is the line itself by default. Only the first node writes, since the others are alike.
    """
    if os.environ.get("SLURM_NODEID", "0") != "0":
        return
    from zlib import crc32  # Every rank loads this module as it starts, and few write a line.

    mark = f"said-{crc32((topic or line).encode(errors='replace')):x}"
    try:
        os.close(os.open(f"{os.environ[variables.NODE_DIR]}/{mark}", os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return
    except (KeyError, OSError):
        # Without a node folder, the first process writes the line, and its children inherit a mark.
        said = os.environ.get(variables.SAID, "").split()
        if mark in said or context.rank() or context.run_index():
            return
        os.environ[variables.SAID] = " ".join([*said, mark])
    how(line)
