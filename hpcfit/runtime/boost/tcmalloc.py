"""Finding a tcmalloc that this Python can be started with.

`doctor` runs this file's text in the job's Python, so it needs only an old standard library.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from importlib.util import find_spec

NAME = "libtcmalloc_minimal.so.4"
_TIMEOUT_SECONDS = 30
_TRIAL = """
import posix
blocks = [bytearray(1 << size) for size in range(24)]
child = posix.fork()
if not child:
    posix._exit(len(bytearray(1 << 20)) & 1)
if not posix.waitpid(child, 0)[1]:
    posix.write(1, open("/proc/self/maps", "rb").read())
"""
# Each entry has a package, the subfolder of its compiled module, and that file's prefix.
_EXTENSIONS = (("torch", "", "_C."), ("numpy", "_core", "_multi"), ("numpy", "core", "_multi"))


def find_tcmalloc() -> tuple[str | None, str]:
    """Return the path of a usable tcmalloc, or None and why the first one found is unusable."""
    refusals = []
    for path in _candidates():
        refusal = _refusal(path)
        if not refusal:
            return path, ""
        refusals.append(f"{path} {refusal}")
    return None, "".join(refusals[:1])


def preloading(path: str) -> str:
    """Return LD_PRELOAD with the library appended, so that the user's entries take precedence."""
    return ":".join(filter(None, (os.environ.get("LD_PRELOAD"), path)))


def _candidates() -> list[str]:
    prefixes = sys.prefix, sys.base_prefix, os.environ.get("CONDA_PREFIX")
    folders = [f"{prefix}/lib" for prefix in prefixes if prefix]
    # Some sites' environment modules set only LIBRARY_PATH.
    for variable in ("LD_LIBRARY_PATH", "LIBRARY_PATH"):
        folders += filter(os.path.isabs, os.environ.get(variable, "").split(":"))
    paths = [f"{folder}/{NAME}" for folder in folders] + [_resolved(NAME, NAME)]
    return list(dict.fromkeys(filter(os.path.isfile, paths)))


def _output(code: str, **variables: str) -> str:
    """Run code in this Python with extra variables. Return its output, or "" if it fails."""
    try:
        done = subprocess.run(
            [sys.executable, "-S", "-c", code],
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",  # A crash must not leave a core file in the user's folder.
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else os.fsdecode(done.stdout)


def _resolved(name: str, loading: str) -> str:
    """Return the file that the dynamic linker would load for a name. As in `ldd`, nothing runs."""
    listing = _output("", LD_PRELOAD=loading, LD_TRACE_LOADED_OBJECTS="1")
    found = re.search(rf"^\s*{re.escape(name)} => (/.*) \(0x", listing, re.MULTILINE)
    return found[1] if found else ""


def _refusal(path: str) -> str:
    if re.search(r"[\s:]", path):
        return "has a name that LD_PRELOAD cannot hold"
    if os.path.realpath(path) not in _output(_TRIAL, LD_PRELOAD=preloading(path)):
        return "does not load in this Python"
    with open(path, "rb") as library:
        if b"gperftools 2.16\0" in library.read():
            return "is release 2.16, whose forks can hang"
    # A process has one libstdc++, the first to be loaded, and an old one fails `import torch`.
    brought = _cpp_runtime(path)
    for package, extension in _extensions() if brought else ():
        if _cpp_runtime(extension) > brought:
            return f"would load an older libstdc++ than {package}'s"
    return ""


def _cpp_runtime(loading: str) -> list[int]:
    """Return the version of the libstdc++ that a library loads, read from its real file name."""
    path = _resolved("libstdc++.so.6", loading)
    version = os.path.realpath(path).rpartition(".so.")[2] if path else ""
    return [int(number) for number in re.findall(r"\d+", version)]


def _extensions() -> list[tuple[str, str]]:
    found = []
    for package, part, start in _EXTENSIONS:
        spec = find_spec(package)
        for root in (spec and spec.submodule_search_locations) or ():
            folder = os.path.join(root, part)
            for name in os.listdir(folder) if os.path.isdir(folder) else ():
                if name.startswith(start) and name.endswith(".so") and "_tests" not in name:
                    found.append((package, os.path.join(folder, name)))
    return found
