"""Copied to the top of a job's library as sitecustomize.py, which Python imports as it starts.

That leaves the training's script to Python itself, and reaches every process that it spawns.
Any Python in the job loads this file, so it keeps to syntax that old ones can read.
"""

import os
import sys


def _boot() -> None:
    if sys.hexversion < 0x030A0000:
        if "LOCAL_RANK" in os.environ:
            sys.stderr.write("hpcfit: pinning and monitoring are off: they need Python 3.10\n")
        return
    try:
        from hpcfit.runtime.boot import boot

        boot()
    except Exception as error:
        sys.stderr.write(f"hpcfit: pinning and monitoring are off: {error!r}\n")
        if os.environ.get("HPCFIT_STRICT", "0") not in ("", "0"):
            os._exit(1)  # Python would ignore an exception from this file.


def _run_shadowed() -> None:
    """Run the sitecustomize that Python would have found without this one."""
    from importlib.machinery import PathFinder

    here = os.path.dirname(os.path.abspath(__file__))
    folders = [os.path.abspath(entry) for entry in sys.path]
    later = folders[folders.index(here) :] if here in folders else []
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in later if entry != here])
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _boot()
    _run_shadowed()
