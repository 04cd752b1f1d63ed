"""Writing a description as a commented node.yaml."""

from hpcfit.hardware.describe import Description
from hpcfit.hardware.parsers.text import one_line
from hpcfit.model.yaml_text import as_yaml

_MEANINGS = {
    "cores": "physical cores that jobs may use",
    "threads_per_core": "hardware threads that Slurm counts in a core",
    "memory": "M is MiB and G is GiB, as in Slurm",
    "numa": "each NUMA domain's cores, one CPU id per core",
    "gpu_numa": "each GPU's domain",
}
# The command that shows the value of each key, in case the key is missing.
_SOURCES = {
    "cores": "lscpu",
    "threads_per_core": "lscpu",
    "sockets": "lscpu",
    "avx512": "lscpu, with its flags",
    "memory": "`scontrol show node`, `sinfo -N -o '%N %m'` or `slurmd -C`",
    "gpus": "`scontrol show node` or nvidia-smi",
    "gpu_model": "nvidia-smi",
    "gpu_memory": "nvidia-smi",
    "numa": "lscpu or `numactl -H`",
    "gpu_numa": "`nvidia-smi topo -m`",
}


def missing_keys(found: Description) -> list[str]:
    """Return the keys that the evidence did not give."""
    has_gpus = bool(found.keys.get("gpus"))
    return [key for key in _SOURCES if key not in found.keys and (has_gpus or "gpu_" not in key)]


def node_file(found: Description) -> str:
    lines = ["# One kind of compute node, written by `hpcfit detect`."]
    remarks = {
        key: one_line(found.remarks.get(key) or _MEANINGS.get(key, "")) for key in found.keys
    }
    lines += as_yaml(found.keys, remarks).splitlines()
    if missing := missing_keys(found):
        lines += ["", "# Not known, so left out. `srun hpcfit detect` reads a compute node itself."]
        for key in missing:
            need = "required; " if key in ("cores", "memory") else ""
            lines.append(f"#   {key} ({need}see {_SOURCES[key]})")
    return "\n".join(lines)
