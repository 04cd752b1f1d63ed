"""What a task does to get its data."""

import math
import os
import re
from typing import Any

from hpcfit.core.archives import ARCHIVE_ENDINGS, archive_kind
from hpcfit.core.units import MIB
from hpcfit.model.plan import Plan
from hpcfit.model.words import Variable, as_path, expand_here
from hpcfit.records import variables
from hpcfit.render.container import container_runtime
from hpcfit.render.quoting import quote, shell_path

# The script's `case` tries these patterns in order. It adds a slash to a folder's path.
_PATTERNS = {
    "folder": "*/",
    **{kind: "*" + " | *".join(endings) for kind, endings in ARCHIVE_ENDINGS.items()},
    "file": "*",
}


def staging_context(plan: Plan) -> dict[str, Any]:
    """Return the template variables for staging, and for removing what killed jobs left behind."""
    scratch = plan.node.site.scratch if plan.preload.mode == "disk" else None
    return {
        "staged": plan.preload.mode != "off",
        "data_parent": shell_path(scratch) if scratch else "/dev/shm",
        "swept": ["/dev/shm", *([shell_path(scratch, required=False)] if scratch else [])],
        "data_source": shell_path(plan.job.data.path or ".", required=False),
        "data_kinds": _possible_kinds(plan.job.data.path or ""),
        "data_patterns": _PATTERNS,
        "data_mib": math.ceil((plan.preload.size_bytes or 0) / MIB),
    }


def _possible_kinds(path: str) -> list[str]:
    """Return the kinds of data (folder, file or archive) that the path may be on the node."""
    word = as_path(path)
    if word and isinstance(word[-1], Variable):
        return list(_PATTERNS)
    kind = archive_kind(path)
    if kind and not os.path.isdir(expand_here(word) or ""):
        return [kind]
    return ["folder", "file"]


def data_lines(plan: Plan) -> list[str]:
    """Return the task's lines that stage the data, if needed, and set HPCFIT_DATA."""
    if plan.job.data.path is None:
        return []
    source, data = shell_path(plan.job.data.path), variables.DATA
    if plan.preload.mode != "off":
        lines = [f"hpcfit_stage {source} || exit"]
    else:
        missing = f'echo "hpcfit: ${data} does not exist on $(uname -n)" >&2'
        lines = [
            f"export {data}={source} && export {variables.DATA_SOURCE}=${data}",
            f"[[ -e ${data} ]] || {{ {missing}; exit 1; }}",
        ]
    if variable := _program_variable(plan):
        lines += _program_lines(plan, variable)
    if (runtime := container_runtime(plan)) and not runtime.in_srun:
        bound = [variable or data]
        # Listings of the copy follow the source's order, so bind the source too.
        if plan.preload.mode == "disk":
            bound.append(variables.DATA_SOURCE)
        paths = ",".join(f"${{{name}//,/\\\\,}}" for name in bound)
        lines.append(f"{variables.DATA_BIND}={paths}")
    return lines


def _program_variable(plan: Plan) -> str | None:
    variable = plan.known.data_variable if plan.known else None
    return None if variable in plan.job.env else variable


def _program_lines(plan: Plan, variable: str) -> list[str]:
    """Return the lines that set a known program's own data variable.

    A program may expect the dataset's parent folder, with the dataset under its original name.
    """
    lines, source = [f"export {variable}=${variables.DATA}"], f'"${variables.DATA_SOURCE}"'
    if not (plan.known and plan.known.dataset_marker):
        return lines
    is_parent = f"[[ ! -e ${variables.DATA}/{quote(plan.known.dataset_marker)} ]] ||"
    if plan.preload.mode == "off":
        return [*lines, f"{is_parent} {variable}=$(realpath -s {source}/..)"]
    endings = "|".join(re.escape(each) for group in ARCHIVE_ENDINGS.values() for each in group)
    ending = re.search(f"({endings})$", plan.job.data.path or "", re.IGNORECASE)
    name = f'$(basename "$(realpath -s {source})"{f" {ending[0]}" if ending else ""})'
    link = f'ln -sfT data "$hpcfit_dir/{name}"'
    return [*lines, f"{is_parent} {{ {variable}=$hpcfit_dir", f"    {link}; }}"]
