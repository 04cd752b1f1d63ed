"""A look at the staged data before it is removed: was it read, and was anything written into it?

    python LIBRARY staged FOLDER EXIT_STATUS [SECONDS]

All that was written is copied to the job's folder. If some of it cannot be, the status is 1.
"""

import fcntl
import filecmp
import fnmatch
import itertools
import math
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from hpcfit.core.notes import warn
from hpcfit.core.units import format_size
from hpcfit.core.words import count
from hpcfit.records import variables
from hpcfit.records.folder import ORDER_FOLDER
from hpcfit.runtime import context, messages

# The files that staging itself makes beside the copy.
_OWN_FILES = ("lock", "held", "turn", "ready", "size")
# These files describe a dataset, and may well point at the original instead of the copy.
_DESCRIPTIONS = (".yaml", ".yml", ".json", ".toml", ".txt", ".csv", ".cfg", ".cache")
_BLOCK = 16 << 20

Files = dict[str, int]
"""Sizes by path."""


class DataLost(Exception):
    """Files that the training wrote are lost when the staged copy is removed."""


def _walk(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the files in the copy and beside it. A link to a folder is left out."""
    for parent, folders, names in os.walk(folder):
        if parent == folder and ORDER_FOLDER in folders:
            folders.remove(ORDER_FOLDER)
        for name in (each for each in names if parent != folder or each not in _OWN_FILES):
            with suppress(OSError):
                status = os.lstat(path := os.path.join(parent, name))
                if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    yield path, status


def _is_as_staged(name: str, status: os.stat_result) -> bool:
    """Return whether a file still has its source's size and mtime.

    Its ctime is not enough, since a new mode or hard link also changes that. tar keeps only whole
    seconds.
    """
    with suppress(OSError, KeyError):
        source = os.stat(os.path.join(os.environ[variables.DATA_SOURCE], name))
        staged_time = source.st_mtime_ns // 10**9 * 10**9
        return (source.st_size, staged_time) == (status.st_size, status.st_mtime_ns)
    return False


def _copy(path: str, target: str, deadline: float) -> None:
    """Copy a file, adding a number to its name if a different file already has that name.

    Another node or an earlier attempt may have saved that file.
    """
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.islink(path):
        with suppress(FileExistsError):
            os.symlink(os.readlink(path), target)
        return
    partial = f"{target}.{context.host()}.partial"
    try:
        with open(path, "rb") as source, open(partial, "wb") as copy:
            while block := source.read(_BLOCK):
                if time.monotonic() > deadline:
                    raise TimeoutError(0, "Slurm is about to kill the job")
                copy.write(block)
        shutil.copystat(path, partial)
        for name in itertools.chain([target], (f"{target}.{n}" for n in itertools.count(2))):
            try:
                open(name, "x").close()
            except FileExistsError:
                if filecmp.cmp(partial, name, shallow=False):
                    return
            else:
                os.replace(partial, name)
                return
    finally:
        with suppress(OSError):
            os.unlink(partial)


def _keep(written: Files, top: str, deadline: float) -> bool:
    """Copy the smallest files first, and return whether all were kept."""
    target, lost, reason = context.job_folder().written_to_data, set[str](), ""
    names = {path: os.path.relpath(path, top) for path in sorted(written, key=written.__getitem__)}
    for path, name in names.items():
        try:
            _copy(path, os.path.join(target, name.replace("../", "beside-the-data/", 1)), deadline)
        except OSError as error:
            lost.add(path)
            reason = error.strerror or str(error)
    if kept := {name: written[path] for path, name in names.items() if path not in lost}:
        what = _listed(kept)
        warn(f"the training wrote {what} into the staged copy, not the original; see {target}")
    if lost:
        text = f"{_listed({names[path]: written[path] for path in lost})} went with the staged "
        text += f"copy: {reason}. Write results to {context.placeholder('{run_dir}')}"
        warn(text)
        messages.note_crash(DataLost(text))
    return not lost


def _listed(files: Files) -> str:
    largest = ", ".join(sorted(files, key=files.__getitem__, reverse=True)[:3])
    others = f" and {count(len(files) - 3, 'other file')}" if len(files) > 3 else ""
    return f"{largest}{others} ({format_size(sum(files.values()))})"


def _warn_unless_used(read: Files, total: int, top: str) -> None:
    only_descriptions = all(path.lower().endswith(_DESCRIPTIONS) for path in read)
    if not only_descriptions or sum(read.values()) > total / 10:
        return
    what, fix = "nothing", "pass it " + context.placeholder("{data}")
    if read:
        what = f"only {os.path.relpath(min(read, key=len), top)}"
        what += " and the like" if len(read) > 1 else ""
        fix = "look for an absolute path in that file"
    warn(f"staging was useless: the training read {what} of the copy; {fix}, or use --preload off")


def _review(folder: str, succeeded: bool, deadline: float) -> bool:
    top, read, written, total = f"{folder}/data", Files(), Files(), 0
    staged, plan = os.stat(f"{folder}/ready").st_mtime_ns, context.job_plan()
    for path, status in _walk(folder):
        if status.st_ctime_ns <= staged:
            total += status.st_size
            # The first read after a file is created updates its atime, even under `relatime`.
            if status.st_atime_ns > max(status.st_ctime_ns, staged - 1):
                read[path] = status.st_size
        elif not _is_as_staged(os.path.relpath(path, top), status):
            remade = plan.remade_files if plan else ()
            if not any(fnmatch.fnmatch(os.path.basename(path), each) for each in remade):
                written[path] = status.st_size
    # A training that failed may not have got as far as reading its data.
    if succeeded and total and not os.statvfs(folder).f_flag & os.ST_NOATIME:
        _warn_unless_used(read, total, top)
    return _keep(written, top, deadline)


def main() -> int:
    messages.keep_messages()
    folder, status, *seconds = sys.argv[1:]
    deadline = time.monotonic() + (float(seconds[0]) if seconds else math.inf)
    # Each of a node's tasks may come here when Slurm ends the job. The first does the work.
    with suppress(FileNotFoundError), open(f"{folder}/turn") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        kept_all = _review(folder, status == "0", deadline)
        os.unlink(f"{folder}/ready")
        return int(not kept_all)
    return 0
