"""Running a command so that, if it fails or is stopped, none of its processes outlives it."""

import ctypes
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress

import psutil

from hpcfit.core import proc
from hpcfit.core.notes import say
from hpcfit.core.watchdog import watchdog
from hpcfit.records.variables import OWNER

_PR_SET_CHILD_SUBREAPER = 36
_ENDING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
# The training gets this long to save after each signal, before a stronger one is sent.
_GRACE_SECONDS = 15.0
# Helper processes get this long to exit by themselves after the training has ended.
_SETTLING_SECONDS = 1.0


def supervise(
    command: list[str], env: Mapping[str, str], stdout: int | None, time_limit: float | None
) -> tuple[int, bool]:
    """Run the command, and return its exit status and whether it was interrupted."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Orphans become our children, and can be found.
    earlier = set(psutil.Process().children(recursive=True))
    # Under nohup, a hang-up stays ignored.
    watched = {each for each in _ENDING if signal.getsignal(each) != signal.SIG_IGN}
    watched |= {signal.SIGINT, signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)

    def prepare() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    may_go_on = False
    try:
        with watchdog(OWNER, _GRACE_SECONDS) as mark:
            child = subprocess.Popen(
                command, env={**env, **mark}, stdout=stdout, preexec_fn=prepare
            )
            interrupted = _wait(child, watched, time_limit)
        may_go_on = not (child.returncode or interrupted or time_limit)
        return (128 - child.returncode if child.returncode < 0 else child.returncode), interrupted
    finally:
        _see_to_descendants(earlier, may_go_on)
        while signal.sigtimedwait(watched, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _wait(
    child: "subprocess.Popen[bytes]", watched: set[signal.Signals], time_limit: float | None
) -> bool:
    deadline = None if time_limit is None else time.monotonic() + time_limit
    interrupted = terminated = False
    while child.poll() is None:
        received = signal.sigtimedwait(watched, 0.5)
        asked = received is not None and received.si_signo != signal.SIGCHLD
        if not asked and (deadline is None or time.monotonic() < deadline):
            continue
        # A terminal's Ctrl-C, which has no sender, has already reached the training.
        typed = received is not None and received.si_signo == signal.SIGINT and not received.si_pid
        if terminated:
            child.kill()
        elif typed and not interrupted:
            say("stopping; press Ctrl-C again to terminate")
        else:
            _terminate(child.pid)
            terminated = True
        interrupted, deadline = True, time.monotonic() + _GRACE_SECONDS
    return interrupted


def _terminate(shell: int) -> None:
    """Send SIGTERM to the shell and its children.

    The shell only waits for its command, and the command passes the signal on to the training.
    """
    with suppress(psutil.Error):
        top = psutil.Process(shell)
        for process in [top, *top.children()]:
            process.terminate()


def _see_to_descendants(spared: set[psutil.Process], may_go_on: bool) -> None:
    """End the processes that the command left behind, apart from those in `spared`.

    With `may_go_on`, end only the monitor: a successful training's background processes keep
    running, as they do under plain `python`.
    """

    def left() -> list[psutil.Process]:
        return [each for each in psutil.Process().children(recursive=True) if each not in spared]

    _end([each for each in left() if _is_own_helper(proc.command_line(each.pid))])
    if running := psutil.wait_procs(left(), timeout=_SETTLING_SECONDS)[1]:
        fate = "leaves running" if may_go_on else "ends"
        say(f"{fate} what the command has left in the background: {proc.named(running[0].pid)}")
    for _ in () if may_go_on else range(2):
        _end(left())


def _is_own_helper(words: list[str]) -> bool:
    """Recognise the node's monitor, and the guard of the store of decoded files."""
    return words[1::2] == ["-E", "monitor"] or "from hpcfit.node_memory" in "".join(words[3:4])


def _end(processes: list[psutil.Process]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)
        processes = psutil.wait_procs(processes, timeout=2)[1]
