"""Parse saved GPU lists: nvidia-smi in its various forms, rocm-smi and PyTorch's collect_env."""

import re
from collections.abc import Iterable, Iterator

from hpcfit.core.units import MIB
from hpcfit.hardware.facts import Accelerator, Evidence, TwoMachinesError
from hpcfit.hardware.parsers.nvidia_topo import read_topo
from hpcfit.hardware.parsers.text import one_line

_CUT = "..."
_TABLE_ROW = re.compile(
    r"\| *(\d{1,3}) +([^|\n]{1,60}?) +(?:On|Off|N/A|WDDM|TCC) *\| *[0-9A-Fa-f]{4,8}:[^\n]*"
    r"(?:\s*\|[^|\n]*\|[^|\n]*?(?:MiB */ *(\d{1,9}) *MiB)? *\|)?",
    re.ASCII,
)
_MIG_ON = re.compile(r"\| +Enabled\*? +\|")
_LISTED = re.compile(
    r"(?:^ *|configuration *: *)GPU (\d{1,3}): +([^\n(]{1,80})(?:\(UUID[^\n]*)?$"
    r"((?:\s+MIG +\S+ +Device[^\n]*)*)",
    re.ASCII | re.MULTILINE,
)
_QUERY_TITLE = re.compile(r"^ *(?:[\w.]+(?: \[[^\]\n]+\])?, +)*name(?:, +[^,\n]+)*$", re.MULTILINE)
_AMD_MODEL = re.compile(r"GPU models and configuration *: *([^\n(]{1,80})\(gfx")
_AMD_DOMAIN = re.compile(r"GPU[\[ ](\d{1,3})\]? *: *\(Topology\) Numa Node: *(-?\d{1,4})", re.ASCII)

_Numbered = Iterator[tuple[str, Accelerator]]


def _table(text: str) -> _Numbered:
    for index, name, megabytes in _TABLE_ROW.findall(text) if "|" in text else ():
        memory = int(megabytes) * MIB if megabytes else None
        yield index, Accelerator("nvidia", one_line(name), memory)


def _listed(text: str) -> _Numbered:
    """Parse `nvidia-smi -L`. Look for its markers first, as a training log may print `GPU 0:`."""
    if "(UUID" in text or "GPU models and configuration" in text:
        for index, name, slices in _LISTED.findall(text):
            names = tuple(f"MIG {size}" for size in re.findall(r"MIG +(\S+)", slices))
            yield index, Accelerator("nvidia", one_line(name), slices=names)


def _queried(text: str) -> _Numbered:
    """Parse `nvidia-smi --query-gpu=name,memory.total --format=csv`."""
    title = _QUERY_TITLE.search(text) if "memory.total [MiB]" in text else None
    names = [name.strip() for name in title[0].split(",")] if title else []
    rows = text[title.end() :].split("\n") if title else []
    for index, row in enumerate(filter(str.strip, rows)):
        cells = dict(zip(names, row.split(","), strict=False))
        memory = re.fullmatch(r" *([0-9]{1,9})( MiB)? *", cells.get("memory.total [MiB]", ""))
        if not memory or len(cells) < len(names):
            return
        yield str(index), Accelerator("nvidia", one_line(cells["name"]), int(memory[1]) * MIB)


def _amd(text: str) -> _Numbered:
    for index, domain in _AMD_DOMAIN.findall(text) if "(Topology)" in text else ():
        yield index, Accelerator("amd", domains=(int(domain),) if int(domain) >= 0 else ())


def _another_machine() -> TwoMachinesError:
    return TwoMachinesError("these GPUs differ from those listed before", "name one node's outputs")


def _merged(first: Accelerator, second: Accelerator) -> Accelerator:
    # nvidia-smi's table truncates long names, so one name may be a prefix of the other.
    short, full = sorted((first.model or "", second.model or ""), key=lambda n: len(n.rstrip(".")))
    if not full.startswith(short.removesuffix(_CUT).strip()):
        raise _another_machine()
    pairs = zip(first._replace(model=None), second._replace(model=None), strict=True)
    if any(one and other and one != other for one, other in pairs):
        raise _another_machine()
    given = {name: value for name, value in second._asdict().items() if value}
    return first._replace(**given)._replace(model=full or None)


def _in_order(numbered: Iterable[tuple[str, Accelerator]]) -> list[Accelerator]:
    """Return one merged record per GPU index, because a log may show each GPU many times."""
    gpus: dict[str, Accelerator] = {}
    for index, gpu in numbered:
        gpus[index] = _merged(gpus.get(index, gpu), gpu)
    return list(gpus.values())


def read_gpus(text: str, evidence: Evidence) -> None:
    outputs = {
        "nvidia-smi": _in_order(_table(text)) or _in_order(_queried(text)),
        "nvidia-smi -L": _in_order(_listed(text)),
        "nvidia-smi topo -m": read_topo(text),
        "rocm-smi --showtopo": _in_order(_amd(text)),
    }
    for source, gpus in outputs.items():
        if not gpus:
            continue
        known = evidence.accelerators or gpus
        if len(known) != len(gpus):
            raise _another_machine()
        evidence.accelerators, evidence.sources[source] = list(map(_merged, known, gpus)), None
    if outputs["nvidia-smi"] and _MIG_ON.search(text):
        evidence.warnings.append("MIG is on; its slices are counted only from `nvidia-smi -L`")
    if model := _AMD_MODEL.search(text):
        evidence.amd_model, evidence.sources["collect_env"] = one_line(model[1]), None


def with_slices(gpus: list[Accelerator]) -> list[Accelerator]:
    """Replace split GPUs by their MIG slices, as Slurm counts them.

    Also trim a truncated model name to its whole words.
    """
    counted = []
    for gpu in gpus:
        if gpu.model and gpu.model.endswith(_CUT):
            name = re.sub(r"\W*\w*$", "", gpu.model.removesuffix(_CUT))
            gpu = gpu._replace(model=name if re.search(r"\d", name) else None)
        slices = [gpu._replace(model=name, memory=None, slices=()) for name in gpu.slices]
        counted += slices or [gpu]
    return counted
