"""Parse the JSON of `scontrol --json show node`. slurmrestd and older sinfo use it too."""

from typing import Any

from hpcfit.hardware.facts import Evidence
from hpcfit.hardware.parsers.slurm_records import add_node, node_from
from hpcfit.hardware.parsers.text import one_line

_TEXT_KEYS = {
    "cpus": "cputot",
    "effective_cpus": "cpuefctv",
    "boards": "boards",
    "sockets": "sockets",
    "cores": "corespersocket",
    "threads": "threadspercore",
    "specialized_cores": "corespeccount",
    "specialized_cpus": "cpuspeclist",
    "real_memory": "realmemory",
    "specialized_memory": "memspeclimit",
    "gres": "gres",
    "tres": "cfgtres",
    "features": "features",
    "architecture": "arch",
    "partitions": "partitions",
}


def _text(value: Any) -> str:
    if isinstance(value, dict):  # Newer releases wrap a number that may be unset in an object.
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    items = value if isinstance(value, list) else [value]
    return one_line(",".join(str(item) for item in items if isinstance(item, str | int | float)))


def read_slurm_json(document: dict[str, Any], evidence: Evidence) -> None:
    nodes = document.get("nodes")
    for node in nodes if isinstance(nodes, list) else ():
        if isinstance(node, dict) and "name" in node and "cpus" in node:
            record = {key: _text(node[name]) for name, key in _TEXT_KEYS.items() if name in node}
            add_node(evidence.nodes, _text(node["name"]), node_from(record, 2))
            evidence.sources["scontrol show node"] = None
