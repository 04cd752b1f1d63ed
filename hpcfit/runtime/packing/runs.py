"""One packed run: its command, its environment and its record."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from hpcfit.core import proc
from hpcfit.core.cpulist import format_cpus
from hpcfit.core.files import tail
from hpcfit.core.gpus import device_variables
from hpcfit.core.notes import say, warn
from hpcfit.records.folder import JobFolder
from hpcfit.records.plan import JobPlan
from hpcfit.records.status import RUN_STATUS, RunState, RunStatus
from hpcfit.records.variables import INDEX, OF_A_RANK, REQUEUE_FILE, RUN_DIR
from hpcfit.runtime.context import host
from hpcfit.runtime.placement.locality import Binding
from hpcfit.runtime.placement.pinning import describe

# CUDA's cudaErrorDevicesUnavailable, in the words of old and new releases.
_GPU_TAKEN = re.compile(r"CUDA-capable device\S* (is/)?are busy or unavailable")
_BACKGROUND_SECONDS = 60


def fill(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"(?<!\$)\{(\w+)\}", lambda match: values.get(match[1], match[0]), text)


def only_this_gpu(vendor: str, device: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that restrict a run to one of the job's GPUs."""
    variables = device_variables(vendor, env)
    if vendor != "amd":
        return {"CUDA_VISIBLE_DEVICES": device}
    # ROCR filters first, and the others index what it leaves. Slurm may set them all alike.
    later = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
    if not variables or env[variables[-1]] == env.get("ROCR_VISIBLE_DEVICES"):
        return {"ROCR_VISIBLE_DEVICES": device, **{name: "0" for name in later if name in env}}
    return {name: device for name in later if name in env}


def free_port(taken: Collection[int]) -> int:
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in taken:
            return port


