"""Asking git about the user's project, without writing to the repository."""

import hashlib
import os
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from hpcfit.records.code import CodeVersion

_TIMEOUT_SECONDS = 20
_MOST_NAMES = 50
# A larger file is data. It is known by its size and time, and is in no diff and no snapshot.
LARGEST_FILE = 10 << 20


class Reading(NamedTuple):
    version: CodeVersion
    diff: bytes


def git(folder: str, *arguments: str) -> bytes | None:
    """Return the output, or None without git, without a repository, or after a timeout."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    options = "-c", "diff.autoRefreshIndex=false", "-c", f"core.bigFileThreshold={LARGEST_FILE}"
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            ["git", "-C", folder, *options, *arguments],
            env=env | {"GIT_OPTIONAL_LOCKS": "0"},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_TIMEOUT_SECONDS,
        )
    return None


def names_in(output: bytes | None) -> list[str]:
    return [os.fsdecode(name) for name in (output or b"").split(b"\0") if name]


def project_of(command: Sequence[str]) -> str | None:
    """Return the repository that has the command's script, or else the working folder."""
    scripts = (word for word in command[:3] if word.endswith((".py", ".sh")))
    paths = (os.path.expanduser(os.path.expandvars(word)) for word in scripts)
    for folder in (*(os.path.dirname(os.path.realpath(path)) for path in paths), "."):
        if top := git(folder, "rev-parse", "--show-toplevel"):
            return os.fsdecode(top.removesuffix(b"\n"))
    return None


def read_version(project: str) -> Reading | None:
    if not (commit := (git(project, "rev-parse", "--verify", "HEAD") or b"").decode().strip()):
        return None
    tree = git(project, "ls-tree", "-rz", commit)
    touched = git(project, "diff", "--name-only", "--no-renames", "-z", commit, "--")
    if tree is None or touched is None:
        return None
    entries = (entry.partition("\t") for entry in names_in(tree))
    committed = {name: details.rpartition(" ")[2] for details, _, name in entries}
    kind = "sha1" if len(commit) == 40 else "sha256"
    present = committed | {name: _blob(f"{project}/{name}", kind) for name in names_in(touched)}
    changed = sorted(name for name, blob in present.items() if blob != committed.get(name))
    content = hashlib.sha256(ascii(sorted(each for each in present.items() if each[1])).encode())
    version = CodeVersion(commit, tuple(changed[:_MOST_NAMES]), content.hexdigest(), time.time())
    diff = git(project, "diff", "--no-ext-diff", "--no-color", commit, "--") if changed else None
    return Reading(version, diff or b"")


def _blob(path: str, kind: str) -> str:
    """Return the name that git would give the file's content, or nothing if it is deleted."""
    try:
        if os.path.islink(path):
            content = os.fsencode(os.readlink(path))
        elif os.path.isdir(path):  # This is a submodule.
            inner = read_version(path) if os.path.exists(f"{path}/.git") else None
            version = inner and inner.version
            return (version.content if version.changed else version.commit) if version else ""
        elif (status := os.stat(path)).st_size > LARGEST_FILE:
            return f"{status.st_size} {status.st_mtime_ns}"
        else:
            with open(path, "rb") as file:
                content = file.read()
    except OSError:
        return ""
    return hashlib.new(kind, b"blob %d\0%s" % (len(content), content)).hexdigest()
