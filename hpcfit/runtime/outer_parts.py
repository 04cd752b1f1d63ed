"""Letting a training use the parts of hpcfit that are not copied beside its job.

The copy comes first on PYTHONPATH, and so hides an installed hpcfit. A training that calls
`hpcfit.submit`, or starts the `hpcfit` command, gets the rest from that installation.
"""

import os
import sys

IN_JOB_PARTS = ("core", "records", "kernels", "node_memory", "caching", "runtime")


def install() -> None:
    sys.meta_path.append(_OuterParts)  # type: ignore[arg-type]


class _OuterParts:
    """An import finder that comes last, so Python asks it only for what the copy lacks."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name.rpartition(".")[0] != "hpcfit" or (installed := _installation()) is None:
            return None
        from importlib.machinery import PathFinder

        if (spec := PathFinder.find_spec(name, [installed])) is None:
            return None
        package = sys.modules["hpcfit"]
        if not _same_code(package.__path__[0], installed):
            # hpcfit was upgraded while the job waited. Unload the old copy, so that the two
            # versions are not mixed.
            for loaded in [each for each in sys.modules if each.startswith("hpcfit.")]:
                del sys.modules[loaded]
            for each in (*IN_JOB_PARTS, "InputError"):
                vars(package).pop(each, None)
        package.__path__ = [installed]
        return spec


# The annotation is quoted so that Python 3.9 gets as far as hpcfit's version error.
def _installation() -> "str | None":
    from hpcfit.runtime.context import job_plan

    plan = job_plan()
    folders = (
        os.path.join(each, "hpcfit") for each in (*sys.path, plan and plan.installed_in) if each
    )
    return next((each for each in folders if os.path.isfile(f"{each}/api.py")), None)


def _same_code(copy: str, installed: str) -> bool:
    from hpcfit.core.files import read_text

    sources = (
        os.path.relpath(os.path.join(folder, name), copy)
        for part in IN_JOB_PARTS
        for folder, _, names in os.walk(os.path.join(copy, part))
        for name in names
        if name.endswith(".py")
    )
    return all(read_text(f"{copy}/{each}") == read_text(f"{installed}/{each}") for each in sources)
