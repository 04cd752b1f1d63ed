"""What a job has used, as Slurm's own accounting has sampled it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hpcfit.slurm.commands import table
from hpcfit.slurm.jobs import JobRow

_MOST_RUNNING = 16
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)([KMGTP]?)")
_CLOCK = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)")


class Usage(NamedTuple):
    """The usage of one job or array element. A field is None if Slurm has not measured it."""

    job: JobRow
    cpu_seconds: float | None
    memory: float | None
    """The peak memory of the job's largest step, summed over its tasks on all nodes."""
    gpu_percent: float | None
    """The sum of each task's highest sample, or of its latest sample while the job runs.

    `gpu_memory` is summed in the same way.
    """
    gpu_memory: float | None


def _number(text: str) -> float | None:
    if clock := _CLOCK.fullmatch(text):
        parts = (float(part or 0) for part in clock.groups())
        return sum(part * size for part, size in zip(parts, (86400, 3600, 60, 1), strict=True))
    if amount := _AMOUNT.fullmatch(text):
        return float(amount[1]) * float(1024 ** " KMGTP".index(amount[2] or " "))
    return None


def amounts(tres: str) -> dict[str, float]:
    """Parse a TRES string such as `cpu=4,mem=4G`. Sizes come out in bytes, and times in seconds."""
    pairs = (each.partition("=") for each in tres.split(","))
    return {name: number for name, _, text in pairs if (number := _number(text)) is not None}


def _steps(jobs: Sequence[JobRow]) -> dict[str, dict[str, float]]:
    """Return each step's usage, from sacct if the step has ended and from sstat while it runs."""
    steps = {}
    parents = ",".join(sorted({job.parent for job in jobs}))
    fields = ("-o", "JobIDRaw,TRESUsageInTot,TotalCPU", "--noconvert")
    for step, tres, cpu in table(3, "sacct", "-nP", "--federation", "-j", parents, *fields) or ():
        # TotalCPU also counts processes that ended between two samples.
        steps[step] = amounts(tres) | (amounts(f"cpu={cpu}") if _number(cpu) else {})
    fields = ("-o", "JobID,TRESUsageInTot", "--noconvert")
    for job in [job for job in jobs if job.state == "RUNNING"][:_MOST_RUNNING]:
        for step, tres in table(2, "sstat", "-anP", "-j", job.raw_id, *fields) or ():
            steps[f"{job.raw_id}.{step.partition('.')[2]}"] = amounts(tres)
    return steps


def usage(jobs: Sequence[JobRow]) -> list[Usage]:
    of_job: dict[str, list[dict[str, float]]] = {}
    for step, figures in _steps(jobs).items():
        if "." in step:
            of_job.setdefault(step.partition(".")[0], []).append(figures)
    found = []
    for job in (job for job in jobs if job.seconds):
        cpu, *peaks = (
            [step[name] for step in of_job.get(job.raw_id, ()) if name in step]
            for name in ("cpu", "mem", "gres/gpuutil", "gres/gpumem")
        )
        found.append(
            Usage(job, sum(cpu) if cpu else None, *(max(each, default=None) for each in peaks))
        )
    return found
