"""What sinfo's tables say about nodes and partitions."""

import re

from hpcfit.core.errors import InputError
from hpcfit.hardware.facts import Evidence, SlurmNode
from hpcfit.hardware.parsers.hostlist import MAX_HOSTS, expand_hosts, host_count, too_many_hosts
from hpcfit.hardware.parsers.sinfo_table import Row, read_rows
from hpcfit.hardware.parsers.slurm_records import add_node, node_from, partition_from

_AUTHORITY = -1
# Maps each column to its key in Slurm's records, and to the node file key that depends on it.
_COUNTS = {
    "CPUS": ("cpus", "cores"),
    "SOCKETS": ("sockets", "cores"),
    "CORES": ("corespersocket", "cores"),
    "THREADS": ("threadspercore", "cores"),
    "MEMORY": ("realmemory", "memory"),
}
_LEAST = "sinfo shows the least of several kinds of node"
_NARROW = "sinfo may have cut it off at the column's width"


def _hosts(row: Row) -> str:
    """Return the row's host list. If it was truncated, keep only the hosts that are certain."""
    listed = row.cells.get("NODELIST") or row.cells.get("HOSTNAMES", "")
    if listed.count("[") > listed.count("]"):
        before, _, inside = listed.rpartition("[")
        whole = re.match(r"(.*\d)[,-]", inside)
        return f"{before}[{whole[1]}]" if whole else before
    return listed


def _node(row: Row) -> SlurmNode:
    cells, record, uncertain = dict(row.cells), {}, {}
    shape = cells.get("S:C:T", "").split(":")
    if len(shape) == 3 and all(shape):
        cells |= dict(zip(("SOCKETS", "CORES", "THREADS"), shape, strict=True))
    if "CPUS(A/I/O/T)" in cells and host_count(_hosts(row)) == 1:
        cells.setdefault("CPUS", cells["CPUS(A/I/O/T)"].rpartition("/")[2])
    # With `+`, each count is a minimum over different nodes, so together they may fit no node.
    if cells.get("CPUS", "").endswith("+"):
        cells.pop("SOCKETS", None)
        cells.pop("CORES", None)
    for title, (name, key) in _COUNTS.items():
        if title in cells:
            record[name] = cells[title].rstrip("+")
            if cells[title].endswith("+"):
                uncertain[key] = _LEAST
            elif title == "MEMORY" and title in row.full:
                uncertain[key] = _NARROW
    if "GRES" in cells:
        gres = re.sub(r"\([^)]*\)?", "", cells["GRES"])
        # A GPU type without a count means that the column was truncated.
        counted = not re.search(r"(^|,)gpu:(?!([^,]*:)?\d+(,|$))", gres)
        if counted:
            record["gres"] = gres
        if not counted or ("GRES" in row.full and "(" not in cells["GRES"]):
            uncertain["gpus"] = _NARROW
    record["features"] = cells.get("AVAIL_FEATURES") or cells.get("FEATURES", "")
    node = node_from(record, _AUTHORITY)
    counts_memory = node.memory_mb > 1 if node.memory_mb and "memory" not in uncertain else None
    return node._replace(uncertain=tuple(uncertain.items()) or None, counts_memory=counts_memory)


def _add(evidence: Evidence, host: str, node: SlurmNode, partition: str) -> None:
    known = evidence.nodes.get(host)
    partitions = {*(known.partitions or () if known else ()), partition} - {""}
    # A row that summarises different nodes must not replace an exact record.
    if known and node.uncertain and not known.uncertain and known.cpus and known.memory_mb:
        node = SlurmNode(gpus=node.gpus, authority=_AUTHORITY)
    elif known and known.uncertain and not node.uncertain and node.cpus and node.memory_mb:
        node = node._replace(uncertain=())
    add_node(evidence.nodes, host, node._replace(partitions=tuple(sorted(partitions)) or None))


def _add_partition(evidence: Evidence, cells: dict[str, str]) -> str:
    name = cells.get("PARTITION", "")
    record = {
        "default": "YES" * name.endswith("*"),
        "maxtime": cells.get("TIMELIMIT", "").rstrip(":-"),
        "maxcpuspernode": cells.get("MAX_CPUS_PER_NODE", ""),
        "oversubscribe": "EXCLUSIVE" * cells.get("OVERSUBSCRIBE", "").startswith("EXCL"),
    }
    if name := name.rstrip("*"):
        found, known = partition_from(record), evidence.partitions.get(name)
        given = {key: value for key, value in known._asdict().items() if value} if known else {}
        evidence.partitions[name] = found._replace(**given)
    return name


def read_sinfo(text: str, evidence: Evidence) -> bool:
    """Add sinfo's tables to the evidence, and return whether the text had any."""
    rows, named = list(read_rows(text)), 0
    for number, row in enumerate((row for row in rows if row.cells), 1):
        try:
            partition, node = _add_partition(evidence, row.cells), _node(row)
            named += host_count(_hosts(row))
            if max(named, len(evidence.nodes)) > MAX_HOSTS:
                raise too_many_hosts()
            # A row without host names gets a made-up name, so that --host can select it.
            unnamed = partition if len(rows) == 1 else f"{partition or 'row'}-{number}"
            for host in expand_hosts(_hosts(row)) if _hosts(row) else [unnamed]:
                _add(evidence, host, node, partition)
        except InputError as error:
            error.where = str(row.line)
            raise
        evidence.sources["sinfo"] = None
    if skipped := [str(row.line) for row in rows if not row.cells]:
        evidence.warnings.append(f"lines that do not fit sinfo's header: {', '.join(skipped[:9])}")
    return bool(rows)
