"""The probe. It runs as `python -c` in the job's Python, so it needs only an old standard library.

Each library is examined in its own process, which reports facts as it finds them. A crash thus
affects no other library, and the facts reported before it are kept.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import os
import platform
import re
import resource
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, Any

MARK = "hpcfit-doctor:"
_VARIABLES = re.compile(
    r"(OMP|KMP|GOMP|MKL|OPENBLAS|BLIS|FLEXIBLAS|NPY|JSIMD)_\w+|\w+_THREADS|ATEN_CPU_CAPABILITY"
    r"|(ONEDNN|DNNL)_MAX_CPU_ISA|OPENCV_(CPU_DISABLE|FOR_THREADS_NUM)|TOKENIZERS_PARALLELISM"
    r"|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|BLOSC_NTHREADS|nnUNet_n_proc_DA|FLEXIBLAS"
)


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _torch() -> Iterator[dict[str, Any]]:
    import torch

    cpu = getattr(torch.backends, "cpu", None)  # This was added in torch 2.1.
    yield {
        "version": str(torch.__version__),
        "uses": [cpu.get_cpu_capability()] if cpu else [],
        "threads": torch.get_num_threads(),
        "gpu_vendor": "amd" if torch.version.hip else "nvidia" if torch.version.cuda else None,
    }
    # These make torch's own kernels, oneDNN and the BLAS choose their code.
    torch.ones(64, 64).softmax(1) @ torch.ones(64, 64)
    torch.nn.functional.conv2d(torch.ones(2, 8, 32, 32), torch.ones(8, 8, 3, 3))
    yield {"gpu_works": torch.cuda.is_available()}


def _numpy() -> Iterator[dict[str, Any]]:
    import numpy

    core = sys.modules.get("numpy._core._multiarray_umath")
    core = core or sys.modules.get("numpy.core._multiarray_umath")
    baseline, optional = (
        getattr(core, "__cpu_baseline__", []),
        getattr(core, "__cpu_dispatch__", []),
    )
    enabled = getattr(core, "__cpu_features__", {})
    yield {
        "version": numpy.__version__,
        "uses": baseline + [name for name in optional if enabled.get(name)],
        "needs": baseline,
        "offers": baseline + optional,
    }
    numpy.ones((64, 64)) @ numpy.ones((64, 64))


def _scipy() -> Iterator[dict[str, Any]]:
    yield {"version": importlib.import_module("scipy").__version__}
    importlib.import_module("scipy.linalg.blas").dgemm(1.0, [[1.0] * 64] * 64, [[1.0] * 64] * 64)


def _opencv() -> Iterator[dict[str, Any]]:
    cv2 = importlib.import_module("cv2")
    yield {"version": cv2.__version__, "threads": cv2.getNumThreads()}
    # `*` marks code that is chosen at run time, and `?` what this CPU cannot run.
    features = getattr(cv2, "getCPUFeaturesLine", str)().split()
    yield {
        "uses": [name.strip("*") for name in features if not name.endswith("?")],
        "needs": [name.strip("?") for name in features if not name.startswith("*")],
        "offers": [name.strip("*?") for name in features],
    }


def _pillow() -> Iterator[dict[str, Any]]:
    yield {"version": importlib.import_module("PIL").__version__}
    importlib.import_module("PIL.Image")
    features = importlib.import_module("PIL.features")
    yield {"libjpeg_turbo": bool(features.check_feature("libjpeg_turbo"))}


# NumPy comes first, since the others load its BLAS too.
_LIBRARIES = {
    "numpy": ("numpy", _numpy),
    "torch": ("torch", _torch),
    "scipy": ("scipy", _scipy),
    "opencv": ("cv2", _opencv),
    "pillow": ("PIL", _pillow),
}


def _call(library: ctypes.CDLL, name: str, *arguments: int, text: bool = False) -> Any:
    """Call a function under whichever name the wheel's builders gave it."""
    for prefix in ("", "scipy_"):
        for suffix in ("", "64_", "_64"):
            function = getattr(library, prefix + name + suffix, None)
            if function is not None:
                function.restype = ctypes.c_char_p if text else ctypes.c_int
                result = function(*arguments)
                return (result or b"").decode(errors="replace") if text else result
    return None


