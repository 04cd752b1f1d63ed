"""Finding the processes of a script whose launchers hpcfit has not started."""

from collections import Counter
from contextlib import suppress

import psutil

from hpcfit.core import proc
from hpcfit.records import variables
from hpcfit.runtime.context import host
from hpcfit.runtime.monitor.processes import JobProcesses

# Check a new process several times, since it may not have called exec yet.
_FIRST_LOOKS, _LOOK_AGAIN_EVERY = 3, 30


class ScriptProcesses(JobProcesses):
    """The processes that inherited the variables of `hpcfit env`, in any step or container."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.looks: Counter[int] = Counter()

    def look(self) -> None:
        self.tops = {name: top for name, top in self.tops.items() if top.is_running()}
        self.looks = Counter({pid: self.looks[pid] + 1 for pid in psutil.pids()})
        for pid, looks in self.looks.items():
            due = looks <= _FIRST_LOOKS or looks % _LOOK_AGAIN_EVERY == 0
            if due and pid not in self.members and self._belongs(proc.environment(pid)):
                with suppress(psutil.Error):
                    self.tops[str(pid)] = psutil.Process(pid)

    def _belongs(self, env: dict[str, str]) -> bool:
        here = env.get("SLURMD_NODENAME", host()) == host()
        return here and env.get(variables.NODE_DIR) == self.folder


class BackgroundWork:
    """Whatever a script has left running, Python or not."""

    def __init__(self, folder: str, shell: psutil.Process | None) -> None:
        self._folder, self._shell = folder, shell and _image(shell.pid)

    def goes_on(self) -> bool:
        """Return whether any process that the script started is still running.

        /proc shows a subshell with its shell's initial environment, without the variables of
        `hpcfit env`. So a subshell is recognised by having the shell's command line and
        environment.
        """
        return any(
            image == self._shell or image[1].get(variables.NODE_DIR) == self._folder
            for image in map(_image, psutil.pids())
            if image[1]
        )


def _image(pid: int) -> tuple[list[str], dict[str, str]]:
    return proc.command_line(pid), proc.environment(pid)
