"""Work out where scripts will run, from the command's options and from this machine."""

from hpcfit.check.sbatch.reading import Cluster
from hpcfit.core.errors import InputError
from hpcfit.slurm.local import local_sbatch, parse_release


def find_cluster(node_name: str | None, version: str | None) -> Cluster:
    """Describe the target cluster. Without `version`, use this machine's Slurm if it has one."""
    release = None if version is None else parse_release(version)
    if not release and version not in (None, "any"):
        fix = "write it like 23.11, as `sbatch --version` prints it, or write any"
        raise InputError(f"{version!r} is not a Slurm release", fix, where="--slurm-version")
    node = None
    if node_name is not None:
        from hpcfit.model.node import Node

        node = Node.load(node_name)
    local = local_sbatch() if version is None else None
    return Cluster(node, local.release, local.options) if local else Cluster(node, release)