def _blas_copies() -> Iterator[dict[str, Any]]:
    """Yield each BLAS that this process has loaded. Wheels often bundle their own."""
    paths = sorted(set(re.findall(r" (/.*\.so[.\d]*)$", _read("/proc/self/maps"), re.MULTILINE)))
    for path in paths:
        name = os.path.basename(path)
        if re.match(r"lib(scipy_)?openblas", name):
            library = ctypes.CDLL(path)
            config = (_call(library, "openblas_get_config", text=True) or "").split()
            uses = [_call(library, "openblas_get_corename", text=True) or ""]
            yield {
                "name": "openblas",
                "path": path,
                "version": config[1] if config[:1] == ["OpenBLAS"] else None,
                "uses": uses,
                "threads": _call(library, "openblas_get_num_threads"),
                **({} if "DYNAMIC_ARCH" in config else {"needs": uses, "offers": uses}),
            }
        elif name.startswith("libblis"):
            library = ctypes.CDLL(path)
            kernel = _call(library, "bli_arch_query_id") or 0
            yield {
                "name": "blis",
                "path": path,
                "version": _call(library, "bli_info_get_version_str", text=True),
                "uses": [_call(library, "bli_arch_string", kernel, text=True) or ""],
                "threads": max(1, _call(library, "bli_thread_get_num_threads") or 1),
            }
    # Debian puts each BLAS in a folder of its name, and calls them all libblas.
    names = " ".join("/".join(path.split("/")[-2:]) for path in paths)
    tuned = re.search(r"\b(lib)?(openblas|blis|mkl|[st]?atlas|armpl|nvpl|sci_|essl)", names)
    for path in () if tuned else paths:
        if os.path.basename(path).startswith("libblas.so"):
            yield {"name": "reference-blas", "path": path}


def _examine(module: str, examine: Callable[[], Iterator[dict[str, Any]]], out: IO[bytes]) -> None:
    def tell(**facts: Any) -> None:
        os.write(out.fileno(), (json.dumps(facts, default=str) + "\n").encode())

    try:
        spec = importlib.util.find_spec(module)
        # An uninstall can leave an empty folder, which looks like a namespace package.
        if spec is None or spec.origin in (None, "namespace"):
            tell(status="missing")
            return
        for facts in examine():
            tell(**facts)
            tell(blas=list(_blas_copies()))
        tell(blas=list(_blas_copies()), cpus=_cpus(), status="ok")
    except BaseException as error:
        tell(status="broken", error=f"{type(error).__name__}: {error}")
    ctypes.CDLL(None).fflush(None)


def _start(name: str, out: IO[bytes], log: IO[bytes], timeout: int) -> int:
    child = os.fork()
    if child:
        return child
    try:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.environ.update(ONEDNN_VERBOSE="1", DNNL_VERBOSE="1", MKL_VERBOSE="1")
        signal.alarm(timeout)
        _examine(*_LIBRARIES[name], out)
    finally:
        os._exit(0)


def _collect(child: int, out: IO[bytes], log: IO[bytes], timeout: int) -> dict[str, Any]:
    status = os.waitpid(child, 0)[1]
    facts: dict[str, Any] = {}
    out.seek(0)
    for line in out:
        facts.update(json.loads(line))
    log.seek(0)
    lines = log.read(2**20).decode(errors="replace").splitlines()
    facts["log"] = [line for line in lines if re.search(r"_verbose.*info|^MKL_VERBOSE", line)][:20]
    if "status" not in facts:
        number = os.WTERMSIG(status) if os.WIFSIGNALED(status) else 0
        if number == signal.SIGALRM:
            error = f"no answer in {timeout} s"
        elif number:
            error = f"killed by {signal.Signals(number).name}"
        else:
            error = f"exit status {os.WEXITSTATUS(status)}: {' '.join(lines[-1:])}"
        facts.update(status="broken", error=error)
    return facts


def _tcmalloc(source: str) -> dict[str, Any]:
    """Find tcmalloc by running `source`, which is the same code that chooses it in a job."""
    names: dict[str, Any] = {}
    try:
        exec(source, names)
        path, refusal = names["find_tcmalloc"]()
    except Exception as error:
        path, refusal = None, f"The search failed: {error!r}"
    return {"path": path, "refusal": refusal}


def main(timeout: int, tcmalloc_source: str) -> None:
    with ExitStack() as stack:
        running = {}
        for name in _LIBRARIES:
            out, log = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            running[name] = _start(name, out, log, timeout), out, log
        libraries = {name: _collect(*each, timeout) for name, each in running.items()}
    flags = re.search(r"^flags\s*:(.*)", _read("/proc/cpuinfo"), re.MULTILINE)
    answer = {
        "python": sys.executable,
        "version": platform.python_version(),
        "machine": platform.machine(),
        "flags": flags.group(1).split() if flags else [],
        "cpus": _cpus(),
        "env": {key: os.environ[key] for key in sorted(os.environ) if _VARIABLES.fullmatch(key)},
        "libraries": libraries,
        "tcmalloc": _tcmalloc(tcmalloc_source),
    }
    print(f"\n{MARK}{json.dumps(answer)}")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
