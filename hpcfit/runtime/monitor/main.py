"""Sampling a node's use while the job runs. The script starts this once per node, detached."""

import os
import signal
import time
from contextlib import suppress
from importlib.util import find_spec

from hpcfit.core.notes import say
from hpcfit.core.watchdog import close_inherited_files
from hpcfit.records import variables
from hpcfit.runtime.context import host, job_folder, job_plan
from hpcfit.runtime.monitor.saving import location
from hpcfit.runtime.requeue.preemption import GraceNotice

_ENDING = {signal.SIGTERM, signal.SIGHUP}
# The monitor survives these signals, since a training may keep running after them to save.
_SURVIVED = {signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2}
_POLL_SECONDS = 0.5


def main() -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING | _SURVIVED)
    plan, folder = job_plan(), os.environ.get(variables.NODE_DIR)
    if plan is None or not folder or not find_spec("psutil"):
        lack = "its Python has no psutil" if folder else "the job has no folder in /dev/shm"
        say(f"{host()} is not monitored, since {lack}; data waits are still recorded")
        return 0
    # srun waits until every holder has closed its stderr, but not for one that only keeps its path.
    # `hpcfit run` ends the monitor itself.
    stderr = os.dup(2) if plan.local else os.open("/proc/self/fd/2", os.O_PATH)
    close_inherited_files(keep=stderr)
    from hpcfit.runtime.monitor.hangs.actions import append_to_first
    from hpcfit.runtime.monitor.node import NodeWatch
    from hpcfit.runtime.monitor.processes import JobProcesses

    job, notice = JobProcesses(folder), GraceNotice()

    def log(text: str) -> None:
        if plan.local:
            with suppress(OSError):
                os.write(stderr, text.encode(errors="replace"))
        else:
            append_to_first([f"/proc/self/fd/{stderr}", job_folder().log(location().element)], text)

    watch = NodeWatch(plan, job, log)
    while watch.job.alive():
        watch.tick(time.perf_counter())
        received = signal.sigtimedwait(_ENDING | _SURVIVED, _POLL_SECONDS)
        if received and received.si_signo in _ENDING and not notice.just_came():
            break
    watch.end(time.perf_counter())
    return 0