class Run:
    def __init__(
        self, folder: JobFolder, index: int, binding: Binding, port: int, results: str
    ) -> None:
        self.results = results
        self.folder, self.index, self.binding, self.port = folder, index, binding, port
        self.log = folder.run_log(index)
        self.saved_file = Path(folder.run_saved(index))
        self.warned_file = Path(folder.run_warned(index))
        self.started = time.time()
        self.process: subprocess.Popen[bytes] | None = None
        self.ended = 0.0
        self.had_company = False
        """Whether another run was on its GPU at some time."""

    def _environment(self, plan: JobPlan, values: Mapping[str, str]) -> dict[str, str]:
        env = dict(os.environ)
        env |= {name: fill(env[name], values) for name in plan.run_variables if name in env}
        if self.binding.gpu is not None:
            env |= only_this_gpu(plan.gpu_vendor, self.binding.device, env)
        if REQUEUE_FILE in env:
            env[REQUEUE_FILE] = str(self.saved_file)
        # From Slurm 23.11 on, an srun in the run aborts if this disagrees with SLURM_CPUS_PER_TASK.
        env.pop("SLURM_TRES_PER_TASK", None)
        env.pop("SLURM_NTASKS", None)  # Otherwise Lightning takes the run for an srun rank.
        # These let a script that was written for torchrun form a process group of one.
        alone = dict(zip(OF_A_RANK, "0011", strict=True))
        alone |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(self.port)}
        env |= {name: value for name, value in alone.items() if name not in plan.own_variables}
        return env | {
            "SLURM_CPUS_PER_TASK": str(plan.cores_per_process),
            "SLURM_CPUS_ON_NODE": str(plan.cores_per_process),
            INDEX: str(self.index),
            RUN_DIR: self.results,
        }

    def start(self, plan: JobPlan, command: list[str], named: Mapping[str, str]) -> None:
        def prepare() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            os.sched_setaffinity(0, self.binding.cpus)

        values = {"run_dir": self.results, **named, "index": str(self.index)}
        shown = plan.tuning is not None  # Under tune, the user is watching the output.
        say(
            f"run {self.index}: {describe(plan, self.binding)}"
            + ("" if shown else f", log {self.log}")
        )
        self.record("running")
        try:
            os.makedirs(self.results, exist_ok=True)
            Path(self.folder.run_began(self.index)).unlink(missing_ok=True)
            Path(self.folder.run_restarts(self.index)).unlink(missing_ok=True)
            self.saved_file.unlink(missing_ok=True)
            self.warned_file.unlink(missing_ok=True)
            with open(self.log, "ab") as log:
                self.process = subprocess.Popen(
                    [fill(word, values) for word in command],
                    env=self._environment(plan, values),
                    stdin=subprocess.DEVNULL,
                    stdout=None if shown else log,
                    stderr=None if shown else log,
                    preexec_fn=prepare,
                    start_new_session=True,
                )
        except (OSError, subprocess.SubprocessError) as error:
            warn(f"run {self.index} cannot start: {error}")

    def exit_code(self) -> int | None:
        """Return the exit code as a shell reports it, or None while the run goes on."""
        code = self.process.poll() if self.process else 127
        if code == 0 and self._waits_for_its_background():
            return None
        return 128 - code if code is not None and code < 0 else code

    def _background(self) -> list[int]:
        members = []
        for pid in proc.parents() if self.process else ():
            with suppress(OSError):
                if self.process and os.getpgid(pid) == self.process.pid:
                    members += [pid] * (proc.status(pid).state not in "Z")
        return members

    def _waits_for_its_background(self) -> bool:
        """Return whether to keep waiting for the run's background processes.

        A script may end while it is still copying its results.
        """
        self.ended = self.ended or time.monotonic()
        return time.monotonic() < self.ended + _BACKGROUND_SECONDS and bool(self._background())

    def signal(self, number: int) -> None:
        """Signal the run with its workers."""
        if self.process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)

    def found_gpu_taken(self) -> bool:
        return bool(self.exit_code() and _GPU_TAKEN.search(tail(self.log, 100)))

    def is_to_restart(self) -> bool:
        """Return whether the monitor has killed the run for hanging, under `on_hang: requeue`."""
        return os.path.exists(self.folder.run_restarts(self.index))

    def withdraw(self) -> None:
        """Kill the run and delete its status, so that it counts as not yet started."""
        self.signal(signal.SIGKILL)
        say(f"run {self.index} found its GPU taken, and waits for a free one")
        with suppress(OSError):
            os.unlink(self.folder.run_status(self.index))

    def finish(self, interrupted: bool, restarts: bool) -> RunStatus:
        code = self.exit_code()
        for pid in self._background()[:1] if code == 0 else ():
            warn(f"run {self.index} left {proc.named(pid)} running, which is ended")
        self.signal(signal.SIGKILL)  # Leftovers would take the next run's cores and GPU memory.
        state: RunState
        with suppress(OSError):
            os.rmdir(self.results)  # This only removes an empty folder.
        if restarts and self.saved_file.exists():
            state = "stopped"  # The run was ended between two steps.
        elif interrupted or code == 128 + signal.SIGTERM:
            # Even with status 0, since it may have saved and exited on the signal.
            state = "interrupted"
        elif code == 0 and self.saved_file.exists():
            state = "stopped"
        elif code == 0:
            state = "unfinished" if self.warned_file.exists() else "succeeded"
        else:
            state = "failed"
        detail = f" with exit status {code}:\n{tail(self.log, 10)}" if state == "failed" else ""
        say(f"run {self.index} {state}{detail}")
        return self.record(state, code)

    def record(self, state: RunState, code: int | None = None) -> RunStatus:
        record = RunStatus(
            index=self.index,
            state=state,
            exit_code=code,
            host=host(),
            gpu=self.binding.device or None,
            cpus=format_cpus(self.binding.cpus),
            started=round(self.started, 3),
            seconds=round(max(0, time.time() - self.started), 3),
        )
        try:
            RUN_STATUS.write(self.folder.run_status(self.index), record)
        except OSError as error:
            warn(f"cannot record the status of run {self.index}: {error.strerror}")
        return record
