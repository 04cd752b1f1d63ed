"""The Node model (node.yaml), which describes where a job runs."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from hpcfit.core.cpulist import MAX_CPUS
from hpcfit.core.errors import InputError, closest
from hpcfit.model.base import Origins, Section, file_origins
from hpcfit.model.containers import ContainerOptions, RuntimeName
from hpcfit.model.directives import Directives, SrunOptions
from hpcfit.model.document import read_document
from hpcfit.model.job import Job
from hpcfit.model.programs import Program
from hpcfit.model.values import (
    Count,
    Cpus,
    Directive,
    Env,
    LauncherName,
    Lines,
    Positive,
    Size,
    Text,
    Time,
    lower,
)

PRESETS = Path(__file__).parent.parent / "presets"


class Site(Section):
    """The cluster's rules."""

    partition: Directive | None = Field(default=None, description="Slurm partition.")
    account: Directive | None = Field(default=None, description="Slurm account.")
    qos: Directive | None = Field(default=None, description="Slurm QOS.")
    constraint: Directive | None = Field(default=None, description="Node features to ask for.")
    max_time: Time | None = Field(default=None, description="The longest time limit.")
    whole_nodes: bool = Field(
        default=False, description="Jobs get whole nodes, with all their GPUs."
    )
    gpu_counts: tuple[Positive, ...] = Field(
        default=(), description="The only numbers of GPUs that a job may take on a node."
    )
    smt: bool = Field(
        default=True,
        description="`off` asks for cores, not hardware threads, with `--threads-per-core=1`.",
    )
    gpu_request: Annotated[
        Literal["gpus-per-node", "gres", "gpus", "none"], BeforeValidator(lower)
    ] = Field(default="gpus-per-node", description="The directive that asks for GPUs.")
    gpu_type: Directive | None = Field(
        default=None, description="The type in that directive, as `h100`."
    )
    memory_request: Annotated[
        Literal["mem", "mem-size", "mem-per-cpu", "mem-per-gpu", "none"], BeforeValidator(lower)
    ] = Field(
        default="mem",
        description="The directive that asks for memory. `mem-size` never writes `--mem=0`.",
    )
    scratch: Text | None = Field(
        default=None, description="Node-local disk, such as `$SLURM_TMPDIR`."
    )
    scratch_size: Size | None = Field(default=None, description="The room that a job has there.")
    shm_size: Size | None = Field(
        default=None, description="Size of /dev/shm. Default: half the memory."
    )
    launcher: LauncherName | None = Field(
        default=None, description="The launcher that the site advises."
    )
    setup: Lines = Field(default=(), description="Shell lines that run before the job's own.")
    env: Env = Field(default={}, description="Variables for every job.")
    sbatch: Directives = Field(default={}, description="Other directives for every job.")
    srun: SrunOptions = Field(default={}, description="Other srun options for every job.")
    container_runtime: RuntimeName | None = Field(
        default=None, description="What starts a job's `container`."
    )
    container_options: ContainerOptions = Field(default=(), description="Options for that runtime.")
    container_binds: Lines = Field(default=(), description="Folders that every container sees.")
    container_setup: Lines = Field(
        default=(), description="Shell lines for jobs with a `container`, after the site's `setup`."
    )
    programs: dict[str, Program] = Field(
        default={}, description="Training programs that hpcfit should know, by name."
    )
    notes: Lines = Field(default=(), description="Advice that every plan shows.")


