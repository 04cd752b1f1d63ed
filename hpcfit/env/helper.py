"""The node helper, which holds a node's folders, samples the node, and cleans up at the end.

Under Slurm it runs as the task of its own job step, because Slurm signals only tasks when the job
ends. It kills any other process that a script or step leaves behind without warning.
"""

import fcntl
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from hpcfit.core.files import list_folder
from hpcfit.core.watchdog import close_inherited_files
from hpcfit.env.ending import record_ending
from hpcfit.env.members import BackgroundWork, ScriptProcesses
from hpcfit.node_memory import job_folders
from hpcfit.node_memory.locks import in_use, try_lock
from hpcfit.records import variables
from hpcfit.records.folder import MONITOR_PID, USERS_LOCK
from hpcfit.runtime import context
from hpcfit.runtime.ending import job_facts
from hpcfit.runtime.monitor.hangs.actions import append_to_first
from hpcfit.runtime.monitor.node import NodeWatch
from hpcfit.slurm.steps import kill_wait

ANSWER, READY = "hpcfit-helper:", "ready"
COPY_PREFIX = "data-"
_POLL_SECONDS = 0.5
# These divide the time between Slurm's SIGTERM and SIGKILL. The script gets the first part to
# finish with its staged data. The next part is for saving what it wrote there, and the rest is for
# removing the folders.
_SCRIPT_SHARE, _KEEPING_SHARE = 0.6, 0.85
# Wait this long before exiting, to bridge the gap between two Python processes of work that the
# script left in the background.
_IDLE_SECONDS = 2
# Block all these signals, since any warning signal that the job requested reaches every step.
_SIGNALS = signal.valid_signals() - {signal.SIGCHLD}


def helper_lock(folder: str) -> str:
    """Return the path of this node's helper lock. One host may serve as several Slurm nodes."""
    return f"{folder}/helper.{context.host().replace('/', '%2F')}"


class Helper:
    def __init__(self, folder: str, disk: str, shell: psutil.Process | None) -> None:
        self.folder, self.shell = folder, shell
        self.users = f"{folder}/{USERS_LOCK}"
        self.locks = {folder: job_folders.hold(folder)}
        os.close(job_folders.open_lock(self.users))
        with suppress(OSError):  # Staging reports the error if it needs the disk.
            self.locks[disk] = job_folders.hold(disk)
            os.symlink(disk, f"{folder}/{job_folders.DISK_LINK}")
        with suppress(OSError), open(f"{folder}/{MONITOR_PID}", "w") as file:
            file.write(str(os.getpid()))
        self.processes = ScriptProcesses(folder)
        self.background = BackgroundWork(folder, shell)
        self.watch: NodeWatch | None = None

    def shell_lives(self) -> bool:
        try:
            return bool(self.shell and self.shell.is_running() and self.shell.status() != "zombie")
        except psutil.Error:
            return False

    def serve(self, job_id: str | None) -> bool:
        """Sample the node until the job ends. Return whether the script was still running then."""
        plan, last_needed = context.job_plan(), time.monotonic()
        if plan and plan.monitor:
            self.watch = NodeWatch(plan, self.processes, self._log)
            self.watch.hangs.before_stopping = self._end_script
        while job_id or time.monotonic() - last_needed < _IDLE_SECONDS:
            self._sample()
            received = signal.sigtimedwait(_SIGNALS, _POLL_SECONDS)
            if received and received.si_signo == signal.SIGTERM:
                cut_short = self.shell_lives()
                if not (job_id and (facts := job_facts(job_id)) and facts.goes_on):
                    return cut_short
            if not job_id and (self.shell_lives() or self.is_needed()):
                last_needed = time.monotonic()
        return False

    def _sample(self) -> None:
        if self.watch:
            with suppress(Exception):  # A failed sample must not prevent the clean-up.
                self.processes.look()
                self.watch.tick(time.perf_counter())

    def _end_script(self) -> None:
        """Keep the script from going on after a hung training. A person's terminal has to stay."""
        with suppress(psutil.Error):
            if self.shell and not self.shell.terminal():
                self.shell.kill()

    @property
    def has_stopped_a_hang(self) -> bool:
        return bool(self.watch and self.watch.hangs.has_stopped)

    def _log(self, text: str) -> None:
        shell = [f"/proc/{self.shell.pid}/fd/2"] if self.shell and self.shell_lives() else []
        append_to_first([context.job_folder().log(), *shell], text)

    def is_needed(self) -> bool:
        """Return whether the node's folders are still in use.

        Unless a process holds the users' lock, they are kept only if they contain staged data and
        the script or its background work is still running.
        """
        if in_use(self.users):
            return True
        has_data = any(map(_copies, self.locks))
        return has_data and (self.shell_lives() or self.background.goes_on())

    def clean_up(self, job_id: str | None) -> bool:
        """Remove the node's folders. Return whether all that the script wrote to its data was
        saved.
        """
        began, seconds = time.monotonic(), kill_wait() if job_id else math.inf
        if self.watch:
            with suppress(Exception):
                self.watch.end(time.perf_counter())
        while job_id and self.is_needed() and time.monotonic() < began + _SCRIPT_SHARE * seconds:
            time.sleep(0.1)
        kept, deadline = [], began + _KEEPING_SHARE * seconds
        for folder, lock in self.locks.items():
            if job_folders.is_last(lock):
                kept += [_review(each, deadline) for each in _copies(folder)]
                job_folders.remove(folder)
        return all(kept)


def _copies(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in list_folder(folder) if name.startswith(COPY_PREFIX)]


def _review(copy: str, deadline: float) -> bool:
    """Save what the script wrote into a staged copy, and return whether that succeeded.

    The helper has no output of its own, so messages are appended to the job's log.
    """
    command = [sys.executable, "-E", os.environ[variables.LIBRARY], "staged", copy, "unknown"]
    log = context.job_folder().log()
    with suppress(OSError), open(log if os.access(log, os.W_OK) else os.devnull, "ab") as output:
        seconds = str(deadline - time.monotonic())
        return not subprocess.run([*command, seconds], stderr=output, check=False).returncode
    return False


def _answer(text: str) -> None:
    with suppress(OSError):
        os.write(1, f"{ANSWER}{text}\n".encode(errors="replace"))


def _shell(host: str, pid: str) -> psutil.Process | None:
    with suppress(psutil.Error):
        return psutil.Process(int(pid)) if host == context.host() else None
    return None


def main(folder: str, disk: str, shell_host: str, shell_pid: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    close_inherited_files(keep=(output := os.dup(1)))
    os.dup2(output, 1)
    os.close(output)
    job_id = os.environ.get("SLURM_JOB_ID")
    try:
        job_folders.sweep(os.path.dirname(disk))
        job_folders.make(folder)
        if not try_lock(job_folders.open_lock(helper_lock(folder)), fcntl.LOCK_EX):
            _answer(READY)
            return
        helper = Helper(folder, disk, _shell(shell_host, shell_pid))
    except OSError as error:
        _answer(f"{context.host()}: {error}")
        return
    _answer(READY)
    os.dup2(0, 1)
    try:
        cut_short = helper.serve(job_id)
    finally:
        kept_all = helper.clean_up(job_id)
    if shell_host == context.host():
        record_ending(job_id, cut_short, failed=not kept_all or helper.has_stopped_a_hang)


if __name__ == "__main__":
    main(*sys.argv[1:])
