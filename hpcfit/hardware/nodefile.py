"""Writing a description as a commented node.yaml."""

import json
import re
from typing import Any

from hpcfit.hardware.describe import Description
from hpcfit.hardware.text import one_line

_PLAIN = re.compile(r"[A-Za-z$/][\w$/.()@+, -]*[\w).]|\d+[KMGT]|\d+-\d+(,\d+(-\d+)?)*", re.ASCII)
_OTHER_TYPES = ("null", "true", "false", "yes", "no", "on", "off")
_MEANINGS = {
    "cores": "physical cores that jobs may use",
    "threads_per_core": "hardware threads that Slurm counts in a core",
    "memory": "M is MiB and G is GiB, as in Slurm",
    "numa": "each NUMA domain's cores, one CPU id a core",
    "gpu_numa": "each GPU's domain",
}
# Where a missing key can be found.
_SOURCES = {
    "cores": "lscpu",
    "threads_per_core": "lscpu",
    "sockets": "lscpu",
    "avx512": "lscpu, with its flags",
    "memory": "`scontrol show node` or `slurmd -C`",
    "gpus": "`scontrol show node` or `nvidia-smi topo -m`",
    "gpu_model": "nvidia-smi",
    "gpu_memory": "nvidia-smi",
    "numa": "lscpu",
    "gpu_numa": "`nvidia-smi topo -m`",
}


def missing_keys(found: Description) -> list[str]:
    """The keys that the evidence did not give."""
    has_gpus = bool(found.keys.get("gpus"))
    return [key for key in _SOURCES if key not in found.keys and (has_gpus or "gpu_" not in key)]


def node_file(found: Description) -> str:
    lines = ["# One kind of compute node, written by `hpcfit detect`."]
    for key, value in found.keys.items():
        remark = found.remarks.get(key) or _MEANINGS.get(key)
        comment = f"  # {one_line(remark)}" if remark else ""
        if isinstance(value, dict):
            lines.append(f"{key}:{comment}")
            lines += [f"  {name}: {_yaml(item)}" for name, item in value.items()]
        else:
            lines.append(f"{key}: {_yaml(value)}{comment}")
    if missing := missing_keys(found):
        lines += ["", "# Not known, so left out. `srun hpcfit detect` reads a compute node itself."]
        for key in missing:
            need = "required; " if key in ("cores", "memory") else ""
            lines.append(f"#   {key} ({need}see {_SOURCES[key]})")
    return "\n".join(lines)


def _yaml(value: Any, *, in_list: bool = False) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_yaml(item, in_list=True) for item in value)}]"
    plain = isinstance(value, str) and _PLAIN.fullmatch(value) and not (in_list and "," in value)
    if plain and value.lower() not in _OTHER_TYPES:
        return str(value)
    # YAML's double quotes are JSON's, except that they escape a character whole, not in halves.
    text = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
