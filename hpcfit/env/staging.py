"""Copying the data to each node, into a folder that the node's helper removes."""

import hashlib
import os
import subprocess
from contextlib import suppress

from hpcfit.core.errors import InputError
from hpcfit.core.files import list_folder, read_text
from hpcfit.core.notes import warn
from hpcfit.env.allocation import Allocation
from hpcfit.env.helper import COPY_PREFIX
from hpcfit.env.helper_start import helper_environment, nodes_to_serve
from hpcfit.launch.data_size import staged_size
from hpcfit.model.job import Job
from hpcfit.model.plan import Plan
from hpcfit.model.words import as_path, expand_here
from hpcfit.node_memory import job_folders
from hpcfit.render.staging import staging_context
from hpcfit.render.templates import render
from hpcfit.runtime.context import number
from hpcfit.slurm.steps import on_each_node

_SIZE_FILE = "size"


def data_source(job: Job) -> str | None:
    if job.data.path is None:
        return None
    if (path := expand_here(as_path(job.data.path))) is None:
        cause = f"{job.data.path} has a variable that is not set here"
        raise InputError(cause, "export it", key="data.path", where=job.origin("data.path"))
    return path if "://" in path else os.path.abspath(path)


def _copy_name(source: str) -> str:
    return COPY_PREFIX + hashlib.sha256(os.fsencode(source)).hexdigest()[:12]


def _size_of(copy: str) -> int:
    return int(read_text(f"{copy}/{_SIZE_FILE}") or 0)


def held_in_ram(allocation: Allocation, but_for: str | None) -> int:
    """Return the bytes that earlier `hpcfit env` calls staged in RAM, except from `but_for`."""
    folder, own = job_folders.node_folder(allocation.tag), but_for and _copy_name(but_for)
    names = (name for name in list_folder(folder) if name.startswith(COPY_PREFIX) and name != own)
    return sum(_size_of(f"{folder}/{name}") for name in names)


def with_data_size(job: Job, source: str | None, allocation: Allocation) -> Job:
    """Return the job with its data's size filled in.

    Staging is turned off if the data cannot be measured, or would not reach every node.
    """
    if source is None or job.data.preload == "off":
        return job
    if (number("SLURM_HET_SIZE") or 1) > 1:
        return unstaged(job, "a step does not reach all the nodes of a heterogeneous job")
    folder, name = job_folders.node_folder(allocation.tag), _copy_name(source)
    known = _size_of(f"{folder}/{name}") or _size_of(f"{folder}/{job_folders.DISK_LINK}/{name}")
    try:
        size = job.data.size or known or staged_size(source)
    except InputError as error:
        return unstaged(job, str(error))
    return Job.checked({"data": {"size": f"{int(size)}B"}}, {}).over(job)


def unstaged(job: Job, cause: str) -> Job:
    warn(f"the data is not staged: {cause}")
    return Job.checked({"data": {"preload": "off"}}, {}).over(job)


def stage(plan: Plan, source: str, allocation: Allocation) -> str:
    """Stage the data, and return the path of the copy, which is the same on every node.

    If staging fails, return the path of the source.
    """
    parent = job_folders.node_folder(allocation.tag)
    if plan.preload.mode == "disk":
        parent = os.path.realpath(f"{parent}/{job_folders.DISK_LINK}")
    copy = f"{parent}/{_copy_name(source)}"
    context = {"data_bytes": plan.preload.size_bytes or 0, "size_file": _SIZE_FILE}
    script = render("env_stage.sh.j2", staging_context(plan) | context)
    done = _on_nodes(allocation, "bash", "-c", script, "stage", copy, source)
    paths = done.stdout.split(b"\0")[:-1]
    if done.returncode == 0 and len(paths) == nodes_to_serve(allocation):
        return os.fsdecode(paths[0])
    # Keep the `held` and `turn` files and an empty `data` folder, so that no other task or later
    # `hpcfit env` call tries again.
    emptied = 'rm -f "$1/ready" "$1/size"; chmod -fR u+rwX "$1"; rm -rf "$1/data"; mkdir "$1/data"'
    with suppress(OSError):
        _on_nodes(allocation, "sh", "-c", f"({emptied}) 2>/dev/null", "sh", copy)
    warn(f"the data is not staged, so HPCFIT_DATA is {source}")
    return source


def _on_nodes(allocation: Allocation, *command: str) -> "subprocess.CompletedProcess[bytes]":
    nodes = nodes_to_serve(allocation)
    return subprocess.run(
        [*(on_each_node("hpcfit-stage", nodes) if nodes > 1 else ()), *command],
        env=helper_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        check=False,
    )
