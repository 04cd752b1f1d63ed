"""A job's private folders on a node, with the locks that templates/folder.sh.j2 uses too.

A folder is kept while any process holds a shared lock on its `lock` file. `held` is a hard link to
that file, made once it is locked. So a folder whose `held` exists but is unlocked was left by a
killed job.
"""

import fcntl
import os
import stat
import subprocess
from contextlib import suppress

from hpcfit.core.files import list_folder
from hpcfit.node_memory.locks import try_lock

RAM = "/dev/shm"
DISK_LINK = "disk"
"""The name of the link from the node's folder to the job's folder on the local disk."""
# The node's folder has one path on all nodes, since the script hands $HPCFIT_DATA to them all.
_ANY_HOST = "env"


def _prefix(where: str) -> str:
    return f"hpcfit-{os.getuid()}@{where}@"


def node_folder(tag: str) -> str:
    return f"{RAM}/{_prefix(_ANY_HOST)}{tag}"


def disk_folder(scratch: str, tag: str) -> str:
    return os.path.abspath(f"{scratch}/{_prefix(os.uname().nodename)}{tag}.data")


def _is_own(folder: str) -> bool:
    status = os.lstat(folder)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def make(folder: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    if not _is_own(folder):
        raise PermissionError(f"{folder} belongs to another user")


def open_lock(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def hold(folder: str) -> int:
    """Create the folder and take a shared lock on it. Return the descriptor, for `is_last`."""
    make(folder)
    lock = open_lock(f"{folder}/lock")
    with suppress(OSError):  # A filesystem without locks gets no `held`, and is never swept.
        fcntl.flock(lock, fcntl.LOCK_SH)
        os.link(f"{folder}/lock", f"{folder}/held")
    return lock


def is_last(lock: int) -> bool:
    """Release the shared lock on a folder, and return whether no other process holds one."""
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_UN)
    return try_lock(lock, fcntl.LOCK_EX)


def remove(folder: str) -> None:
    # Retry, since an archive may have read-only folders, and a copy being killed may still add
    # files.
    script = 'for _ in 1 2 3; do rm -rf "$1" && exit; chmod -fR u+rwX "$1"; sleep 0.2; done'
    subprocess.run(["sh", "-c", script, "sh", folder], stderr=subprocess.DEVNULL, check=False)


def sweep(scratch: str) -> None:
    """Remove the folders that killed jobs left on this host.

    Other hosts' folders on a shared disk are left alone, since their locks may not be visible here.
    """
    here = _prefix(os.uname().nodename)
    for parent, prefixes in ((RAM, (here, _prefix(_ANY_HOST))), (scratch, (here,))):
        for folder in (
            f"{parent}/{name}" for name in list_folder(parent) if name.startswith(prefixes)
        ):
            with suppress(OSError), open(f"{folder}/held", "rb+") as held:
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_own(folder):
                    remove(folder)
