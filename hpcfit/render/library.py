"""The copy of hpcfit that jobs import from OUTPUT_DIR/lib.

The copy comes first on PYTHONPATH, and hides any hpcfit in the training's environment. It is
complete, so that a training which calls `hpcfit.submit` never mixes two versions.
"""

import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from hpcfit.kernels import build

PACKAGE = Path(__file__).parent.parent
# The templates are inside the package once it is installed, and beside it in a checkout.
TEMPLATES = next(filter(Path.is_dir, [PACKAGE / "templates", PACKAGE.parent / "templates"]))
MANIFEST = "files.txt"
"""The list of files that a job checks for before it starts."""
ENTER_CONTAINER = "enter.sh"
_RUNTIME_PARTS = ("__init__.py", "core", "records", "kernels", "node_memory", "caching", "runtime")
# The image's own PYTHONPATH must neither hide the runtime nor be lost.
_ENTER = b"""\
[ -z "${_HPCFIT_GUARD-}" ] ||
    export LD_PRELOAD="$_HPCFIT_NODE_DIR/guard.so${LD_PRELOAD:+:$LD_PRELOAD}"
PYTHONPATH=$_HPCFIT_LIB${PYTHONPATH:+:$PYTHONPATH} exec "$@"
"""


def is_runtime(name: str) -> bool:
    """Return whether every job may need this file. The others are for planning and submitting."""
    top, *below = name.split("/")
    return top != "hpcfit" or below[0] in _RUNTIME_PARTS


@cache
def library_files() -> dict[str, bytes]:
    """Return the contents of the library's files, by path relative to its folder."""
    own = [*PACKAGE.rglob("*.py"), *PACKAGE.glob("presets/*.yaml")]
    # Include the C sources, since a compiled library's name is derived from them.
    for compiled in (build.KERNELS, build.FILE_GUARD):
        own += [*compiled.sources(), *compiled.built()]
    sources = {f"hpcfit/{path.relative_to(PACKAGE)}": path for path in own}
    sources |= {f"hpcfit/templates/{path.name}": path for path in TEMPLATES.glob("*.j2")}
    sources["sitecustomize.py"] = PACKAGE / "runtime" / "site_hook.py"
    sources["__main__.py"] = PACKAGE / "runtime" / "entry.py"
    # threadpoolctl gets a separate folder, so that it never shadows the training's own copy.
    if (spec := find_spec("threadpoolctl")) and spec.origin:
        sources["vendor/threadpoolctl.py"] = Path(spec.origin)
    files = {name: path.read_bytes() for name, path in sorted(sources.items())}
    files[ENTER_CONTAINER] = _ENTER
    return files | {MANIFEST: "".join(f"{name}\n" for name in files if is_runtime(name)).encode()}


def digest(files: Mapping[str, bytes]) -> str:
    content = b"\0".join(name.encode() + data for name, data in files.items())
    return hashlib.sha256(content).hexdigest()[:12]


@cache
def library_name() -> str:
    return digest(library_files())
