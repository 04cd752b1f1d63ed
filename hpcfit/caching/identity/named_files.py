"""Finds the files that a dataset refers to, so that a cache on disk notices when they change.

A string that reading can reach counts if it is the path of a file or a folder, or the start of one,
as in `scans/case*.nii`. A folder stands for all the files below it.
"""

import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from hpcfit.caching.codec.data_paths import data_folder
from hpcfit.core.files import list_folder
from hpcfit.core.notes import warn
from hpcfit.records import variables

# A folder with more files than this is taken for a whole filesystem, and not for the dataset's.
_MOST_FILES, _MOST_FILES_A_SAMPLE = 200_000, 1000
_PATTERN, _MOST_PATTERNS = re.compile(r"[*?[{%]"), 100
_NO_SAMPLES = (".lock", ".log", ".out", ".err")
_NO_DATA = re.compile(r"/(dev(?!/shm/)|proc|sys)(/|$)")


class NamedFiles(NamedTuple):
    digest: bytes
    """A digest of the files' paths, sizes and mtimes. It is empty if there are no files."""
    last_change_ns: int


def named_files(texts: Collection[str], samples: int, cache_folder: str) -> NamedFiles:
    files, folders = _existing(texts)
    suffixes = {f".{text.rpartition('.')[2]}" for text in texts if "." in text} - {".", ".py"}
    jobs = os.path.dirname(os.environ.get(variables.JOB_DIR, "/-/"))
    skipped, here = {cache_folder, os.path.realpath(jobs)}, os.getcwd()
    most = _MOST_FILES + _MOST_FILES_A_SAMPLE * samples
    for folder in sorted(folders):
        # The working folder also has logs, so count only files with suffixes that the dataset
        # mentions.
        if folder == here:
            names = (name for name in list_folder(here) if os.path.splitext(name)[1] in suffixes)
            files.update(os.path.join(here, name) for name in names)
        elif not f"{here}/".startswith(f"{folder.rstrip('/')}/"):
            files.update(_files_below(folder, skipped, most))
    digest, last_change = hashlib.sha256(), 0
    for path in sorted(each for each in _originals(files) if not each.endswith(_NO_SAMPLES)):
        with suppress(OSError):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                digest.update(ascii((path, status.st_size, status.st_mtime_ns)).encode())
                last_change = max(last_change, status.st_mtime_ns, status.st_ctime_ns)
    return NamedFiles(digest.digest() if last_change else b"", last_change)


def _existing(texts: Collection[str]) -> tuple[set[str], set[str]]:
    """Return the files and the folders among the texts, without a look-up for each text."""
    by_parent: dict[str, set[str]] = {}
    for text in texts:
        if 0 < len(text) < 4096 and text.isprintable():
            parent, name = os.path.split(os.path.expanduser(text))
            by_parent.setdefault(parent, set()).add(name)
    files, folders = set(), set()
    for parent, names in by_parent.items():
        if _NO_DATA.match(real := os.path.realpath(parent)):
            continue
        present = set(list_folder(real))
        folders.update([real] if names & {"", "."} else [])
        # A text such as "/*.png" is the end of a path, so do not match it in the root folder.
        patterns = names - present - {"", "."} if parent.strip("/") else set()
        starts = {_PATTERN.split(name)[0] for name in patterns}
        matches = tuple(sorted(starts)[:_MOST_PATTERNS])
        for entry in _entries(real) if matches or names & present else ():
            if entry.name in names or entry.name.startswith(matches):
                if entry.is_dir():
                    folders.add(os.path.realpath(entry.path))
                else:
                    files.add(entry.path)
    return files, folders


def _files_below(top: str, skipped: set[str], most: int) -> list[str]:
    """List the files of a folder, following links, and add the folders met to `skipped`."""
    files: list[str] = []
    waiting = [top]
    for folder in waiting:
        if folder in skipped or _NO_DATA.match(folder):
            continue
        skipped.add(folder)
        for entry in _entries(folder):
            if entry.name.startswith((".", "__pycache__")):
                continue
            if entry.is_dir():
                waiting.append(os.path.realpath(entry.path) if entry.is_symlink() else entry.path)
            else:
                files.append(entry.path)
        if len(files) + len(waiting) > most:
            warn(f"{top} has too many files for hpcfit.cache to notice when one of them changes")
            return []
    return files


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries


def _originals(paths: set[str]) -> set[str]:
    """Replace each staged file by the one that it was copied or unpacked from."""
    copy, source = data_folder(), os.environ.get(variables.DATA_SOURCE)
    if not (copy and source):
        return paths
    copy, source = os.path.realpath(copy), os.path.realpath(source)
    staged = {path for path in paths if f"{path}/".startswith(f"{copy}/")}
    is_folder = os.path.isdir(source)
    return paths - staged | {source + (path[len(copy) :] if is_folder else "") for path in staged}
