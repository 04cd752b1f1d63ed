"""A frozen copy of the user's project, from which a job runs.

The job still starts in the folder where it was submitted, so relative paths keep their meaning.
"""

import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from hpcfit.core.errors import InputError
from hpcfit.launch.library import make_output_folder
from hpcfit.model.plan import Plan
from hpcfit.model.words import Word, expand_here
from hpcfit.records.folder import SNAPSHOT_FOLDER
from hpcfit.records.plan import Snapshot
from hpcfit.runtime.code.git import Reading, git, names_in, project_of, read_version
from hpcfit.runtime.code.snapshot import link_the_rest

# A larger file is data or weights, and is linked.
_LARGEST_FILE = 10 << 20
# An argument that names such a file is an input. Others, such as results.csv, may be outputs.
_CODE_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini")
# These only keep a folder for data or results in git.
_PLACE_KEEPER = re.compile(r"/(\.gitkeep|\.keep|\.gitignore|README[^/]*)$")


def code_of(plan: Plan) -> Reading | None:
    """Return the version of the project that the plan's command belongs to."""
    project = project_of(plan.invocation.command.typed if plan.invocation.command else ())
    return read_version(project) if project else None


def with_snapshot(plan: Plan) -> Plan:
    """Make the copy if the job asks for one, and return a plan whose command starts from it."""
    command = plan.invocation.command
    if not plan.job.snapshot or plan.snapshot or command is None:
        return plan
    where = plan.job.origin("snapshot")
    if (project := project_of(command.typed)) is None:
        fix = "run `git init` and `git add` your code, so that hpcfit can tell it from your data"
        raise InputError("this is not a git repository", fix, key="snapshot", where=where)
    try:
        snapshot = Snapshot(
            project, str(_copy(project, make_output_folder(plan.job) / SNAPSHOT_FOLDER))
        )
    except OSError as error:
        cause = f"cannot copy {error.filename}: {error.strerror}"
        raise InputError(cause, "make room, or use --output-dir", key="snapshot") from None
    link_the_rest(snapshot)
    words = tuple(_in_copy(word, snapshot) for word in command.words)
    invocation = plan.invocation._replace(command=command._replace(words=words))
    return plan.replace(snapshot=snapshot, invocation=invocation)


def _files(project: str) -> list[str]:
    tracked = git(project, "ls-files", "-z", "--recurse-submodules")
    # With --directory, git does not walk through untracked folders, which may hold a dataset.
    others = git(project, "ls-files", "-z", "--others", "--exclude-standard", "--directory")
    if tracked is None or others is None:
        raise InputError("git cannot list the project", "see `git status`", key="snapshot")
    names = [*names_in(tracked), *(n for n in names_in(others) if n.endswith(_CODE_SUFFIXES))]
    paths = {name: Path(project, name) for name in names if not _PLACE_KEEPER.search(name)}
    return sorted(
        name
        for name, path in paths.items()
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= _LARGEST_FILE
    )


def _copy(project: str, snapshots: Path) -> Path:
    """Jobs with the same code share a copy, which is named after its content."""
    snapshots.mkdir(parents=True, exist_ok=True)
    files, digest = _files(project), hashlib.sha256(os.fsencode(project))
    with tempfile.TemporaryDirectory(dir=snapshots, prefix=".making-") as scratch:
        (made := Path(scratch, "copy")).mkdir()
        for name in files:
            (made / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path(project, name), made / name)
            content = hashlib.sha256((made / name).read_bytes()).hexdigest()
            digest.update(os.fsencode(f"{name}\0{content}{os.access(made / name, os.X_OK)}"))
        copy = snapshots / digest.hexdigest()[:12]
        try:
            made.rename(copy)
        except OSError:
            if not copy.is_dir():
                raise
            # A purge of old files may have taken a part of the earlier copy.
            for name in (name for name in files if not (copy / name).exists()):
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                (made / name).rename(copy / name)
    return copy


def _in_copy(word: Word, snapshot: Snapshot) -> Word:
    """Point a script, or an argument such as --config=a.yaml, to the copy."""
    option, equals, path = (expand_here(word) or "").rpartition("=")
    if not (path.endswith(_CODE_SUFFIXES) or (path.startswith("./") and os.access(path, os.X_OK))):
        return word
    relative = os.path.relpath(os.path.realpath(path), snapshot.project)
    copy = Path(snapshot.copy, relative)
    is_copied = not relative.startswith("..") and copy.is_file() and not copy.is_symlink()
    return (f"{option}{equals}{copy}",) if is_copied else word
