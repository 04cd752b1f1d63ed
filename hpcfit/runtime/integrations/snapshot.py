"""Giving Python the content of a project's files from its snapshot.

Every path stays the project's own: the working folder, `__file__` and the arguments. So data is
found and results are written where they would be without a snapshot.
"""

import builtins
import io
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from hpcfit.runtime.code.frozen import FrozenFiles
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.log import say_once
from hpcfit.runtime.hooks.wrapping import replacing_builtin

# Python reads its script in C, so a script that has been edited is run through this.
_RUN_SCRIPT = """\
import io, os, sys
del sys.argv[0]
__file__ = os.path.abspath(sys.argv[0])
if sys.path[:1] == [""]:
    sys.path[0] = os.path.dirname(os.path.realpath(__file__))
exec(compile(io.open_code(__file__).read(), __file__, "exec"))
"""


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    assert hook.plan.snapshot
    try:
        frozen = FrozenFiles(hook.plan.snapshot)
    except OSError as error:  # Stepping aside would run other code than the user asked for.
        sys.stderr.write(f"hpcfit: cannot read the job's snapshot: {error}\n")
        os._exit(1)
    if (copy := frozen.copy_of(sys.argv[0])) and _differs(sys.argv[0], copy):
        options = sys.orig_argv[: -len(sys.argv)]
        os.execv(sys.executable, [*options, "-c", _RUN_SCRIPT, *sys.argv])
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(frozen))
    _redirect_reads(frozen)


def _differs(path: str, copy: str) -> bool:
    """This must not call `open`, which would read the copy in the file's place."""
    try:
        with io.FileIO(path) as present, io.FileIO(copy) as frozen:
            sizes = {os.fstat(each.fileno()).st_size for each in (present, frozen)}
            return len(sizes) > 1 or present.readall() != frozen.readall()
    except OSError:
        return True


def _redirect_reads(frozen: FrozenFiles) -> None:
    open_file, open_code = io.open, io.open_code

    @replacing_builtin(io, "open")
    def open_frozen(file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
        if not set(str(mode)) <= set("rbt"):
            frozen.note_write(file)
        elif len(args) < 6 and not kwargs.get("opener") and (copy := frozen.copy_of(file)):
            # It may have been changed on purpose, as by the job before this one.
            if not copy.endswith(".py") and _differs(os.fsdecode(file), copy):
                say_once(f"{os.fsdecode(file)} has changed; the job reads it as it was submitted")
            kwargs["opener"] = lambda _, flags: os.open(copy, flags)
        return open_file(file, mode, *args, **kwargs)

    builtins.open = io.open

    @replacing_builtin(io, "open_code")
    def open_frozen_code(path: str) -> Any:
        return open_code(frozen.copy_of(path) or path)

    for name in ("rename", "replace"):
        _watch_renaming(name, frozen)


def _watch_renaming(name: str, frozen: FrozenFiles) -> None:
    rename = getattr(os, name)

    @replacing_builtin(os, name)
    def rename_over(src: Any, dst: Any, **kwargs: Any) -> None:
        rename(src, dst, **kwargs)
        frozen.note_write(dst)


class _Loader(SourceFileLoader):
    """Compiles the copy every time, since the bytecode beside the original is the original's."""

    def __init__(self, name: str, path: str, copy: str) -> None:
        super().__init__(name, path)
        self._copy = copy

    def get_data(self, path: str) -> bytes:
        return super().get_data(self._copy if path == self.path else path)

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Finder:
    """Finds the snapshot's modules, even those that have since been deleted from the project."""

    def __init__(self, frozen: FrozenFiles) -> None:
        self._frozen, self._known = frozen, dict[str, list[str]]()

    def _with_copy(self, folder: str) -> list[str]:
        if (absolute := os.path.abspath(folder)) not in self._known:
            relative = self._frozen.relative(absolute)
            copy = os.path.normpath(f"{self._frozen.snapshot.copy}/{relative}")
            self._known[absolute] = [copy] if relative and os.path.isdir(copy) else []
        return [*self._known[absolute], folder]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        project, copied = self._frozen.snapshot
        folders = (each for each in (sys.path if path is None else path) if isinstance(each, str))
        spec = PathFinder.find_spec(name, [each for f in folders for each in self._with_copy(f)])
        # setuptools' editable installs have a finder of their own, behind the usual one.
        for finder in sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]:
            if spec is None and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
        if spec is None or spec.origin is None:
            return None  # A namespace package has no code, and Python finds it by itself.
        original = spec.origin
        if original.startswith(copied + os.sep):
            original = project + original.removeprefix(copied)
        if original.endswith(".py") and (copy := self._frozen.copy_of(original)):
            return spec_from_file_location(name, original, loader=_Loader(name, original, copy))
        return spec if original == spec.origin else None
