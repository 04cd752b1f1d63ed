"""Reuses an older cache on disk, whose name does not depend on the dataset's files.

These are caches of format 1, and caches of format 2 from before the files became part of the name.
"""

import os
from contextlib import suppress

from hpcfit.caching import format1
from hpcfit.caching.identity.dataset_identity import DatasetIdentity
from hpcfit.caching.identity.named_files import NamedFiles
from hpcfit.caching.identity.spot_checks import read_slots, spread, within
from hpcfit.caching.storage.cache_file import CacheFile
from hpcfit.core.files import read_text, replace_file

_SAMPLES, _SECONDS = 10_000, 5.0


def adopt(file: CacheFile, identity: DatasetIdentity, files: NamedFiles) -> CacheFile | None:
    """Return the earlier cache of this dataset, unless its files have changed since the fill."""
    found = os.path.exists(file.path)
    old = file if found else format1.adopt(file, identity.with_any_draws or identity)
    if old is None:
        return None
    if not (files.digest or hasattr(identity.seeded.read, "calls")):
        return old
    note = f"{old.folder}/{old.name}.files"
    if noted := read_text(note):
        return old if noted == f"files {files.digest.hex()}" else None
    if files.last_change_ns > os.stat(old.path).st_mtime_ns:
        return None
    if hasattr(identity.seeded.read, "calls"):
        # The old fill did not check how the dataset calls its transforms. Reading samples does.
        for slot in within(_SECONDS, spread(identity.seeded.slots, _SAMPLES)):
            read_slots(identity.seeded, [slot])
    with suppress(OSError):
        replace_file(note, f"files {files.digest.hex()}".encode())
    return old
