"""The copy of hpcfit's runtime that jobs import from OUTPUT_DIR/lib."""

import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from hpcfit.kernels import build
from hpcfit.runtime.outer_parts import IN_JOB_PARTS

PACKAGE = Path(__file__).parent.parent
MANIFEST = "files.txt"
ENTER_CONTAINER = "enter.sh"
# The image's own PYTHONPATH must neither hide the runtime nor be lost.
_ENTER = b"""\
[ -z "${_HPCFIT_GUARD-}" ] ||
    export LD_PRELOAD="$_HPCFIT_NODE_DIR/guard.so${LD_PRELOAD:+:$LD_PRELOAD}"
PYTHONPATH=$_HPCFIT_LIB${PYTHONPATH:+:$PYTHONPATH} exec "$@"
"""
_FIND_OUTER_PARTS = b'\n__import__("hpcfit.runtime.outer_parts").runtime.outer_parts.install()\n'


@cache
def library_files() -> dict[str, bytes]:
    """Return the contents of the library's files, by path relative to its folder."""
    sources = {
        f"hpcfit/{path.relative_to(PACKAGE)}": path
        for part in IN_JOB_PARTS
        for path in (PACKAGE / part).rglob("*.py")
    }
    # Include the kernels' sources, since the compiled library's name is derived from them.
    for path in (*build.KERNELS.sources(), *build.KERNELS.built(), *build.FILE_GUARD.built()):
        sources[f"hpcfit/{path.relative_to(PACKAGE)}"] = path
    sources["sitecustomize.py"] = PACKAGE / "runtime" / "site_hook.py"
    sources["__main__.py"] = PACKAGE / "runtime" / "entry.py"
    # threadpoolctl gets a separate folder, so that it never shadows the training's own copy.
    if (spec := find_spec("threadpoolctl")) and spec.origin:
        sources["vendor/threadpoolctl.py"] = Path(spec.origin)
    files = {name: path.read_bytes() for name, path in sorted(sources.items())}
    files["hpcfit/__init__.py"] = (PACKAGE / "__init__.py").read_bytes() + _FIND_OUTER_PARTS
    files[ENTER_CONTAINER] = _ENTER
    return files | {MANIFEST: "".join(f"{name}\n" for name in files).encode()}


def digest(files: Mapping[str, bytes]) -> str:
    content = b"\0".join(name.encode() + data for name, data in files.items())
    return hashlib.sha256(content).hexdigest()[:12]


@cache
def library_name() -> str:
    return digest(library_files())