class Node(Section):
    """One kind of compute node. Only `cores` and `memory` are required."""

    name: Directive = Field(default="node", description="A name for people. Default: the file's.")
    cores: Positive = Field(description="Physical cores that jobs may use.")
    threads_per_core: Positive = Field(
        default=1, description="Hardware threads that Slurm counts a core."
    )
    sockets: Positive = Field(default=1, description="CPU sockets.")
    cpu_model: Text | None = Field(default=None, description="The CPU's name.")
    avx512: bool | None = Field(default=None, description="Whether the CPU has AVX-512.")
    memory: Size = Field(description="RAM that jobs may use. G is GiB, as in Slurm.")
    gpus: Count = Field(default=0, description="GPUs, as Slurm counts them.")
    gpu_vendor: Annotated[Literal["nvidia", "amd"], BeforeValidator(lower)] | None = Field(
        default=None, description="Default: amd for a model like mi250x, else nvidia."
    )
    gpu_model: Text | None = Field(default=None, description="The GPU's name, such as `h100`.")
    gpu_memory: Size | None = Field(default=None, description="Memory of one GPU.")
    numa: dict[Count, Cpus] = Field(
        default={},
        description="Each NUMA domain's cores: one CPU id per core, reserved ones left out.",
    )
    gpu_numa: tuple[Count, ...] = Field(default=(), description="Each GPU's NUMA domain.")
    source: Lines = Field(default=(), description="Where these facts come from.")
    unconfirmed: Lines = Field(
        default=(), description="Keys whose values the source does not confirm."
    )
    site: Site = Field(default_factory=Site, description="The cluster's rules.")
    job: Job = Field(default_factory=Job, description="Job keys, under a job file's.")

    @model_validator(mode="after")
    def _consistent(self) -> "Node":
        for key, most in (("cores", MAX_CPUS), ("gpus", 1024), ("threads_per_core", 8)):
            if getattr(self, key) > most:
                raise InputError(f"a node has at most {most:,}", "describe one node", key=key)
        if self.sockets > self.cores:
            cause = f"{self.sockets} sockets cannot share {self.cores} cores"
            raise InputError(cause, "give the cores of the whole node", key="sockets")
        listed = [cpu for cpus in self.numa.values() for cpu in cpus]
        if len(listed) != len(set(listed)):
            raise InputError("a CPU id is in two domains", "list each core once", key="numa")
        if self.numa and len(listed) != self.cores:
            cause = f"the domains list {len(listed)} cores, and `cores` is {self.cores}"
            fix = "list one CPU id per core, without SMT siblings and reserved cores"
            raise InputError(cause, fix, key="numa")
        if self.gpu_numa and len(self.gpu_numa) != self.gpus:
            cause = f"it has {len(self.gpu_numa)} entries for {self.gpus} GPUs"
            raise InputError(cause, "give one domain for each GPU", key="gpu_numa")
        if self.numa and (unknown := set(self.gpu_numa) - set(self.numa)):
            cause = f"domain {min(unknown)} is not under `numa`"
            raise InputError(cause, "name the nearest domain that has cores", key="gpu_numa")
        return self

    @property
    def vendor(self) -> str:
        """The GPU vendor, `nvidia` or `amd`. If it is not set, it is guessed from the model."""
        model = (self.gpu_model or "").lower()
        amd = any(sign in model for sign in ("amd", "radeon", "instinct", "mi1", "mi2", "mi3"))
        return self.gpu_vendor or ("amd" if amd else "nvidia")

    def at_hand_for(self, job: Job) -> "Node":
        """Return the node as a job sees it that already has it, and need leave nothing for GPUs."""
        no_gpus: dict[str, object] = {"gpus": 0, "gpu_numa": ()}
        return self.model_copy(update=no_gpus) if job.gpus_per_node == 0 else self

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Node":
        """Read a node file, in YAML or JSON, or the preset of that name."""
        path = _find(os.fspath(source))
        data, lines = read_document(path)
        origins = file_origins(path, lines)
        if "command" in lines and "cores" not in lines:
            fix = "name a node file or a preset before it"
            raise InputError("this is a job file", fix, where=origins["command"])
        named = data if "name" in lines else {**data, "name": Path(path).stem}
        node = cls.checked(named, origins)
        node.job._origins = Origins(
            {key.removeprefix("job."): at for key, at in origins.items() if key.startswith("job.")}
        )
        return node


def preset_files() -> dict[str, Path]:
    """Return the preset files by name. Those in HPCFIT_PRESETS folders override built-in ones."""
    own = [Path(folder) for folder in os.environ.get("HPCFIT_PRESETS", "").split(":") if folder]
    files = (file for folder in [PRESETS, *own[::-1]] for file in folder.glob("*.yaml"))
    return dict(sorted({file.stem.lower(): file for file in files}.items()))


def _find(source: str) -> str:
    if os.path.exists(source) and not os.path.isdir(source):
        return source
    presets = preset_files()
    if source.lower() in presets:
        return str(presets[source.lower()])
    similar = [name for name in presets if name.startswith(source.lower())]
    meant = " or ".join(similar) or closest(source.lower(), presets)
    fix = "name a node file, which `hpcfit detect` writes, or a name from `hpcfit presets`"
    raise InputError(
        "there is no such file or preset", f"write {meant}" if meant else fix, where=source
    )
