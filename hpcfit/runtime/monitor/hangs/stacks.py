"""Reading the Python stacks of other processes, with py-spy.

It copies a process's memory and does nothing else: the process is not signalled, paused or asked
to run any code. So it works on one that is stuck in C, holds the GIL, or waits for a dead disk.
"""

import json
import linecache
import os
import re
import shutil
import site
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from hpcfit.core import proc
from hpcfit.records.stalls import Frame, Stack, grouped
from hpcfit.runtime import context
from hpcfit.runtime.code.frozen import FrozenFiles
from hpcfit.runtime.monitor.hangs.counters import Progress
from hpcfit.runtime.monitor.processes import Member

_TIMEOUT_SECONDS, _AT_ONCE = 10, 8
_MOST_FRAMES = 60
_frozen_files = cache(FrozenFiles)
_INTERPRETER = re.compile(r"/(lib)?python[\d.]*t?(\.so\S*)?( \(deleted\))?$", re.MULTILINE)
_LIBRARY = re.compile(r"^<(?!string|stdin)|-packages/|/lib(64)?/python\d|/lib/\w{12}/hpcfit/")


class Thread(NamedTuple):
    name: str
    is_main: bool
    running: bool
    has_gil: bool
    frames: tuple[Frame, ...]


class Unreadable(Exception):
    """A process's stacks cannot be read. The text says why."""


def is_python(pid: int) -> bool:
    with suppress(OSError):
        if _INTERPRETER.search(os.readlink(f"/proc/{pid}/exe")):
            return True
    return bool(_INTERPRETER.search(proc.mappings(pid)))


def uses_gpu(pid: int) -> bool:
    return bool(re.search(r" /dev/(nvidia|dri/render|kfd)", proc.mappings(pid)))


def _py_spy() -> str:
    folders = os.path.dirname(sys.executable), os.path.join(site.getuserbase(), "bin")
    if found := shutil.which("py-spy", path=os.pathsep.join([*folders, *os.get_exec_path()])):
        return found
    raise Unreadable("py-spy is not installed beside hpcfit")


def read_threads(pid: int) -> list[Thread]:
    """Return the Python threads of a process, with the main thread first."""
    command = [_py_spy(), "dump", "--nonblocking", "--json", "--pid", str(pid)]
    reason = ""
    for _ in range(3):  # A running process may change its stack in the middle of a reading.
        try:
            done = subprocess.run(
                command, capture_output=True, timeout=_TIMEOUT_SECONDS, stdin=subprocess.DEVNULL
            )
            reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            # py-spy lists the newest thread first.
            threads = json.loads(done.stdout)[::-1]
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unreadable(f"py-spy failed: {error}") from None
        except ValueError:
            continue
        return [
            Thread(
                each["thread_name"] or "without a name",
                position == 0,
                each["active"],
                each["owns_gil"],
                tuple(
                    Frame(frame["filename"], max(0, frame["line"]), frame["name"])
                    for frame in each["frames"]
                    if not frame["filename"].startswith("<hpcfit")
                ),
            )
            for position, each in enumerate(threads)
        ]
    if "permission denied" in reason.lower():
        reason = "this system does not let one process read another (kernel.yama.ptrace_scope)"
    raise Unreadable(reason or "py-spy gave no answer")


def _try_reading(pid: int) -> list[Thread] | str:
    try:
        return read_threads(pid)
    except Unreadable as error:
        return str(error) if is_python(pid) else []  # It may have ended meanwhile.


def _own_frame(frames: Iterable[Frame]) -> Frame | None:
    return next((frame for frame in frames if not _LIBRARY.search(frame.file)), None)


def _source_line(pid: int, frame: Frame) -> str:
    path, plan = os.path.join(f"/proc/{pid}/cwd", frame.file), context.job_plan()
    with suppress(OSError):
        if plan and plan.snapshot:
            path = _frozen_files(plan.snapshot).copy_of(path) or path
    return linecache.getline(path, frame.line)


def _stacks(member: Member, threads: list[Thread], owner: Progress | None) -> Iterator[Stack]:
    pid, ranks = member.process.pid, (owner.rank,) if owner else ()
    joins = any(each.file.endswith("/threading.py") for t in threads[:1] for each in t.frames[:1])
    for thread in threads:
        own = _own_frame(thread.frames)
        source = _source_line(pid, own) if own else ""
        frames = thread.frames[:_MOST_FRAMES]
        stack = Stack("thread", thread.name, ranks, 1, frames, own, source.strip()[:200])
        if not thread.is_main:
            # Libraries keep many idle threads, which matter only if the main one waits for them.
            if own or thread.has_gil or (joins and thread.name != "without a name"):
                yield stack
        elif owner and owner.pid == pid:
            yield stack._replace(role="rank", name="", waits_for=owner.waits_for)
        elif member.worker:
            yield stack._replace(role="worker", name="")
        else:
            yield stack._replace(role="process", name=member.program, ranks=())


def read_stacks(
    members: list[Member], owners: Mapping[int, Progress]
) -> tuple[tuple[Stack, ...], str]:
    """Return the grouped stacks of these processes, and the reason if some are missing."""
    pythons = [each for each in members if is_python(each.process.pid)]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        answers = list(pool.map(_try_reading, (each.process.pid for each in pythons)))
    stacks = (
        stack
        for member, threads in zip(pythons, answers, strict=True)
        if isinstance(threads, list)
        for stack in _stacks(member, threads, owners.get(member.process.pid))
    )
    return tuple(grouped(stacks)), next((each for each in answers if isinstance(each, str)), "")
