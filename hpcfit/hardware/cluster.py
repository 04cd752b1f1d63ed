"""Query a running Slurm for its nodes and partitions."""

import os

from hpcfit.hardware.facts import Evidence
from hpcfit.hardware.parsers.slurm_text import read_slurm_text
from hpcfit.hardware.parsers.text import plain_text
from hpcfit.slurm.cluster import show


def compute_node() -> str | None:
    """Return this node's name inside a job, or None.

    The job id alone is not enough, because the shell of salloc may still be on a login node.
    """
    return os.environ.get("SLURMD_NODENAME") if "SLURM_JOB_ID" in os.environ else None


def ask_slurm(evidence: Evidence, only: str | None = None) -> None:
    """Add Slurm's partitions to the evidence, and either all its nodes or just the node `only`."""
    nodes = ("node", only) if only else ("node",)
    for output in (show("partition"), show(*nodes), show("config", required=False)):
        read_slurm_text(plain_text(output), evidence)
