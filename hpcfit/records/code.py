"""Which version of the user's code a job was submitted with, and which it ran."""

import os
from typing import NamedTuple

from hpcfit.core.files import list_folder
from hpcfit.records.folder import JobFolder
from hpcfit.records.formats import Format

SUBMITTED = "submitted"


class CodeVersion(NamedTuple):
    commit: str
    changed: tuple[str, ...]
    """The first tracked files that differ from the commit."""
    content: str
    """A digest of all tracked files. Committing a change leaves it as it is."""
    when: float
    run: int | None = None
    attempt: int = 0
    at_first_batch: bool = False
    """The code changed to this while the attempt was starting, so either version may have run."""

    def described(self) -> str:
        files = ", ".join(self.changed[:3]) + (" and more" if self.changed[3:] else "")
        return f"commit {self.commit[:10]}" + (f" with changes to {files}" if files else "")


CODE = Format(CodeVersion, version=1)


def version_file(folder: JobFolder, name: str) -> str:
    """`name` is SUBMITTED, or says which start this is."""
    return os.path.join(folder.code, f"{name}.json")


def diff_file(folder: JobFolder, version: CodeVersion) -> str:
    return os.path.join(folder.code, f"{version.commit[:10]}-{version.content[:10]}.diff")


def versions_run(folder: JobFolder) -> list[CodeVersion]:
    """Return the version at each start of an attempt or a run, in order."""
    names = (name for name in list_folder(folder.code) if name.startswith("start."))
    found = (CODE.read(os.path.join(folder.code, name)) for name in names if name.endswith(".json"))
    return sorted(filter(None, found), key=lambda version: version.when)
