"""The output of `nvidia-smi topo -m`."""

import re

from hpcfit.core.cpulist import parse_cpus
from hpcfit.hardware.facts import Accelerator, TwoMachinesError

_GPU = re.compile(r"GPU\d{1,3}", re.ASCII)
_IDS = re.compile(r"\d[\d,-]{0,9999}", re.ASCII)
_COLUMNS = ("CPU Affinity", "NUMA Affinity", "GPU NUMA ID")


def read_topo(text: str) -> list[Accelerator] | None:
    """Return the GPUs in the matrix. Cells are recognised by content, since pasting loses tabs."""
    header: list[str] = []
    rows: dict[str, list[str]] = {}
    for line in text.splitlines() if "GPU0" in text else ():
        cells = line.rpartition("opology:")[2].split()  # collect_env may put a title in front.
        if not cells or not _GPU.fullmatch(cells[0]):
            continue
        if "X" in cells and header:
            if rows.setdefault(cells[0], cells[1:]) != cells[1:]:
                raise TwoMachinesError("it holds two different GPU matrices", "keep one of them")
        elif not header and cells[0] == "GPU0" and "X" not in cells:
            header = cells if cells[1:2] == ["GPU1"] or "Affinity" in cells else []
    if not rows:
        return None
    title = " ".join(header)
    columns = sum(column in title for column in _COLUMNS)
    devices = header.index("CPU") if "CPU" in header else len(header)
    names = dict.fromkeys(filter(_GPU.fullmatch, header[:devices])) | dict.fromkeys(rows)
    return [_accelerator(rows.get(name, [])[devices:], columns) for name in names]


def _accelerator(cells: list[str], columns: int) -> Accelerator:
    # Inside a job, the CPU column is blank for a GPU that none of the job's CPUs is next to.
    if len(cells) == columns - 1 and cells and cells[0].isdecimal():
        cells = ["", *cells]
    cpus, domains = (
        parse_cpus(cell) if _IDS.fullmatch(cell) else () for cell in [*cells[:columns], "", ""][:2]
    )
    return Accelerator("nvidia", domains=domains, near_cpus=cpus)
