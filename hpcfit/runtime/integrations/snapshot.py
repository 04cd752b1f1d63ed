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

from hpcfit.core.notes import warn
from hpcfit.runtime.code.frozen import CODE_SUFFIXES, FrozenFiles
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.log import say_once
from hpcfit.runtime.hooks.wrapping import replacing, replacing_builtin

# Python reads its script in C, so a script that has been edited is run through this.
_RUN_SCRIPT = """\
import io, os, sys
del sys.argv[0]
__file__ = os.path.abspath(sys.argv[0])
if sys.path[:1] == [""]:
    sys.path[0] = os.path.dirname(os.path.realpath(__file__))
exec(compile(io.open_code(__file__).read(), __file__, "exec"))
"""
# For each audit event that changes a folder's entries, where its paths and their `dir_fd` are.
_CHANGED_ENTRIES = {
    "os.rename": ((0, 2), (1, 3)),
    "os.remove": ((0, 1),),
    "os.link": ((1, 3),),
    "os.symlink": ((1, 2),),
}


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    assert hook.plan.snapshot
    try:
        frozen = FrozenFiles(hook.plan.snapshot)
    except OSError as error:  # Stepping aside would run other code than the user asked for.
        sys.stderr.write(f"hpcfit: cannot read the job's snapshot: {error}\n")
        os._exit(1)
    if (copy := frozen.copy_of(sys.argv[0])) and frozen.has_changed(copy):
        options = sys.orig_argv[: -len(sys.argv)]
        os.execv(sys.executable, [*options, "-c", _RUN_SCRIPT, *sys.argv])
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(frozen))
    frozen.note_start()
    _redirect_reads(frozen)
    _redirect_status(frozen)
    _update_early_imports()
    _redirect_loaders(frozen)
    _watch_writes(frozen)


def _copy_to_read(frozen: FrozenFiles, path: Any) -> str | None:
    copy = frozen.copy_of(path)
    if copy and not copy.endswith(".py") and frozen.has_changed(copy):
        if frozen.is_output(copy):
            say_once(f"{os.fsdecode(path)} has changed during the run, which reads it as it is now")
            return None
        # It may have been changed on purpose, as by the job before this one.
        say_once(f"{os.fsdecode(path)} has changed; the job reads it as it was submitted")
        frozen.keep_newer(copy)
    return copy


def _redirect_reads(frozen: FrozenFiles) -> None:
    open_file, open_code = io.open, io.open_code

    @replacing_builtin(io, "open")
    def open_frozen(file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
        reads = set(str(mode)) <= set("rbt") and len(args) < 6 and not kwargs.get("opener")
        if reads and (copy := _copy_to_read(frozen, file)):
            kwargs["opener"] = lambda _, flags: os.open(copy, flags)
        return open_file(file, mode, *args, **kwargs)

    builtins.open = io.open

    @replacing_builtin(io, "open_code")
    def open_frozen_code(path: str) -> Any:
        return open_code(frozen.copy_of(path) or path)


def _redirect_status(frozen: FrozenFiles) -> None:
    """Give a changed file its copy's size and time.

    Caches know a file by these, and would keep what came of the copy as the edited file's.
    """
    stat = os.stat

    @replacing_builtin(os, "stat")
    def stat_frozen(path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> Any:
        copy = frozen.copy_of(path, follow_symlinks) if dir_fd is None else None
        changed = copy and frozen.has_changed(copy) and not frozen.is_output(copy)
        # A result that has been deleted stays so, or the job would not make it again.
        if copy and changed and (copy.endswith(CODE_SUFFIXES) or os.path.lexists(path)):
            return stat(copy)
        return stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)

    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if stat in functions:
            functions.add(os.stat)


def _update_early_imports() -> None:
    """These modules keep the functions that they first saw, and a `.pth` file may import them."""
    if tokenize := sys.modules.get("tokenize"):  # `inspect` and tracebacks read through it.
        vars(tokenize)["_builtin_open"] = io.open
    if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):  # Python 3.10
        accessor.open, accessor.stat = io.open, os.stat


def _redirect_loaders(frozen: FrozenFiles) -> None:
    """The class itself is changed, since a module that is loaded by its path meets no finder."""
    get_data, get_code = SourceFileLoader.get_data, SourceFileLoader.get_code

    @replacing(SourceFileLoader, "get_data")
    def get_frozen_data(self: SourceFileLoader, path: str) -> bytes:
        return get_data(self, _copy_to_read(frozen, path) or path)

    @replacing(SourceFileLoader, "get_code")
    def get_frozen_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        if frozen.copy_of(self.path):  # The bytecode beside the original is the original's.
            return self.source_to_code(self.get_data(self.path), self.path)
        return get_code(self, fullname)


def _watch_writes(frozen: FrozenFiles) -> None:
    def note(path: Any, follow_link: bool, keeps_content: bool = False) -> None:
        if not keeps_content and (kept := frozen.kept_newer(path)):
            name = frozen.relative(os.fsdecode(path))
            line = f"the job read {name} as it was submitted, and now replaces a newer version"
            say_once(f"{line}, which is kept as {kept}", how=warn)
        frozen.note_write(path, follow_link)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if args[2] & (os.O_WRONLY | os.O_RDWR):
                note(args[0], True, keeps_content=bool(args[2] & os.O_APPEND))
        elif event == "os.truncate":
            note(args[0], True)
        elif event in _CHANGED_ENTRIES:
            for path, folder in _CHANGED_ENTRIES[event]:
                start = "" if args[folder] < 0 else f"/proc/self/fd/{args[folder]}"
                note(os.path.join(start, os.fsdecode(args[path])), False)

    sys.addaudithook(audit)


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
        folders = (each for each in (sys.path if path is None else path) if isinstance(each, str))
        spec = PathFinder.find_spec(name, [each for f in folders for each in self._with_copy(f)])
        # setuptools' editable installs have a finder of their own, behind the usual one.
        for finder in sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]:
            if spec is None and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
        if spec is None:
            return None
        if spec.origin is None:
            # Python finds a namespace package by itself, unless its folder has been deleted.
            places = [self._in_project(each) for each in spec.submodule_search_locations or ()]
            spec.submodule_search_locations = list(dict.fromkeys(places))
            return None if all(map(os.path.isdir, places)) else spec
        if (original := self._in_project(spec.origin)) == spec.origin:
            return spec
        is_frozen = original.endswith(".py") and self._frozen.copy_of(original)
        return spec_from_file_location(name, original) if is_frozen else None

    def _in_project(self, path: str) -> str:
        project, copied = self._frozen.snapshot
        return project + path.removeprefix(copied) if path.startswith(copied + os.sep) else path
