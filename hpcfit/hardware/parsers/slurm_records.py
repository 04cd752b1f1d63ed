"""Slurm's `Key=value` records of nodes and partitions, whichever output they came from."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from hpcfit.core.cpulist import parse_cpus
from hpcfit.core.errors import InputError
from hpcfit.core.units import parse_time
from hpcfit.hardware.facts import Partition, SlurmNode

Record = Mapping[str, str]
"""A record's values, by lower-case key."""

_NOTHING = ("", "(null)", "n/a", "none", "unlimited", "infinite")
_BRACKETS = re.compile(r"\([^()]*\)")
_AMOUNT = re.compile(r"\d{1,12}", re.ASCII)
_TRES_GPUS = re.compile(r"(?:^|,)gres/gpu(:[\w.+-]+)?=(\d{1,12})(?=,|$)", re.ASCII)
_NAMES = {"realmemory": "RealMemory", "cputot": "CPUTot", "cpus": "CPUs"}


def _value(record: Record, *keys: str) -> str | None:
    value = next((record[key] for key in keys if key in record), "")
    return None if value.lower() in _NOTHING else value


def _number(record: Record, *keys: str) -> int | None:
    """Return the count under the first key present, or None. Slurm writes 0 for an unset count."""
    value = _value(record, *keys)
    if value is not None and not _AMOUNT.fullmatch(value):
        key = next(key for key in keys if key in record)
        cause = f"{_NAMES.get(key, key)}={value[:40]} is not a whole number"
        raise InputError(cause, "write it as Slurm does, in digits alone")
    return int(value or 0) or None


@lru_cache(maxsize=256)  # Most nodes of a cluster have the same lists.
def _words(text: str | None) -> tuple[str, ...]:
    return tuple(word for word in (text or "").split(",") if word)


_cpus = lru_cache(maxsize=256)(parse_cpus)


@lru_cache(maxsize=256)
def gpus_in(gres: str) -> tuple[tuple[str, int], ...]:
    """Count the GPUs of each type in a Gres value, ignoring `mps` and `shard` (parts of GPUs)."""
    gpus: Counter[str] = Counter()
    for item in _BRACKETS.sub("", gres).split(","):
        name, *fields = re.sub(r"^gres[:/]", "", item.strip()).split(":")
        if name.lower() != "gpu":
            continue
        fields = [field for field in fields if field.lower() != "no_consume"]
        number = int(fields.pop()) if fields and _AMOUNT.fullmatch(fields[-1]) else 1
        if len(fields) > 1 or (fields and ("(" in fields[0] or not fields[0])):
            raise InputError(f"{item[:60]!r} is not a count of GPUs", "write it like gpu:a100:4")
        gpus[fields[0] if fields else ""] += number
    return tuple(sorted((+gpus).items()))


def _gres_from_tres(tres: str) -> str | None:
    """Write the GPUs of a CfgTRES value as Gres does, or return None if it lists none.

    It lists GPUs only if the site accounts for them. `gres/gpu` counts all, whatever their type.
    """
    counts = {kind: int(number) for kind, number in _TRES_GPUS.findall(tres)}
    total = counts.pop("", 0)
    counts[""] = max(0, total - sum(counts.values()))
    return ",".join(f"gpu{kind}:{number}" for kind, number in counts.items() if number) or None


def node_from(record: Record, authority: int) -> SlurmNode:
    cpus = _number(record, "cputot", "cpus", "procs")
    sockets = _number(record, "socketsperboard", "sockets")
    cores, threads = _number(record, "corespersocket"), _number(record, "threadspercore")
    boards = _number(record, "boards") or 1
    if sockets and authority < 2:
        sockets *= boards
    elif sockets and cpus == sockets * boards * (cores or 1) * (threads or 1):
        sockets *= boards  # Older controllers give the sockets of one board.
    gres = record.get("gres", "" if authority == 1 else _gres_from_tres(record.get("cfgtres", "")))
    reserved = _value(record, "cpuspeclist")
    memory = _number(record, "realmemory")
    configured = authority == 1 or (authority == 2 and memory is not None)
    return SlurmNode(
        cpus=cpus,
        sockets=sockets or (1 if authority == 1 and cores and not cpus else None),
        cores_per_socket=cores,
        threads=threads,
        effective_cpus=_number(record, "cpuefctv"),
        reserved_cores=_number(record, "corespeccount"),
        reserved_cpus=_cpus(reserved) if reserved else None,
        memory_mb=memory,
        counts_memory=(memory or 1) > 1 if configured else None,
        reserved_mb=_number(record, "memspeclimit"),
        gpus=None if gres is None else gpus_in(gres),
        features=_words(_value(record, "availablefeatures", "features", "feature")) or None,
        architecture=_value(record, "arch"),
        partitions=_words(_value(record, "partitions")) or None,
        authority=authority,
    )


def partition_from(record: Record) -> Partition:
    sharing = (_value(record, "oversubscribe", "shared") or "").upper()
    return Partition(
        nodes=_value(record, "nodes") or "",
        default=record.get("default", "").upper() == "YES",
        max_seconds=parse_time(_value(record, "maxtime") or "0") or None,
        max_cpus=_number(record, "maxcpuspernode"),
        max_memory_mb=_number(record, "maxmempernode"),
        max_mb_per_cpu=_number(record, "maxmempercpu"),
        exclusive=sharing == "EXCLUSIVE" or record.get("exclusive", "").upper() == "NODE",
    )


def add_node(nodes: dict[str, SlurmNode], name: str, node: SlurmNode) -> None:
    """Store a node's record. If it has two, the less authoritative one only fills in gaps."""
    if name in nodes:
        lesser, greater = sorted([nodes[name], node], key=lambda each: each.authority)
        given: dict[str, Any] = {k: v for k, v in greater._asdict().items() if v is not None}
        node = lesser._replace(**given)
    nodes[name] = node
