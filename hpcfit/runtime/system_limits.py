"""Limits of the system that DataLoader workers run into."""

import os
import resource
from contextlib import suppress

# Every tensor in a batch takes a descriptor. Far more would slow programs that close them all.
_OPEN_FILES = 65536
# A Unix socket's path has at most 107 bytes, and multiprocessing adds 32 to the folder's.
_LONGEST_TEMPORARY_FOLDER = 107 - 32


def allow_more_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def is_tmpdir_too_long() -> bool:
    """Return whether TMPDIR is too long for a socket path.

    Workers send batches through a socket in TMPDIR, and hang if they cannot create it.
    """
    folder = os.environ.get("TMPDIR") or os.environ.get("TEMP") or os.environ.get("TMP")
    return bool(folder and len(os.fsencode(os.path.abspath(folder))) > _LONGEST_TEMPORARY_FOLDER)
