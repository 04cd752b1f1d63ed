"""The Python side of the guard that keeps a script under `tune` from changing any file.

The guard itself is a library that is preloaded into the script and all that it starts.
`kernels/file_guard/overlay.h` describes it, and the folder that it keeps.
"""

import ctypes
import mmap
import os
import re
import stat
import sys
from contextlib import suppress

from hpcfit.core import proc
from hpcfit.core.files import list_folder
from hpcfit.core.notes import say, warn
from hpcfit.core.words import count

# Files in these caches are kept, since no training resumes from downloaded weights or compiled
# code.
_CACHE_HOMES = ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR")
_SIGNS_OF_RUST_AND_GO = (b"/rustc/", b"RUST_BACKTRACE", b"Go buildinf")
_SAMPLE_CACHE = re.compile(r"-[0-9a-f]{16}\.v\d+\.cache$")


def is_guarded() -> bool:
    ask = getattr(ctypes.CDLL(None), "hpcfit_is_guarding", None)
    return bool(ask and ask())


def guard_direct_calls(path: str) -> None:
    """Guard a compiled module that has just been loaded, if it may call the kernel without libc."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        if not any(content.find(sign) >= 0 for sign in _SIGNS_OF_RUST_AND_GO):
            return
    guard_code = ctypes.CDLL(None).hpcfit_guard_code
    guard_code.argtypes, guard_code.restype = [ctypes.c_uint64] * 2, ctypes.c_bool
    real_path = os.path.realpath(path)
    for line in proc.mappings("self").splitlines():
        addresses, access, *_, name = line.split(maxsplit=5)
        is_code = "x" in access and name == real_path
        if is_code and not guard_code(*(int(each, 16) for each in addresses.split("-"))):
            say(f"tune stops, since this kernel does not let it guard your files from {path}")
            os._exit(1)


def _journal(folder: str) -> dict[str, list[str]]:
    """Return the paths in the guard's journal, grouped by the letter of their event."""
    events: dict[str, dict[str, None]] = {letter: {} for letter in "MLHSR"}
    with suppress(OSError), open(f"{folder}/journal", "rb") as file:
        for entry in map(os.fsdecode, file.read().split(b"\0")):
            events.get(entry[:1], {})[entry[1:]] = None
    return {letter: list(paths) for letter, paths in events.items()}


def _remove_own(path: str, own: set[int], removed: list[str]) -> None:
    """Remove what the script created at a path, but not what another job has put there since."""
    with suppress(OSError):
        status = os.lstat(path)
        if status.st_ino in own and stat.S_ISDIR(status.st_mode):
            for name in list_folder(path):
                _remove_own(f"{path}/{name}", own, removed)
            os.rmdir(path)
        elif stat.S_ISSOCK(status.st_mode):
            os.unlink(path)
        elif status.st_ino in own and not _SAMPLE_CACHE.search(path):
            os.unlink(path)
            removed.append(path)


def remove_new_files(folder: str) -> None:
    """Remove the script's new files, so that no real run resumes from them, and log the changes."""
    events, removed = _journal(folder), list[str]()
    # A shared filesystem has another device number on each host, so only the inodes are compared.
    marks = (name for name in list_folder(folder) if name.startswith("own-"))
    own = {int(name.rpartition("-")[2]) for name in marks}
    homes = filter(None, (os.path.expanduser("~/.cache"), *map(os.environ.get, _CACHE_HOMES)))
    kept = tuple(f"{os.path.realpath(each)}/" for each in homes)
    for path in events["L"]:
        with suppress(OSError):
            if os.lstat(path).st_nlink > 1:
                os.unlink(path)
    # Each is a placeholder that has only the size of a file too large to copy.
    for path in events["H"]:
        _remove_own(path, own, removed)
    for path in reversed(events["M"]):
        if not any(f"{path}/".startswith(each) or each.startswith(f"{path}/") for each in kept):
            _remove_own(path, own, removed)
    with suppress(OSError):
        os.unlink(f"{folder}/journal")
    if spared := [path for path in events["S"] if not path.endswith(".lock")]:
        say(f"tune has left {_first_of(spared)} unchanged, which the script would have replaced")
    if removed:
        say(f"tune has removed {_first_of(removed)}, which the script had made")
    if events["R"]:
        warn(f"{_first_of(events['R'])} was read-only for the script, as it is too large to copy")


def main() -> int:
    remove_new_files(sys.argv[1])
    return 0


def _first_of(paths: list[str]) -> str:
    return paths[0] + (f" and {count(len(paths) - 1, 'other file')}" if paths[1:] else "")
