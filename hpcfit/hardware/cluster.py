"""A running Slurm as evidence."""

import os

from hpcfit.hardware.facts import Evidence
from hpcfit.hardware.parsers.slurm_text import read_slurm_text
from hpcfit.hardware.parsers.text import plain_text
from hpcfit.slurm.cluster import show


def compute_node() -> str | None:
    """This node's name inside a job. The shell of salloc may still be on a login node."""
    return os.environ.get("SLURMD_NODENAME") if "SLURM_JOB_ID" in os.environ else None


def ask_slurm(evidence: Evidence, only: str | None = None) -> None:
    """Add the partitions, and every node or `only` one."""
    nodes = ("node", only) if only else ("node",)
    for output in (show("partition"), show(*nodes), show("config", required=False)):
        read_slurm_text(plain_text(output), evidence)
