"""Recognising how a job ran out of memory, in what Slurm, torch and torchrun print."""

import re
from typing import NamedTuple

_SIGNS = {
    "oom-kill": r"Detected \d+ oom[-_]kill event|task \d+: Out Of Memory|Exceeded \w+ memory limit",
    "bus-error": (
        r"killed by signal: Bus error|bus error encountered in worker"
        r"|unable to (?:write to file|allocate shared memory\(shm\) for file) </torch_"
    ),
    "gpu-out-of-memory": r"(?:CUDA|HIP)(?: error:)? out of memory",
    "killed": r"killed by signal: Killed|Signal 9 \(SIGKILL\) received|task \d+: Killed",
}


class Failure(NamedTuple):
    code: str
    source: str


def failures_by_status(exit_code: object, source: str) -> list[Failure]:
    return [Failure("killed", source)] if exit_code == 128 + 9 else []


def failures_in(text: str, source: str) -> list[Failure]:
    return [Failure(code, source) for code, sign in _SIGNS.items() if re.search(sign, text)]
