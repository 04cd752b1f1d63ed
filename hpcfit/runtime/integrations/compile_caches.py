"""Giving Triton's and Inductor's caches a folder on the node's own disk.

Triton's is in the home folder by default. On a network file system, ranks that compile the same
kernel at once fail with stale handles and missing files.
"""

import os
import stat
from contextlib import suppress
from types import ModuleType

from hpcfit.core import proc
from hpcfit.runtime.hooks.hook import InstalledHook

_FOLDER = "hpcfit.compiled."
# Each cache's variable, its subfolder, and the variables with which the user may have moved it.
_CACHES: tuple[tuple[str, str, set[str]], ...] = (
    ("TRITON_CACHE_DIR", "triton", {"TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR"}),
    ("TORCHINDUCTOR_CACHE_DIR", "inductor", set()),
)
_LOCAL = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")
_LEAST_FREE_BYTES = 1 << 30


def _private_folder() -> str | None:
    """Return a local folder that only this user can write to, and that may hold compiled code."""
    # /tmp comes first, since Inductor's default is there and the node's next job finds it again.
    for parent in filter(None, ("/tmp", os.getenv("SLURM_TMPDIR"), os.getenv("TMPDIR"))):
        with suppress(OSError):
            disk = os.statvfs(parent)
            usable = disk.f_bavail * disk.f_frsize >= _LEAST_FREE_BYTES
            usable &= not disk.f_flag & os.ST_NOEXEC
            if usable and proc.filesystem_type(os.stat(parent).st_dev) in _LOCAL:
                folder = os.path.join(os.path.abspath(parent), f"{_FOLDER}{os.getuid()}")
                with suppress(FileExistsError):
                    os.mkdir(folder, 0o700)
                made = os.lstat(folder)
                if stat.S_ISDIR(made.st_mode) and made.st_uid == os.getuid():
                    return folder
    return None


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    # A folder that hpcfit chose in another job, or on another node, is not the user's choice.
    for name, *_ in _CACHES:
        if f"/{_FOLDER}" in os.environ.get(name, ""):
            del os.environ[name]
    unset = [(name, sub) for name, sub, more in _CACHES if not os.environ.keys() & {name, *more}]
    if unset and (folder := _private_folder()):
        os.environ.update({name: f"{folder}/{sub}" for name, sub in unset})
