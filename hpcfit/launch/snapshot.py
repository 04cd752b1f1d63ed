"""Making the frozen copy of the user's project, from which a job reads its code."""

import hashlib
import os
from pathlib import Path

from hpcfit.core.errors import InputError
from hpcfit.core.files import list_folder, replace_file
from hpcfit.launch.library import make_output_folder
from hpcfit.model.plan import Plan
from hpcfit.model.words import expand_here
from hpcfit.records.folder import SNAPSHOT_FOLDER
from hpcfit.records.plan import Snapshot
from hpcfit.runtime.code.frozen import CODE_SUFFIXES, LINK_PREFIX
from hpcfit.runtime.code.git import LARGEST_FILE, Reading, git, names_in, project_of, read_version


def capture_code(plan: Plan) -> tuple[Plan, Reading | None]:
    """Return the plan with its snapshot, if it asks for one, and the version of its project."""
    if plan.tuning:  # A measurement keeps no record of its code.
        return with_snapshot(plan), None
    project = project_of(plan.invocation.command.typed if plan.invocation.command else ())
    version = read_version(project) if project else None
    return with_snapshot(plan, project), version


def with_snapshot(plan: Plan, project: str | None = None) -> Plan:
    """Make the copy if the job asks for one, and return a plan that names it."""
    command = plan.invocation.command
    if not plan.job.snapshot or command is None:
        return plan
    where = plan.job.origin("snapshot")
    if (project := project or project_of(command.typed)) is None:
        fix = "run `git init` and `git add` your code, so that hpcfit can tell it from your data"
        raise InputError("this is not a git repository", fix, key="snapshot", where=where)
    script = expand_here(command.words[0]) if command.kind == "script" else None
    try:
        snapshots = make_output_folder(plan.job).resolve() / SNAPSHOT_FOLDER
        return plan.replace(snapshot=_copy(project, _files(project, script), snapshots))
    except OSError as error:
        cause = f"cannot copy {error.filename}: {error.strerror}"
        raise InputError(cause, "make room, or use --output-dir", key="snapshot") from None


def _files(project: str, script: str | None) -> list[str]:
    tracked = git(project, "ls-files", "-z", "--recurse-submodules")
    # With --directory, git does not walk through untracked folders, which may hold a dataset.
    others = git(project, "ls-files", "-z", "--others", "--exclude-standard", "--directory")
    if tracked is None or others is None:
        raise InputError("git cannot list the project", "see `git status`", key="snapshot")
    untracked = names_in(others)
    if packages := [name for name in untracked if os.path.isfile(f"{project}/{name}/__init__.py")]:
        listing = "--literal-pathspecs", "ls-files", "-z", "--others", "--exclude-standard"
        untracked += names_in(git(project, *listing, "--", *packages))
    # Other untracked files may be results.
    names = {*names_in(tracked), *(name for name in untracked if name.endswith(CODE_SUFFIXES))}
    # The script and the modules beside it count, whatever git knows of them.
    if script and (folder := Path(script).resolve().parent).is_relative_to(project):
        beside = (folder / name for name in list_folder(folder) if name.endswith(".py"))
        names |= {str(path.relative_to(project)) for path in beside}
    paths = {name: Path(project, name) for name in names}
    return sorted(
        LINK_PREFIX + name if path.is_symlink() else name
        for name, path in paths.items()
        if path.is_file() and path.stat().st_size <= LARGEST_FILE
    )


def _copy(project: str, names: list[str], snapshots: Path) -> Snapshot:
    """Jobs with the same code share a copy, which is named after its content."""
    files = (name for name in names if not name.startswith(LINK_PREFIX))
    contents = {name: Path(project, name).read_bytes() for name in files}
    digest = hashlib.sha256()
    for name in names:
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(contents.get(name, b"")).digest())
    snapshots.mkdir(0o700, exist_ok=True)  # The project may be less public than the jobs' folders.
    snapshot = Snapshot(project, str(snapshots / digest.hexdigest()[:12]))
    for name, content in contents.items():
        if not (path := Path(snapshot.copy, name)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, content)
    replace_file(snapshot.file_list, b"\0".join(map(os.fsencode, names)))
    return snapshot
