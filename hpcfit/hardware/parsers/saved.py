"""Read saved command outputs, recognising each by its content. One file may hold several."""

import json
import re
import sys
from collections.abc import Sequence
from copy import copy
from typing import Any

from hpcfit.core.errors import InputError
from hpcfit.core.files import decode_text
from hpcfit.core.notes import say
from hpcfit.core.units import MIB
from hpcfit.hardware.facts import Evidence, TwoMachinesError
from hpcfit.hardware.parsers.gpu_outputs import read_gpus, with_slices
from hpcfit.hardware.parsers.lscpu import json_fields, read_lscpu, text_fields
from hpcfit.hardware.parsers.numactl import read_numactl
from hpcfit.hardware.parsers.slurm_json import read_slurm_json
from hpcfit.hardware.parsers.slurm_text import read_slurm_text
from hpcfit.hardware.parsers.text import plain_text

MAX_BYTES = 256 * MIB
FORMATS = (
    "`scontrol show node` (text, one-line or JSON), `scontrol show partition`, `slurmd -C`,"
    " `sinfo` with its header, slurm.conf, `lscpu` (text or JSON, in English), `numactl -H`,"
    " `nvidia-smi`, `nvidia-smi topo -m` or PyTorch's collect_env"
)
_JSON_START = re.compile(r'^ *\{\s*"', re.MULTILINE)


def read_saved(paths: Sequence[str]) -> Evidence:
    """Read and merge files, where `-` is standard input. Skip unreadable ones with a warning."""
    evidence, failures = Evidence(), []
    for path in paths:
        # Parse into a copy, so that a file that fails halfway leaves the evidence unchanged.
        trial = Evidence(**{name: copy(value) for name, value in vars(evidence).items()})
        try:
            read_output(plain_text(decode_text(_content(path))), trial)
            evidence = trial
        except InputError as error:
            name = "standard input" if path == "-" else path
            error.where = ":".join(filter(None, [name, error.where]))
            if isinstance(error, TwoMachinesError):
                raise
            failures.append(error)
    if len(failures) == len(paths):
        for failure in failures[:-1]:
            say(f"error: {failure}")
        raise failures[-1]
    evidence.warnings[:0] = [f"left out {failure}" for failure in failures]
    evidence.accelerators = evidence.accelerators and with_slices(evidence.accelerators)
    return evidence


def _content(path: str) -> bytes:
    try:
        if path == "-":
            content = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with open(path, "rb") as file:
                content = file.read(MAX_BYTES + 1)
    except OSError as error:
        fix = "check the path; a partition's name goes after --partition"
        raise InputError(f"cannot read it: {error.strerror}", fix) from None
    if len(content) > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES // MIB} MiB", "save one node's output")
    return content


def read_output(text: str, evidence: Evidence) -> None:
    """Add what a text says to the evidence."""
    earlier, evidence.sources = evidence.sources, {}
    documents, text = _split_json(text)
    for document in documents:
        read_slurm_json(document, evidence)
    if text.strip():
        read_slurm_text(text, evidence)
    for fields in [text_fields(text), *(json_fields(each.get("lscpu")) for each in documents)]:
        if processor := read_lscpu(fields):
            if evidence.processor not in (None, processor):
                raise TwoMachinesError(
                    "this is lscpu of a second machine", "name one node's outputs"
                )
            evidence.processor, evidence.sources["lscpu"] = processor, None
    if listing := read_numactl(text):
        if evidence.numa and evidence.numa.domain_cpus != listing.domain_cpus:
            raise TwoMachinesError("this is numactl of a second machine", "name one node's outputs")
        evidence.numa, evidence.sources["numactl -H"] = listing, None
    read_gpus(text, evidence)
    if not evidence.sources:
        cause = "no node is described here" if text.strip() or documents else "it is empty"
        raise InputError(cause, f"give the output of {FORMATS}")
    evidence.sources = earlier | evidence.sources


def _split_json(text: str) -> tuple[list[dict[str, Any]], str]:
    """Return the JSON objects that start a line, and the remaining text.

    Blank lines replace the objects, so that the text keeps its line numbers.
    """
    documents, rest, position = [], [], 0
    while match := _JSON_START.search(text, position):
        start = text.index("{", match.start())
        try:
            document, end = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = f"the JSON is broken or cut short ({getattr(error, 'msg', 'out of range')})"
            where = str(getattr(error, "lineno", ""))
            raise InputError(cause, "save the whole output again", where=where) from None
        documents.append(document)
        rest += [text[position:start], "\n" * text.count("\n", start, end)]
        position = end
    return documents, "".join([*rest, text[position:]])
