"""Turn the collected evidence into the keys of a node file.

Slurm's records decide what a job may ask for, and the hardware supplies the rest.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hpcfit.core.cpulist import MAX_CPUS, format_cpus
from hpcfit.core.errors import InputError
from hpcfit.core.units import MIB, exact_size, slurm_time
from hpcfit.core.words import count
from hpcfit.hardware.facts import Accelerator, Evidence, Partition, Processor, SlurmNode
from hpcfit.hardware.parsers.numactl import with_domains
from hpcfit.hardware.shape import CpuLayout, fits, slurm_shape, without_reserved
from hpcfit.model.node import Node, Site

_MIG = re.compile(r"\dg\.\d{1,3}gb", re.IGNORECASE)


@dataclass
class Description:
    """The keys of a node file. A key is absent if the evidence does not give its value."""

    keys: dict[str, Any]
    remarks: dict[str, str] = field(default_factory=dict)
    """The comments to write beside keys in the node file."""
    warnings: list[str] = field(default_factory=list)

    def put(self, **values: Any) -> None:
        self.keys |= {key: value for key, value in values.items() if value is not None}

    def put_site(self, **values: Any) -> None:
        self.keys["site"] |= {key: value for key, value in values.items() if value is not None}

    def unsure(self, key: str, why: str) -> None:
        self.keys["unconfirmed"] = list(dict.fromkeys([*self.keys.get("unconfirmed", ()), key]))
        self.remarks[key] = why


def describe(
    evidence: Evidence,
    node: SlurmNode | None = None,
    *,
    name: str | None = None,
    partition: str | None = None,
) -> Description:
    """Describe a node by merging the hardware facts with a Slurm node and its partition."""
    found = Description({"site": dict(evidence.site)}, warnings=list(evidence.warnings))
    found.put(name=name, source=", ".join(evidence.sources))
    rules = evidence.partitions.get(partition or "", Partition())
    node = node or SlurmNode()
    processor = _processor(found, evidence, node)
    _cores(found, processor, node, rules, exact=evidence.on_the_node)
    installed = evidence.numa.memory if evidence.numa and processor else None
    _memory(found, evidence.memory or installed, node, rules)
    if installed and (node.memory_mb or 1) == 1:
        found.unsure("memory", "all of the RAM; Slurm may give jobs less")
    _gpus(found, evidence.accelerators, node, processor)
    if evidence.amd_model:
        found.put(gpu_vendor="amd", gpu_model=evidence.amd_model)
    for key, why in node.uncertain or () if node.authority < 0 else ():
        found.warnings.append(f"{key}: {why}; `scontrol show node` would tell")
        if key in found.keys:
            found.unsure(key, why)
    found.put_site(
        partition=partition,
        max_time=slurm_time(rules.max_seconds) if rules.max_seconds else None,
        whole_nodes=rules.exclusive or None,
    )
    if node.gpus and evidence.select_type in ("select/cons_res", "select/linear"):
        found.put_site(gpu_request="gres")  # --gpus-per-node needs select/cons_tres.
    site = found.keys.pop("site")
    found.put(site={key: site[key] for key in Site.model_fields if key in site} or None)
    found.keys = {key: found.keys[key] for key in Node.model_fields if key in found.keys}
    try:
        Node.checked({"cores": MAX_CPUS, "memory": "1G", **found.keys}, {})
    except InputError as error:
        cause = f"no real node has what was read ({error.key}: {error.cause})"
        raise InputError(cause, "save the output again, whole and unedited") from None
    return found


def _processor(found: Description, evidence: Evidence, node: SlurmNode) -> Processor | None:
    """Return the processor facts, leaving out whatever contradicts Slurm's CPU count."""
    processor, shape = evidence.processor, slurm_shape(node)
    program = "lscpu" if processor else "numactl"
    if evidence.numa:
        processor = with_domains(processor, evidence.numa, node)
    if not processor or not shape or fits(shape, processor):
        return processor
    counts = f"Slurm counts {shape.cores * (shape.threads or 1)} CPUs"
    if evidence.on_the_node:
        found.warnings.append(f"{counts} and the kernel {processor.cpus}; Slurm's count is used")
        return processor._replace(cores=None, domain_cpus={}, domain_cores={})
    found.warnings.append(
        f"{counts} and {program} {processor.cpus}, so {program} is ignored;"
        " was it run on a login node?"
    )
    return None


