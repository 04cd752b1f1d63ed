"""The output of `lscpu` and `lscpu -J`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from hpcfit.core.cpulist import MAX_CPUS, parse_cpus
from hpcfit.core.errors import InputError
from hpcfit.hardware.facts import Processor, TwoMachinesError
from hpcfit.hardware.parsers.text import one_line

_Fields = Iterable[tuple[str, str]]
_DOMAIN = re.compile(r"NUMA node(\d{1,4}) CPU\(s\)", re.ASCII)
_WRAPS = re.compile(r"Flags|On-line CPU\(s\) list|NUMA node\d+ CPU\(s\)")
_NOT_X86 = re.compile(r"aarch|arm|ppc|power|s390|riscv|neoverse", re.IGNORECASE)


def text_fields(text: str) -> _Fields:
    """Return lscpu's (name, value) pairs, joining wrapped lines.

    On a terminal, lscpu wraps long values even in the middle of a word.
    """
    fields: list[tuple[str, list[str]]] = []
    wrapping = False
    for line in text.splitlines() if "CPU(s)" in text else ():
        name, colon, value = line.partition(":")
        if wrapping and line.strip() and (not colon or line.lstrip()[0] in "0123456789,-"):
            piece = line.strip()
            if fields[-1][0] == "Flags" or re.fullmatch(r"[\d,:-]+", piece):
                fields[-1][1].append(piece)
                continue
        if colon:
            fields.append((one_line(name), [value.strip()]))
        wrapping = bool(colon and _WRAPS.fullmatch(fields[-1][0]))
    return [(name, "".join(pieces)) for name, pieces in fields]


def json_fields(entries: Any) -> Iterator[tuple[str, str]]:
    pending = [entries]
    while pending:
        entry = pending.pop()
        if isinstance(entry, list):
            pending += entry[::-1]
        elif isinstance(entry, dict):
            name, data = entry.get("field"), entry.get("data")
            if isinstance(name, str):
                yield name.rstrip(": "), str(data) if isinstance(data, str | int) else ""
            pending.append(entry.get("children"))


def read_lscpu(pairs: _Fields) -> Processor | None:
    fields: dict[str, str] = {}
    for name, value in pairs:
        if fields.setdefault(name, value) != value and name == "CPU(s)":
            raise TwoMachinesError("it holds lscpu of two different machines", "keep one of them")

    def number(name: str) -> int | None:
        value = fields.get(name, "")
        return int(value) or None if re.fullmatch(r"\d{1,9}", value, re.ASCII) else None

    cpus, threads = number("CPU(s)"), number("Thread(s) per core")
    sockets, per_socket = number("Socket(s)"), number("Core(s) per socket")
    if not cpus or not (threads or sockets or "Architecture" in fields):
        return None
    if cpus > MAX_CPUS:
        raise InputError(f"a node has at most {MAX_CPUS:,} CPUs", "save lscpu's output again")
    cpus = len(parse_cpus(fields.get("On-line CPU(s) list", ""))) or cpus
    cores = sockets * per_socket if sockets and per_socket else None
    # On a hybrid CPU only some cores have two threads, so allow a range. A core count outside that
    # range is incomplete, so derive it from the CPUs.
    if threads and not (cores and cores <= cpus <= cores * threads):
        cores = max(1, cpus // threads)
    domains: dict[int, tuple[int, ...]] = {}
    for name, value in fields.items():
        if (match := _DOMAIN.fullmatch(name)) and sum(map(len, domains.values())) <= cpus:
            domains[int(match[1])] = parse_cpus(value)
    domains = {domain: ids for domain, ids in sorted(domains.items()) if ids}
    listed = [cpu for ids in domains.values() for cpu in ids]
    if not len(listed) == len(set(listed)) == cpus:
        domains = {}  # The NUMA lists are incomplete, so ignore them.
    model = one_line(fields.get("Model name", "")).strip("-") or None
    x86 = not _NOT_X86.match(fields.get("Architecture") or model or "")
    flags = fields.get("Flags")
    first, guessed = one_id_per_core(domains, cpus, cores, x86=x86)
    return Processor(
        cpus=cpus,
        cores=cores if cores and cores <= cpus else None,
        sockets=sockets,
        model=model,
        avx512="avx512" in flags if flags and x86 else None if x86 else False,
        domain_cpus=domains,
        domain_cores=first,
        siblings_guessed=guessed,
    )


def one_id_per_core(
    domains: dict[int, tuple[int, ...]], cpus: int, cores: int | None, *, x86: bool
) -> tuple[dict[int, tuple[int, ...]], bool]:
    """Return the id of each core's first thread by NUMA domain, and whether that is a guess."""
    if not cores or cpus % cores:
        return {}, False
    threads = cpus // cores
    if threads == 1:
        return domains, False
    # x86 numbers every core's first thread before any second one. The lists can confirm that only
    # if there are several domains.
    low = {domain: tuple(cpu for cpu in ids if cpu < cores) for domain, ids in domains.items()}
    if x86 and all(len(low[domain]) * threads == len(ids) for domain, ids in domains.items()):
        return low, len(domains) == 1
    # POWER and many virtual machines give a core's threads consecutive ids.
    return {domain: ids[::threads] for domain, ids in domains.items()}, x86
