"""Where an environment falls short of the hardware, and the fix."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from hpcfit.core.notes import Note
from hpcfit.core.threads import BINDING_VARIABLES
from hpcfit.core.words import count
from hpcfit.doctor.libraries import AVX512, LEVELS, Library, cpu_level, level
from hpcfit.model.node import Node

# The variables that override a library's choice of code.
_OVERRIDES = {
    "torch": ("ATEN_CPU_CAPABILITY",),
    "onednn": ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"),
    "mkl": ("MKL_ENABLE_INSTRUCTIONS", "MKL_CBWR"),
    "numpy": ("NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES"),
    "openblas": ("OPENBLAS_CORETYPE",),
    "blis": ("BLIS_ARCH_TYPE",),
    "opencv": ("OPENCV_CPU_DISABLE",),
}
_FORCING = ("ATEN_CPU_CAPABILITY", "OPENBLAS_CORETYPE", "BLIS_ARCH_TYPE")
"""These overrides force an instruction set. The others only cap it, so they cannot crash."""
_POOLS = {
    "openblas": "OPENBLAS_NUM_THREADS",
    "blis": "BLIS_NUM_THREADS",
    "mkl": "MKL_NUM_THREADS",
    "opencv": "OPENCV_FOR_THREADS_NUM",
    "torch": "OMP_NUM_THREADS and MKL_NUM_THREADS",
}
_BUILDS = {"nvidia": "CUDA", "amd": "ROCm"}


def find_gaps(
    answer: dict[str, Any], libraries: list[Library], node: Node | None, gpu_here: str | None
) -> list[Note]:
    """Return notes on the gaps, warnings first. `gpu_here` is the vendor of this machine's GPUs."""
    here, env = cpu_level(answer), answer["env"]
    notes = [note for each in libraries for note in _library(each, here, node, env)]
    if node and node.avx512 and here != AVX512:
        message = (
            f"{node.name} has AVX-512 and this CPU has not, so the libraries use"
            f" {'other code' if here is None else f'at most {LEVELS[here]}'} here. Most choose"
            " their code as they start: confirm with `srun hpcfit doctor` on the node."
        )
        notes.append(Note("other-cpu", "warning", message))
    notes += _gpu(answer["libraries"]["torch"], node, gpu_here)
    notes += _jpeg(answer["libraries"]["pillow"], env)
    notes += _binding(answer)
    notes += _pools(libraries, answer["cpus"], env)
    notes += _allocator(answer["tcmalloc"], libraries)
    return sorted(dict.fromkeys(notes), key=lambda note: note.level != "warning")


def _library(
    library: Library, here: int | None, node: Node | None, env: Mapping[str, str]
) -> Iterator[Note]:
    title, package = library.title, library.owner or library.name
    overrides = [name for name in _OVERRIDES.get(library.name, ()) if env.get(name)]
    explained = library.uses is not None and here is not None and library.uses > here
    if library.status == "broken" and not explained:
        # Any package may crash in the BLAS that it loads, so suspect the BLAS overrides too.
        suspects = overrides + [name for name in _FORCING[1:] if name in env]
        fix = _unset(suspects, env) if suspects else f"Reinstall {package} for this machine."
        yield Note("broken", "warning", f"{title} does not work ({library.error}). {fix}")
    elif library.name == "reference-blas":
        message = f"{package} uses the reference BLAS, which has no vector code. Install its wheel,"
        yield Note("reference-blas", "warning", f"{message} or link it to OpenBLAS or MKL.")
    if library.uses is None or here is None:
        return
    uses, rebuild = LEVELS[library.uses], f"Install a newer or generic build of {package}."
    forced = [name for name in overrides if name in _FORCING]
    needs = library.uses if forced or explained else library.needs or 0
    lacks_avx512 = node is not None and node.avx512 is False
    reachable = min(here, AVX512 - 1) if lacks_avx512 else here
    if needs > here or (lacks_avx512 and needs == AVX512):
        where = node.name if node and needs <= here else "this CPU"
        message = f"{title} runs {LEVELS[needs]} code, which crashes on {where}."
        fix = _unset(forced, env) if forced else rebuild
        yield Note("isa-too-high", "warning", f"{message} {fix}")
    # Few builds have code for plain AVX, so on such a CPU only an override is a gap.
    elif library.uses < reachable and (overrides or LEVELS[here] != "AVX"):
        message = f"{title} uses {uses}, and this CPU has {LEVELS[here]}."
        fix = _unset(overrides, env) if overrides else rebuild
        yield Note("isa-too-low", "warning", f"{message} {fix}")
    elif node and node.avx512 and library.uses < AVX512:
        # This CPU lacks AVX-512, but a variable or the build may rule it out on the node too.
        capping = [name for name in overrides if _rules_out_avx512(name, env[name])]
        if capping or (library.offers is not None and library.offers < AVX512):
            message = f"{title} would still use {uses} on {node.name}, which has AVX-512."
            fix = _unset(capping, env) if capping else rebuild
            yield Note("isa-too-low", "warning", f"{message} {fix}")