def _cores(
    found: Description,
    processor: Processor | None,
    node: SlurmNode,
    rules: Partition,
    *,
    exact: bool,
) -> None:
    if any(feature.lower().startswith("avx512") for feature in node.features or ()):
        found.put(avx512=True)
    elif (node.architecture or "").startswith(("aarch", "ppc")):
        found.put(avx512=False)
    shape = slurm_shape(node, processor)
    if processor:
        found.put(cpu_model=processor.model, avx512=processor.avx512)
        if not shape and processor.cores:
            shape = CpuLayout(processor.cores, processor.cpus // processor.cores, processor.sockets)
    if not shape:
        return
    cores = shape.cores - shape.reserved
    if shape.reserved:
        found.remarks["cores"] = f"{shape.cores} less {shape.reserved} that Slurm reserves"
    if rules.max_cpus and rules.max_cpus // (shape.threads or 1) < cores:
        cores = rules.max_cpus // (shape.threads or 1)
        found.remarks["cores"] = f"the partition's limit, of {shape.cores}"
    if processor and processor.cores_guessed:
        found.unsure("cores", "guessed from the CPU ids that numactl lists; lscpu would tell")
    elif shape.doubtful:
        found.unsure("cores", "Slurm's CPUs, which may be hardware threads; lscpu would tell")
    sockets = min(shape.sockets, cores) if shape.sockets else None
    found.put(cores=cores, threads_per_core=shape.threads, sockets=sockets)
    if not processor or not 0 < cores <= shape.cores <= MAX_CPUS:
        return
    domains = without_reserved(processor.domain_cores, node, shape)
    if sum(map(len, domains.values())) == cores:
        found.put(numa={domain: format_cpus(domains[domain]) for domain in sorted(domains)})
        if processor.siblings_guessed:
            found.unsure("numa", "the outputs do not say which CPU ids share a core")
        elif shape.reserved and not exact:
            found.unsure("numa", "the reserved cores were placed by Slurm's usual numbering")


def _memory(found: Description, physical: int | None, node: SlurmNode, rules: Partition) -> None:
    megabytes = node.memory_mb
    if node.counts_memory is False:
        found.put_site(memory_request="none")
    if megabytes == 1 and physical:
        megabytes = None
    elif megabytes == 1:
        found.unsure("memory", "Slurm's default; write the real amount")
        found.warnings.append("Slurm does not know this node's memory; correct `memory`")
    if not megabytes:
        found.put(memory=exact_size(max(MIB, physical // MIB * MIB)) if physical else None)
        return
    if node.reserved_mb:
        found.remarks["memory"] = f"{megabytes}M less {node.reserved_mb}M that Slurm reserves"
        megabytes -= node.reserved_mb
    cpus = found.keys.get("cores", 0) * found.keys.get("threads_per_core", 1)
    limit = rules.max_memory_mb or (rules.max_mb_per_cpu or 0) * cpus
    if 0 < limit < megabytes:
        found.remarks["memory"] = f"the partition's limit, of {megabytes}M"
        megabytes = limit
    found.put(memory=f"{megabytes}M")


def _gpus(
    found: Description,
    devices: list[Accelerator] | None,
    node: SlurmNode,
    processor: Processor | None,
) -> None:
    if devices is None and node.gpus is None:
        return
    devices = devices or []
    kinds = Counter(dict(node.gpus or ())) or Counter(device.model or "" for device in devices)
    found.put(gpus=kinds.total())
    if len(kinds) > 1:
        listed = (f"{number} {kind or 'untyped'}" for kind, number in kinds.items())
        found.remarks["gpus"] = f"mixed: {', '.join(listed)}"
    elif kinds:
        kind = next(iter(kinds)) or None
        found.put(gpu_model=kind)
        found.put_site(gpu_type=kind if node.gpus else None)
    if slices := sum(number for kind, number in kinds.items() if _MIG.search(kind)):
        note = f"This node has {count(slices, 'MIG slice')}, and one training cannot span slices."
        found.put_site(notes=[note])
    if not devices:
        return
    if node.gpus == ():
        found.put_site(gpu_request="none")
        found.warnings.append("Slurm does not schedule this node's GPUs, so jobs ask for none")
    found.put(gpu_vendor=devices[0].vendor)
    if len(kinds) == 1 and len({device.model for device in devices}) == 1:
        found.put(gpu_model=devices[0].model)
    if len(devices) != kinds.total():
        found.warnings.append(
            f"Slurm counts {count(kinds.total(), 'GPU')} and the driver showed {len(devices)};"
            " Slurm's count is used"
        )
    memories = [device.memory // MIB for device in devices if device.memory]
    if len(memories) == len(devices) and (len(kinds) == 1 or len(devices) == kinds.total()):
        found.put(gpu_memory=f"{min(memories)}M" if min(memories) else None)
    homes = [_home(device, processor) for device in devices]
    known = found.keys.get("numa", homes)
    if len(homes) == kinds.total() and all(home is not None and home in known for home in homes):
        found.put(gpu_numa=homes)


def _home(device: Accelerator, processor: Processor | None) -> int | None:
    """Return the NUMA domain with CPUs that a GPU is next to, or None unless there is just one."""
    domains = set(device.domains)
    if processor and processor.domain_cpus and len(domains) != 1:
        near = set(device.near_cpus)
        domains = {
            domain
            for domain, cpus in processor.domain_cpus.items()
            if (domain in domains or not domains) and (not near or near.intersection(cpus))
        }
    return domains.pop() if len(domains) == 1 else None
