"""Which GPUs a process sees and where they sit, from the kernel's files alone."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hpcfit.core.files import list_folder, read_fields, read_text


class Gpu(NamedTuple):
    vendor: str
    bus_id: str
    uuid: str
    model: str
    domain: int | None


def pci_domain(bus_id: str, root: str = "") -> int | None:
    """Return the NUMA domain of a PCI device, or None if it is unknown."""
    text = read_text(f"{root}/sys/bus/pci/devices/{bus_id.lower()}/numa_node")
    return int(text) if text.isdigit() else None  # -1 means that the firmware does not say.


def nvidia_gpus(root: str = "") -> dict[str, Gpu]:
    """Map device files to the machine's NVIDIA GPUs, including those that a cgroup hides."""
    gpus = {}
    folder = f"{root}/proc/driver/nvidia/gpus"
    for bus_id in list_folder(folder):
        info = read_fields(f"{folder}/{bus_id}/information")
        if "Device Minor" in info and info.get("GPU Excluded") != "Yes":
            uuid, model = info.get("GPU UUID", ""), info.get("Model", "")
            gpu = Gpu("nvidia", bus_id, uuid, model, pci_domain(bus_id, root))
            gpus[f"{root}/dev/nvidia{info['Device Minor']}"] = gpu
    return gpus


def accessible_gpus(root: str = "") -> list[Gpu]:
    """Return the GPUs whose device files this process may open, in device index order."""
    gpus = [gpu for device, gpu in nvidia_gpus(root).items() if os.access(device, os.R_OK)]
    if gpus:
        # Next to NVIDIA GPUs, an AMD processor's integrated graphics are not for training.
        return gpus
    folder = f"{root}/sys/class/kfd/kfd/topology/nodes"
    for name in sorted(filter(str.isdigit, list_folder(folder)), key=int):
        info = read_fields(f"{folder}/{name}/properties", " ")
        device = f"{root}/dev/dri/renderD{info.get('drm_render_minor')}"
        if int(info.get("simd_count", 0)) and os.access(device, os.R_OK):
            place, segment = int(info.get("location_id", 0)), int(info.get("domain", 0))
            bus_id = f"{segment:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
            uuid = f"GPU-{int(info.get('unique_id', 0)):016x}"
            model = read_text(f"{folder}/{name}/name")
            gpus.append(Gpu("amd", bus_id, uuid, model, pci_domain(bus_id, root)))
    return gpus


def listed_devices(text: str) -> list[str]:
    """Split a *_VISIBLE_DEVICES value, stopping at the first invalid entry as the drivers do."""
    entries = []
    for entry in (entry.strip() for entry in text.split(",")):
        if not (entry.isdecimal() or entry.startswith(("GPU-", "MIG-"))):
            break
        entries.append(entry)
    return entries


def device_variables(vendor: str, env: Mapping[str, str]) -> list[str]:
    """Return the GPU-selecting variables that are set, in the order the driver applies them."""
    if vendor != "amd":
        return [name for name in ["CUDA_VISIBLE_DEVICES"] if name in env]
    second = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in env else "CUDA_VISIBLE_DEVICES"
    return [name for name in ("ROCR_VISIBLE_DEVICES", second) if name in env]


def visible_gpus(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    """Return the visible GPUs in torch's order. A MIG slice's NUMA domain is unknown."""
    visible = list(gpus)
    for name in device_variables(gpus[0].vendor, env) if gpus else ():
        chosen = []
        for entry in listed_devices(env[name]):
            if entry.startswith("MIG-"):
                matches = [gpus[0]._replace(uuid=entry, domain=None)]
            elif entry.isdecimal():
                matches = visible[int(entry) : int(entry) + 1]
            else:
                matches = [gpu for gpu in visible if gpu.uuid.startswith(entry)]
            if not matches:
                break
            chosen.append(matches[0])
        visible = chosen
    return visible