def _rules_out_avx512(name: str, value: str) -> bool:
    if "DISABLE" in name:
        return level([value]) == AVX512
    if name.endswith("MAX_CPU_ISA") and value.lower() == "default":
        return False
    return level([value]) not in (None, AVX512)


def _unset(names: list[str], env: Mapping[str, str]) -> str:
    return f"Unset {' and '.join(f'{name} (now {env[name]})' for name in dict.fromkeys(names))}."


def _gpu(torch: dict[str, Any], node: Node | None, gpu_here: str | None) -> Iterator[Note]:
    vendor = (node.vendor if node.gpus else None) if node else gpu_here
    if not vendor or "gpu_vendor" not in torch:
        return
    built, place = torch["gpu_vendor"], node.name if node else "this machine"
    if built != vendor:
        kind = f"built for {_BUILDS[built]}" if built else "CPU-only"
        message = (
            f"torch {torch['version']} is {kind}, and {place} has {vendor.upper()} GPUs."
            f" Install the {_BUILDS[vendor]} build, or load the site's module."
        )
        yield Note("wrong-gpu-build" if built else "cpu-only-torch", "warning", message)
    elif gpu_here == vendor and torch.get("gpu_works") is False:
        message = (
            f"torch cannot use this machine's GPUs. Install a build for a {_BUILDS[vendor]} release"
            " that the driver supports; a container also needs --nv or --rocm."
        )
        yield Note("gpu-unusable", "warning", message)


def _jpeg(pillow: dict[str, Any], env: Mapping[str, str]) -> Iterator[Note]:
    forced = [name for name in env if name.startswith("JSIMD_FORCE") and env[name] == "1"]
    forced = [name for name in forced if not name.endswith(("AVX2", "NEON"))]
    if pillow.get("libjpeg_turbo") is False:
        message = "Pillow decodes JPEG without libjpeg-turbo. Install its wheel, which has it."
        yield Note("slow-jpeg", "warning", message)
    elif pillow.get("libjpeg_turbo") and forced:
        message = f"libjpeg-turbo is kept from its fastest code. {_unset(forced, env)}"
        yield Note("slow-jpeg", "warning", message)


def _binding(answer: dict[str, Any]) -> Iterator[Note]:
    env = answer["env"]
    off = re.compile(r"^$|\b(false|disabled|none)\b", re.IGNORECASE)
    binding = [name for name in BINDING_VARIABLES if not off.search(env.get(name, ""))]
    # This setting overrides the other binding variables, except KMP_AFFINITY.
    if env.get("OMP_PROC_BIND", "").lower() == "false":
        binding = [name for name in binding if name == "KMP_AFFINITY"]
    left = {name: each["cpus"] for name, each in answer["libraries"].items() if "cpus" in each}
    culprit = min(left, key=left.__getitem__, default="")
    if culprit and left[culprit] < answer["cpus"]:
        effect = f"Using {culprit} leaves a process {left[culprit]} of its {answer['cpus']} CPUs"
    elif binding:
        effect = "OpenMP is told to bind the main thread to a CPU"
    else:
        return
    fix = f"{_unset(binding, env)} hpcfit's scripts do." if binding else "Try another build of it."
    yield Note("binding", "warning", f"{effect}, and DataLoader workers inherit that. {fix}")


def _pools(libraries: list[Library], cpus: int, env: Mapping[str, str]) -> Iterator[Note]:
    unlimited = set()
    for library in libraries:
        variable, threads = _POOLS.get(library.name), library.threads or 1
        if variable and threads > cpus:
            message = f"{library.title} starts {threads} threads on {count(cpus, 'CPU')}."
            yield Note("oversubscribed", "warning", f"{message} Lower {variable}.")
        # A worker sets torch's pools to one thread itself. A BLAS falls back on OpenMP's limit.
        elif variable and threads > 1 and "torch" not in (library.name, library.owner):
            limits = [variable] if library.name == "opencv" else [variable, "OMP_NUM_THREADS"]
            if not any(env.get(name) for name in limits):
                unlimited.add(variable)
    if unlimited:
        message = (
            "Each DataLoader worker would start a thread for every CPU. hpcfit's scripts prevent"
            f" that; elsewhere set {' and '.join(f'{name}=1' for name in sorted(unlimited))}."
        )
        yield Note("unlimited-pools", "info", message)


def _allocator(tcmalloc: dict[str, Any], libraries: list[Library]) -> Iterator[Note]:
    arrays = any(each.name in ("numpy", "torch") and each.status == "ok" for each in libraries)
    if not tcmalloc["path"] and arrays:
        cause = tcmalloc["refusal"] or "This environment has no tcmalloc"
        message = (
            f"{cause}. With one, --boost makes work on large arrays faster. Load the site's"
            " gperftools module, run `conda install -c conda-forge gperftools` in this"
            " environment, or install libtcmalloc-minimal4 (Debian, Ubuntu) or gperftools-libs"
            " (RHEL) in the image."
        )
        yield Note("no-tcmalloc", "info", message)
