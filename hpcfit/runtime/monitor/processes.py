"""Finding the job's processes on a node that others may share."""

import os
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import psutil

from hpcfit.core import proc
from hpcfit.core.files import list_folder
from hpcfit.records.folder import TASK_MARK


class Member(NamedTuple):
    process: psutil.Process
    program: str
    """The interpreter and its script. Arguments may be secrets, and are left out."""
    worker: bool


def _lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _children_by_parent() -> dict[int, list[int]]:
    children = defaultdict(list)
    for pid, parent in proc.parents().items():
        children[parent].append(pid)
    return children


def _program(words: list[str]) -> str:
    scripts = [word for word in words[1:] if word.endswith(".py")]
    if "-m" in words[1:3]:
        scripts = words[words.index("-m") + 1 :]
    return " ".join(map(os.path.basename, words[:1] + scripts[:1]))[:80]


class JobProcesses:
    """The descendants of the tasks that have left a `pid.N` file in the node's folder."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.tops: dict[str, psutil.Process] = {}
        self.members: dict[int, Member] = {}
        # Most kernels list children, which saves reading every process of a busy node.
        self.listed = proc.lists_children()

    def alive(self) -> bool:
        for name in list_folder(self.folder):
            if name.startswith(TASK_MARK) and name not in self.tops:
                with suppress(psutil.Error, ValueError):
                    self.tops[name] = psutil.Process(int(name.removeprefix(TASK_MARK)))
        return any(map(_lives, self.tops.values()))

    def refresh(self) -> list[Member]:
        """Update and return the job's processes. One whose parent has exited stays a member."""
        known = [*self.tops.values(), *(member.process for member in self.members.values())]
        running = {process.pid: process for process in known if process.is_running()}
        children = proc.children if self.listed else _children_by_parent().__getitem__
        queue, seen = list(running), {os.getpid(), *running}
        commands, parents = {}, {}
        for pid in queue:
            for child in children(pid):
                parents[child] = pid
                if child not in seen:
                    seen.add(child)
                    queue.append(child)
            commands[pid] = proc.command_line(pid)
        self.members = {}
        for pid, command in commands.items():
            program = _program(command)
            forked = program.startswith("python") and command == commands.get(parents.get(pid, 0))
            worker = forked or proc.name(pid) == "pt_data_worker"
            with suppress(psutil.Error):
                self.members[pid] = Member(running.get(pid) or psutil.Process(pid), program, worker)
        return list(self.members.values())
