"""Find this machine's GPUs through NVML or, if that fails, in the kernel's files."""

import os
from contextlib import suppress
from typing import Any

from hpcfit.core.files import read_text
from hpcfit.core.gpus import Gpu, accessible_gpus, nvidia_gpus, pci_domain, visible_gpus
from hpcfit.hardware.facts import Accelerator

_Found = list[tuple[Gpu, int | None]]
"""A list of GPUs, each with its memory in bytes."""


def usable_accelerators(root: str = "") -> list[Accelerator]:
    """Return the GPUs that torch would see in this process, in torch's order."""
    found, slices = _survey(root)
    known = {gpu.uuid: (gpu, memory) for gpu, memory in slices}
    memories = dict(found)
    return [
        _accelerator(*known.get(gpu.uuid, (gpu, memories.get(gpu))))
        for gpu in visible_gpus([gpu for gpu, _ in found], os.environ)
    ]


def installed_accelerators(root: str = "", *, hidden_too: bool = False) -> list[Accelerator]:
    """Return the GPUs as Slurm would count them, with each MIG slice as one GPU."""
    found, slices = _survey(root)
    everything = list(nvidia_gpus(root).values()) if hidden_too else []
    if len(everything) > len(found) and not slices:
        memories = {gpu.model: memory for gpu, memory in found}
        found = [(gpu, memories.get(gpu.model)) for gpu in everything]
    return [
        _accelerator(*part)
        for gpu, memory in found
        for part in [each for each in slices if each[0].bus_id == gpu.bus_id] or [(gpu, memory)]
    ]


def _accelerator(gpu: Gpu, memory: int | None) -> Accelerator:
    domains = () if gpu.domain is None else (gpu.domain,)
    return Accelerator(gpu.vendor, gpu.model or None, memory, domains)


def _survey(root: str) -> tuple[_Found, _Found]:
    """Return two lists: the whole GPUs, and the MIG slices."""
    found, slices = _ask_nvml(root)
    return found or [_from_sysfs(gpu, root) for gpu in accessible_gpus(root)], slices


def _from_sysfs(gpu: Gpu, root: str) -> tuple[Gpu, int | None]:
    folder = f"{root}/sys/bus/pci/devices/{gpu.bus_id}"  # Only amdgpu has these two files.
    memory = read_text(f"{folder}/mem_info_vram_total")
    model = read_text(f"{folder}/product_name") or gpu.model
    return gpu._replace(model=model), int(memory) if memory.isdecimal() else None


def _ask_nvml(root: str) -> tuple[_Found, _Found]:
    found: _Found = []
    slices: _Found = []
    # NVML fails in many ways: no library, no driver, or versions that do not match.
    with suppress(Exception):
        import pynvml

        pynvml.nvmlInit()
        try:
            for index in range(pynvml.nvmlDeviceGetCount()):
                # Skip a GPU that belongs to another job or has failed.
                with suppress(pynvml.NVMLError):
                    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                    found.append(_describe(pynvml, handle, _bus_id(pynvml, handle), root))
                    bus_id = found[-1][0].bus_id
                    slices += [_describe(pynvml, h, bus_id, root) for h in _slices(pynvml, handle)]
        finally:
            pynvml.nvmlShutdown()
    return found, slices


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _bus_id(nvml: Any, handle: Any) -> str:
    with suppress(Exception):
        # NVML pads the PCI segment to eight digits, and the kernel to four.
        segment, _, rest = _text(nvml.nvmlDeviceGetPciInfo(handle).busId).partition(":")
        return f"{int(segment, 16):04x}:{rest.lower()}"
    return ""


def _describe(nvml: Any, handle: Any, bus_id: str, root: str) -> tuple[Gpu, int | None]:
    uuid, memory = "", None
    with suppress(Exception):
        uuid = _text(nvml.nvmlDeviceGetUUID(handle))
    # NVML refuses this for a GPU in MIG mode, and for one that shares the system's RAM.
    with suppress(Exception):
        memory = int(nvml.nvmlDeviceGetMemoryInfo(handle).total)
    model = _text(nvml.nvmlDeviceGetName(handle))
    return Gpu("nvidia", bus_id, uuid, model, pci_domain(bus_id, root)), memory


def _slices(nvml: Any, handle: Any) -> list[Any]:
    handles = []
    with suppress(Exception):  # Most GPUs have no MIG.
        if nvml.nvmlDeviceGetMigMode(handle)[0] == 1:
            for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
                with suppress(nvml.NVMLError):  # Skip empty MIG slots.
                    handles.append(nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index))
    return handles
