"""Forks safely from a training process, whatever state it is in.

The fill forks because a dataset need not pickle, and a script need not guard its main code.
"""

import ctypes
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress

from hpcfit.core import proc
from hpcfit.core.cgroups import cpu_quota
from hpcfit.core.cpulist import parse_cpus
from hpcfit.core.threads import POOLS
from hpcfit.core.topology import allowed_cpus
from hpcfit.records import variables

_PR_SET_PDEATHSIG = 1
under_way = False
"""True while hpcfit forks, so that fork handlers can tell this from a loader starting a worker."""


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def fork(work: Callable[[], None]) -> int:
    """Run `work` in a child that never returns into the training, nor runs its handlers."""
    global under_way
    _flush()
    under_way = True
    try:
        pid = os.fork()
    finally:
        under_way = False
    if pid:
        return pid
    status = 1
    try:
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if number in (signal.SIGTERM, signal.SIGCHLD):
                signal.signal(number, signal.SIG_DFL)
            elif callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_IGN)
        work()
        _flush()
        status = 0
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(status)


def exit_code(pid: int, *, wait: bool = False) -> int | None:
    """Return a child's exit code, or None while it runs."""
    try:
        ended, status = os.waitpid(pid, 0 if wait else os.WNOHANG)
    except ChildProcessError:  # The training reaps children itself.
        return 0
    return os.waitstatus_to_exitcode(status) if ended else None


def stop(pid: int, number: int) -> None:
    with suppress(ChildProcessError, ProcessLookupError):
        if not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, number)
            os.waitpid(pid, 0)


def die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def use_the_jobs_cpus() -> int:
    """Widen the affinity to all the job's CPUs, and return how many can be kept busy."""
    if cpus := parse_cpus(os.environ.get(variables.JOB_CPUS, "")):
        with suppress(OSError):
            os.sched_setaffinity(0, cpus)
    allowed = len(allowed_cpus())
    return max(1, min(allowed, int(cpu_quota() or allowed)))


def use_one_thread() -> None:
    """Limit every pool to one thread: a pool that the parent has used would hang after a fork."""
    for pool in POOLS:
        # Once loaded, Numba raises an error if its variable changes.
        if not ("numba" in sys.modules and "NUMBA" in pool.variable):
            os.environ[pool.variable] = "1"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(0)  # Passing 1 would wait for the parent's threads.
    if library := os.environ.get(variables.LIBRARY):
        sys.path.append(f"{library}/vendor")  # The training's environment may lack threadpoolctl.
    with suppress(Exception), warnings.catch_warnings():
        # threadpoolctl warns about libraries that the training has mixed.
        warnings.simplefilter("ignore")
        import threadpoolctl

        threadpoolctl.threadpool_limits(1)


def lock_wait(pid: int) -> tuple[int] | None:
    """Return the CPU time of a process that is waiting for a lock, and None for any other."""
    status, waits_in = proc.status(pid), proc.wait_channel(pid)
    waiting = status.state == "S" and ("futex" in waits_in or not waits_in)
    return (status.cpu_ticks,) if waiting else None
