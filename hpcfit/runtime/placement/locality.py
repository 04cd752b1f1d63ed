"""Choosing each process's GPU and CPUs from what the job really got on this node."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hpcfit.core.cpulist import parse_cpus
from hpcfit.core.divide import Core, divide
from hpcfit.core.gpus import accessible_gpus, device_variables, listed_devices, visible_gpus
from hpcfit.core.topology import read_cores
from hpcfit.core.words import count
from hpcfit.records.plan import JobPlan


class Binding(NamedTuple):
    gpu: int | None
    """The GPU's position among the job's visible GPUs."""
    device: str
    """The GPU's name in *_VISIBLE_DEVICES."""
    cpus: tuple[int, ...]


class Bindings(NamedTuple):
    bindings: list[Binding]
    shortfalls: list[str]
    """Messages about resources of which the job got less than planned."""


def bind_processes(
    plan: JobPlan, cpus: Sequence[int], env: Mapping[str, str], root: str = ""
) -> Bindings:
    cores = read_cores(cpus, root)
    processes, planned_gpus = plan.processes_per_node, plan.gpus_per_node
    hardware = visible_gpus(accessible_gpus(root), env) if planned_gpus else []
    variables = device_variables(plan.gpu_vendor, env)
    if variables:
        devices = listed_devices(env[variables[-1]])[: len(hardware) or None]
    else:
        # Some sandboxes show the driver and not its list of GPUs.
        driver = any(os.path.exists(f"{root}/dev/{name}") for name in ("nvidiactl", "kfd", "dxg"))
        devices = [str(index) for index in range(len(hardware) or planned_gpus * driver)]
    devices = devices[:planned_gpus]

    domains = [gpu.domain for gpu in hardware[: len(devices)]]
    if len(domains) < len(devices) or None in domains:
        domains = _described_domains(plan, devices, env)
        cores = _described_cores(plan, cores)
    gpus = [process % len(devices) if devices else None for process in range(processes)]
    gpu_numa_nodes = [None if gpu is None else domains[gpu] for gpu in gpus]
    shares = divide(cores, gpu_numa_nodes, plan.core_cap)
    bindings = [
        Binding(gpu, "" if gpu is None else devices[gpu], share)
        for gpu, share in zip(gpus, shares, strict=True)
    ]

    shortfalls = []
    if len(cores) < (planned := processes * plan.cores_per_process):
        shortfalls.append(
            f"the plan has {count(planned, 'core')} on this node, and the job got {len(cores)}; "
            "check `cores` and `threads_per_core` in the node file against `hpcfit detect`"
        )
    if len(devices) < planned_gpus:
        shortfalls.append(
            f"the plan has {count(planned_gpus, 'GPU')} on this node, and the job sees "
            f"{len(devices)}; check the GPU request and {(variables or ['the driver'])[-1]}"
        )
    return Bindings(bindings, shortfalls)


def _described_domains(
    plan: JobPlan, devices: list[str], env: Mapping[str, str]
) -> list[int | None]:
    """Return the NUMA domain that the node file gives for each visible GPU."""
    described = plan.gpu_numa or ()
    granted = env.get("SLURM_STEP_GPUS") or env.get("SLURM_JOB_GPUS", "")
    physical = sorted(int(gpu) for gpu in listed_devices(granted) if gpu.isdigit())
    numbers = [int(device) if device.isdigit() else len(described) for device in devices]
    if physical and not set(numbers) <= set(physical):
        # A device cgroup hides the other GPUs, and the job's are numbered from 0.
        numbers = [physical[each] if each < len(physical) else len(described) for each in numbers]
    return [described[number] if number < len(described) else None for number in numbers]


def _described_cores(plan: JobPlan, cores: list[Core]) -> list[Core]:
    """Use the node file's NUMA domains if the kernel shows only one, as many VMs do."""
    if len({core.domain for core in cores}) > 1:
        return cores
    numa = plan.numa or {}
    domain_of = {cpu: int(domain) for domain, cpus in numa.items() for cpu in parse_cpus(cpus)}
    return [core._replace(domain=domain_of.get(core.cpus[0], core.domain)) for core in cores]
