"""Importing a project's modules from its snapshot, however Python comes to look in the project.

That may be through the working folder, PYTHONPATH or an editable install. The script itself is
started from the snapshot.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from types import ModuleType

from hpcfit.core.files import list_folder
from hpcfit.records.plan import Snapshot


class _Finder:
    def __init__(self, snapshot: Snapshot) -> None:
        self._project, self._copy = snapshot.project, os.path.realpath(snapshot.copy)
        self._known: dict[str, str] = {}

    def _frozen(self, path: str) -> str:
        """Return the copy of a path, or the path itself if the snapshot has only a link to it."""
        if (absolute := os.path.abspath(path)) not in self._known:
            relative = os.path.relpath(os.path.realpath(absolute), self._project)
            copy = os.path.normpath(os.path.join(self._copy, relative))
            is_copied = relative.split(os.sep)[0] != ".." and os.path.exists(copy)
            self._known[absolute] = copy if is_copied and os.path.realpath(copy) == copy else ""
        return self._known[absolute] or path

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        folders = [each for each in (sys.path if path is None else path) if isinstance(each, str)]
        if spec := PathFinder.find_spec(name, list(map(self._frozen, folders)), target):
            return spec
        # setuptools' editable installs have a finder of their own, behind the usual one.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.has_location and spec.origin:
                frozen = self._frozen(spec.origin)
                return spec if frozen == spec.origin else spec_from_file_location(name, frozen)
            if spec:
                return spec
        return None


def import_from(snapshot: Snapshot) -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(snapshot))


def link_the_rest(snapshot: Snapshot, folder: str = "") -> None:
    """Link all that was not copied, for code that finds its data or results from `__file__`.

    This is done again as the job starts, since a job before it may have made that data.
    """
    for name in list_folder(os.path.join(snapshot.project, folder)):
        path = os.path.join(folder, name)
        copy = os.path.join(snapshot.copy, path)
        if name == "__pycache__":  # The copy has bytecode of its own.
            continue
        if not os.path.lexists(copy):
            with suppress(OSError):
                os.symlink(os.path.join(snapshot.project, path), copy)
        elif os.path.isdir(copy) and not os.path.islink(copy):
            link_the_rest(snapshot, path)
