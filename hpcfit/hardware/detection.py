"""Choose what `hpcfit detect` reads, from its arguments and from where it runs."""

import os
from collections.abc import Sequence

from hpcfit.core.errors import InputError
from hpcfit.hardware.choose import choose
from hpcfit.hardware.cluster import ask_slurm, compute_node
from hpcfit.hardware.describe import Description, describe
from hpcfit.hardware.facts import Evidence
from hpcfit.hardware.machine import host_name, this_machine
from hpcfit.hardware.parsers.saved import read_saved
from hpcfit.slurm.commands import is_installed


def detect_node(
    files: Sequence[str] = (), partition: str | None = None, host: str | None = None
) -> Description:
    if files:
        return _chosen(read_saved(files), partition, host)
    if partition or host:
        evidence = Evidence()
        ask_slurm(evidence)
        return _chosen(evidence, partition, host)
    if name := compute_node():
        return _compute_node(name)
    evidence = this_machine()
    if is_installed("scontrol"):
        evidence.warnings.append(
            "this describes the machine that you are on. If that is a login node, run"
            " `hpcfit detect --partition NAME` (sinfo lists the names) or `srun hpcfit detect`"
        )
    return describe(evidence, name=host_name())


def _chosen(evidence: Evidence, partition: str | None, host: str | None) -> Description:
    choice = choose(evidence, partition, host)
    evidence.warnings += choice.warnings
    return describe(evidence, choice.node, name=choice.name, partition=choice.partition)


def _compute_node(name: str) -> Description:
    """Describe the whole compute node, even if this job holds only a part of it."""
    evidence = this_machine(whole=True)
    try:
        ask_slurm(evidence, only=name)
    except InputError as error:
        evidence.warnings.append(f"reserved cores and memory are not left out: {error.cause}")
    partition = os.environ.get("SLURM_JOB_PARTITION") or None
    return describe(evidence, evidence.nodes.get(name), name=name, partition=partition)
