"""Picking one kind of node, and its partition, out of a cluster."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from hpcfit.core.errors import InputError, closest
from hpcfit.core.units import MIB, format_size
from hpcfit.core.words import count
from hpcfit.hardware.facts import Evidence, SlurmNode
from hpcfit.hardware.parsers.hostlist import MAX_HOSTS, expand_hosts, host_count, too_many_hosts
from hpcfit.hardware.shape import slurm_shape

_SAME_MEMORY = 1.02  # Identical nodes report slightly different amounts of memory.
_MOST_LISTED = 30


class Choice(NamedTuple):
    node: SlurmNode | None
    name: str | None
    partition: str | None
    warnings: list[str]


def choose(evidence: Evidence, partition: str | None, host: str | None) -> Choice:
    """Return the node that `partition` and `host` select. Refuse a mix of different nodes."""
    if not evidence.nodes:
        if not (evidence.processor or evidence.numa or evidence.accelerators or evidence.amd_model):
            raise InputError("no node is described", "add the output of `scontrol show node`")
        if partition and evidence.partitions:
            _known("partition", partition, evidence.partitions)
        return Choice(None, host or partition, partition, [])
    hosts = _hosts_of(evidence, partition) if partition else list(evidence.nodes)
    hosts = hosts if host else _best_known(evidence, hosts)
    kinds = _kinds(evidence, hosts)
    warnings = []
    if host:
        host = host if host in evidence.nodes else host.partition(".")[0]
        _known("node", host, evidence.nodes)
        if host not in hosts:
            cause = f"{host} is not in the partition {partition}"
            raise InputError(cause, f"pick one of\n{_listing(evidence, kinds)}", where="--host")
        if partition and len(kinds) > 1:
            warnings.append(
                f"{partition} has {len(kinds)} kinds of node; if the GPU type does not single"
                " this one out, set site.constraint"
            )
        hosts = [host]
    elif len(kinds) > 1:
        cause = f"there are {len(kinds)} kinds of node{f' in {partition}' if partition else ''}"
        raise InputError(cause, f"pick one with --host\n{_listing(evidence, kinds)}")
    smallest = min(hosts, key=lambda name: _megabytes(evidence.nodes[name]))
    node = evidence.nodes[smallest]
    if any(evidence.nodes[name].features != node.features for name in hosts):
        shared = set.intersection(*(set(evidence.nodes[name].features or ()) for name in hosts))
        node = node._replace(features=tuple(sorted(shared)))
    name = host or partition or hosts[0] or None
    if not partition:
        holders = _partitions_with(evidence, hosts)
        usual = [each for each in holders if each in evidence.partitions]
        usual = [each for each in usual if evidence.partitions[each].default] or holders
        if len(usual) == 1:
            partition = usual[0]
        elif usual:
            warnings.append(f"choose a partition with --partition: {_some(usual)}")
    return Choice(node, name, partition, warnings)


def _best_known(evidence: Evidence, hosts: list[str]) -> list[str]:
    """Return the hosts with the most detailed records.

    A user who gives some nodes in full, beside sinfo's table of all nodes, means those nodes.
    """
    nodes = evidence.nodes
    described = [host for host in hosts if nodes[host].authority >= 0]
    return described or [host for host in hosts if slurm_shape(nodes[host])] or hosts


def _some(names: Collection[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(list(names)[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def _known(what: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        meant = closest(name, list(names)[:2000])
        fix = f"write {meant}" if meant else f"pick one of {_some(names)}"
        raise InputError(f"there is no {what} {name}", fix)


def _hosts_of(evidence: Evidence, partition: str) -> list[str]:
    listed = {name: None for node in evidence.nodes.values() for name in node.partitions or ()}
    if not listed and not evidence.partitions:
        # The input mentions no partitions, so trust the name that the user gave.
        return list(evidence.nodes)
    _known("partition", partition, dict.fromkeys(evidence.partitions) | listed)
    members = _members(evidence, partition) if partition in evidence.partitions else set()
    hosts = [
        name
        for name, node in evidence.nodes.items()
        if name in members or partition in (node.partitions or ())
    ]
    if not hosts:
        fix = "pick another partition, or add the output that describes its nodes"
        raise InputError(f"no node of the partition {partition} is described", fix)
    return hosts


def _members(evidence: Evidence, partition: str) -> Collection[str]:
    listed = evidence.partitions[partition].nodes
    if listed.upper() == "ALL":
        return evidence.nodes.keys()
    members = set(expand_hosts(listed))
    sets = [evidence.node_sets[name] for name in members if name in evidence.node_sets]
    if sum(host_count(hosts) for hosts, _ in sets) > MAX_HOSTS:
        raise too_many_hosts()
    if any(hosts.upper() == "ALL" for hosts, _ in sets):
        return evidence.nodes.keys()
    members.update(host for hosts, _ in sets for host in expand_hosts(hosts))
    if features := {feature for _, feature in sets if feature}:
        nodes = evidence.nodes.items()
        members.update(name for name, node in nodes if features.intersection(node.features or ()))
    return members


def _partitions_with(evidence: Evidence, hosts: list[str]) -> list[str]:
    """Return the partitions that contain all of these hosts."""
    lists = dict.fromkeys(evidence.nodes[host].partitions for host in hosts)
    if None not in lists:
        return sorted(set.intersection(*(set(names or ()) for names in lists)))
    work = sum(host_count(each.nodes) for each in evidence.partitions.values())
    if evidence.node_sets:
        in_sets = sum(host_count(hosts) for hosts, _ in evidence.node_sets.values())
        work += len(evidence.partitions) * (len(evidence.nodes) + in_sets)
    if work > MAX_HOSTS:
        # A search would take too long, so return all and let the user name one.
        return list(evidence.partitions)
    members = {name: _members(evidence, name) for name in evidence.partitions}
    return [
        name
        for name, held in members.items()
        if len(held) >= len(evidence.nodes) or all(host in held for host in hosts)
        if hosts[0] in held
    ]


def _megabytes(node: SlurmNode) -> int:
    return (node.memory_mb or 0) - (node.reserved_mb or 0)


def _kinds(evidence: Evidence, hosts: list[str]) -> list[list[str]]:
    """Group the hosts by the cores, GPUs and memory that a job would get on them."""
    shape_of = lru_cache(maxsize=1024)(slurm_shape)
    shapes: dict[object, list[str]] = {}
    for host in hosts:
        node = evidence.nodes[host]
        shapes.setdefault((shape_of(node), node.gpus), []).append(host)
    kinds: list[list[str]] = []
    for members in shapes.values():
        ceiling = None
        for host in sorted(members, key=lambda name: _megabytes(evidence.nodes[name])):
            if ceiling is None or _megabytes(evidence.nodes[host]) > ceiling:
                ceiling = _megabytes(evidence.nodes[host]) * _SAME_MEMORY
                kinds.append([])
            kinds[-1].append(host)
    return kinds


def _listing(evidence: Evidence, kinds: list[list[str]]) -> str:
    lines = []
    for hosts in sorted(kinds, key=len, reverse=True)[:_MOST_LISTED]:
        node = evidence.nodes[hosts[0]]
        facts = []
        if shape := slurm_shape(node):
            threads = f" of {shape.threads} threads" if (shape.threads or 1) > 1 else ""
            facts.append(count(shape.cores - shape.reserved, "core") + threads)
        if node.memory_mb:
            facts.append(format_size(_megabytes(node) * MIB))
        facts += [f"{number} × {kind or 'GPU'}" for kind, number in node.gpus or ()]
        lines.append(f"    --host {hosts[0]:<12} {count(len(hosts), 'node')}: {', '.join(facts)}")
    if len(kinds) > _MOST_LISTED:
        lines.append(f"    and {len(kinds) - _MOST_LISTED:,} rarer kinds")
    return "\n".join(lines)
