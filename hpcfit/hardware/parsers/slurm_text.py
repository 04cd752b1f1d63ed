"""Text from scontrol, `slurmd -C`, slurm.conf and sinfo."""

import re
from collections import ChainMap
from collections.abc import Iterator

from hpcfit.core.errors import InputError
from hpcfit.hardware.facts import Evidence, SlurmNode
from hpcfit.hardware.parsers.hostlist import MAX_HOSTS, expand_hosts, host_count, too_many_hosts
from hpcfit.hardware.parsers.sinfo import read_sinfo
from hpcfit.hardware.parsers.slurm_records import (
    Record,
    add_node,
    gpus_in,
    node_from,
    partition_from,
)

_STARTS = ("nodename", "partitionname", "nodeset")
_START = re.compile(rf"\s*(?:{'|'.join(_STARTS)})\s*=", re.IGNORECASE)
# Do not skip spaces after a bare `=`: scontrol prints empty values (`AllocTRES= CapWatts=n/a`).
_PAIR = re.compile(r'(?<!\S)(\w+)(?:\s+=\s*|=)("[^"]*"|\S*)', re.ASCII)
_FREE_TEXT = ("reason", "comment", "extra")
_SELECT = re.compile(r"^ *SelectType *= *(select/\w+)", re.IGNORECASE | re.MULTILINE)
_CONF = re.compile(r"^ *(?:PartitionName|ClusterName) *=", re.IGNORECASE | re.MULTILINE)
_INCLUDE = re.compile(r"^ *include +(\S+) *$", re.IGNORECASE | re.MULTILINE)
_GRES = re.compile(r"(?:Gres=|(\S+) +)(\S+)")


def read_slurm_text(text: str, evidence: Evidence) -> None:
    defaults: dict[str, dict[str, str]] = {start: {} for start in _STARTS}
    named = 0
    any_record, in_conf = False, bool(_CONF.search(text))
    for line, own in _records(text):
        start = next(iter(own))
        name, any_record = own[start], True
        # A record with AllowGroups comes from scontrol, so there DEFAULT is a real partition name.
        if name.upper() == "DEFAULT" and "allowgroups" not in own:
            defaults[start] |= own
            continue
        record = ChainMap(own, defaults[start]) if defaults[start] else own
        try:
            if start == "partitionname":
                evidence.partitions[name] = partition_from(record)
                source = "scontrol show partition" if "totalnodes" in own else "slurm.conf"
                evidence.sources[source] = None
            elif start == "nodeset":
                evidence.node_sets[name] = record.get("nodes", ""), record.get("feature", "")
            elif not _from_gres_conf(own):
                named += host_count(name)
                if max(named, len(evidence.nodes)) > MAX_HOSTS:
                    raise too_many_hosts()
                source, authority = _format(record, in_conf=in_conf)
                evidence.sources[source] = None
                node = node_from(record, authority)
                for host in expand_hosts(name):
                    add_node(evidence.nodes, host, node)
        except InputError as error:
            error.where = str(line)
            raise
    if select := _SELECT.search(text):
        evidence.select_type = select[1].lower()
    if included := _INCLUDE.findall(text)[:5]:
        evidence.warnings.append(f"included files are read only if named: {', '.join(included)}")
    if not read_sinfo(text, evidence) and not any_record:
        _read_gres_lines(text, evidence)


def _from_gres_conf(record: Record) -> bool:
    return "cpus" not in record and any(key in record for key in ("name", "autodetect", "file"))


def _format(record: Record, *, in_conf: bool) -> tuple[str, int]:
    if "cputot" in record or "arch" in record:
        return "scontrol show node", 2
    # `slurmd -C` prints a line in slurm.conf's format, but it may omit Gres on a node with GPUs.
    if "uptime" in record or (
        not in_conf and "socketsperboard" in record and "state" not in record
    ):
        return "slurmd -C", 0
    return "slurm.conf", 1


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield lines with their numbers, joining those that end in a backslash to the next."""
    held: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        if "\\" in line and line.partition("#")[0].rstrip().endswith("\\"):
            held.append(line.partition("#")[0].rstrip()[:-1])
        elif held:
            yield number - len(held), "".join([*held, line])
            held = []
        elif line:
            yield number, line
    if held:
        yield number + 1 - len(held), "".join(held)


def _records(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each record with its first line's number. scontrol spreads a record over many lines."""
    first = 0
    record: dict[str, str] = {}
    for number, line in _lines(text):
        if _START.match(line):
            if record:
                yield first, record
            first, record = number, {}
        elif not record:
            continue
        from_controller = "cputot" in record or "CPUTot=" in line
        for key, value in _PAIR.findall(line if from_controller else line.partition("#")[0]):
            key = key.lower()
            if from_controller and key in _FREE_TEXT:
                break
            if record or key in _STARTS:
                record.setdefault(key, value.strip('"'))
    if record:
        yield first, record


def _read_gres_lines(text: str, evidence: Evidence) -> None:
    """Read GPU counts from headerless `sinfo -o "%N %G"`, or from grepped lines of scontrol."""
    named = 0
    if "gpu:" not in text:
        return
    for _, line in _lines(text):
        match = _GRES.fullmatch(line.strip())
        if match and (match[2] in ("gpu", "(null)") or re.search(r"(^|,)gpu:\w", match[2])):
            named += host_count(match[1] or "")
            if named > MAX_HOSTS:
                raise too_many_hosts()
            evidence.sources["Slurm's Gres"] = None
            for host in expand_hosts(match[1]) if match[1] else [""]:
                add_node(evidence.nodes, host, SlurmNode(gpus=gpus_in(match[2])))
