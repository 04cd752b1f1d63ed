"""What `hpcfit tune` asks of the job that it starts, and where the answer goes."""

import json
import os
from typing import NamedTuple

VARIABLE = "_HPCFIT_TUNE"
RESULT_FILE = "tune.json"
# What a script that ended by itself had done with its DataLoaders.
SEEN_FILE = "seen.json"


class Order(NamedTuple):
    budget: float
    """Seconds to measure for, and to wait for a batch."""
    room: int
    """Bytes of RAM for one rank's workers."""
    worker_memory: int | None
    """What the job says that a worker needs."""
    lone_run: bool
    """The script stands for one packed run, and so sees one GPU."""

    def variables(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(self)}

    @classmethod
    def given(cls) -> "Order":
        return cls(*json.loads(os.environ[VARIABLE]))


def job_file(name: str) -> str:
    return os.path.join(os.environ["HPCFIT_JOB_DIR"], name)
