"""The load and memory of the job's GPUs, from NVML."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hpcfit.core.gpus import listed_devices

if TYPE_CHECKING:  # The slot runner's Python may lack psutil.
    from hpcfit.runtime.monitor.processes import JobProcesses


@dataclass
class WatchedGpu:
    device: str
    handle: Any
    memory: int = 0
    busy: float = 0
    sampled: float = 0
    """The seconds for which the load is known. A MIG slice never reports its load."""
    used: int = 0
    peak: int = 0
    shared: float = 0
    """The seconds for which a process outside the job also used this GPU."""


def _handle(nvml: Any, device: str) -> Any:
    if device.isdecimal():
        return nvml.nvmlDeviceGetHandleByIndex(int(device))
    for index in range(nvml.nvmlDeviceGetCount()):
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        if nvml.nvmlDeviceGetUUID(handle).startswith(device):  # CUDA accepts a prefix of a UUID.
            return handle
    return nvml.nvmlDeviceGetHandleByUUID(device)


def exclusive_devices(devices: list[str]) -> list[str]:
    """Return the devices that are known to be in exclusive-process mode.

    Return none under MPS, whose one server process serves all others.
    """
    if os.path.exists(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps") + "/control"):
        return []
    with suppress(Exception):
        import pynvml

        pynvml.nvmlInit()
        modes = {each: pynvml.nvmlDeviceGetComputeMode(_handle(pynvml, each)) for each in devices}
        pynvml.nvmlShutdown()
        return [
            each for each in devices if modes[each] == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
        ]
    return []


class GpuSampler:
    def __init__(self, job: "JobProcesses", planned: int) -> None:
        self.job = job
        self.gpus: list[WatchedGpu] = []
        self.previous: float | None = None
        if planned:
            # Without the package, the driver or permission, there are no GPU figures.
            with suppress(Exception):
                import pynvml

                pynvml.nvmlInit()
                self.nvml = pynvml
                for device in self._devices()[:planned]:
                    self.gpus.append(WatchedGpu(device, _handle(pynvml, device)))

    def _devices(self) -> list[str]:
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            return listed_devices(os.environ["CUDA_VISIBLE_DEVICES"])
        return [str(index) for index in range(self.nvml.nvmlDeviceGetCount())]

    def sample(self, now: float) -> None:
        seconds = 0 if self.previous is None else now - self.previous
        self.previous = now
        for gpu in self.gpus:
            with suppress(self.nvml.NVMLError):
                gpu.busy += self.nvml.nvmlDeviceGetUtilizationRates(gpu.handle).gpu / 100 * seconds
                gpu.sampled += seconds
            with suppress(self.nvml.NVMLError):
                memory = self.nvml.nvmlDeviceGetMemoryInfo(gpu.handle)
                gpu.memory, gpu.used = memory.total, memory.used
                gpu.peak = max(gpu.peak, gpu.used)
            with suppress(self.nvml.NVMLError):
                users = self.nvml.nvmlDeviceGetComputeRunningProcesses(gpu.handle)
                own = [user.pid in self.job.members for user in users]
                # In a container NVML's process ids are the host's, and none looks like the job's.
                gpu.shared += seconds if any(own) and not all(own) else 0

    def levels(self) -> dict[str, float]:
        levels = {}
        for index, gpu in enumerate(self.gpus):
            levels[f"gpu{index}_busy_seconds"] = gpu.busy
            levels[f"gpu{index}_sampled_seconds"] = gpu.sampled
            levels[f"gpu{index}_shared_seconds"] = gpu.shared
            levels[f"peak_gpu{index}_bytes"] = max(gpu.peak, gpu.used)
            gpu.peak = 0
        return levels
