"""Caches of format 1, which record nothing of the dataset that filled them."""

import os
from contextlib import suppress

from hpcfit.caching.codec.decoding import UnknownForm
from hpcfit.caching.identity.dataset_identity import DatasetIdentity, redrawn_fields
from hpcfit.caching.identity.spot_checks import (
    Fields,
    differing,
    fields,
    read_slots,
    spread,
    within,
)
from hpcfit.caching.storage.cache_file import CacheFile
from hpcfit.caching.storage.layout import MISSING, CacheReader, DamagedRecord, FileLayout
from hpcfit.core.files import read_text, replace_file

_SAMPLES = 64
_SECONDS = 5.0


def adopt(file: CacheFile, identity: DatasetIdentity) -> CacheFile | None:
    """Return the folder's format-1 cache for this key, if its samples are this dataset's.

    The first dataset to pass is noted beside the file, so that later changes to it are noticed.
    """
    if not file.folder:
        return None
    old = file._replace(layout=FileLayout(identity.seeded.seeds, file.layout.slots, version=1))
    note = f"{old.folder}/{old.name}.owner"
    owner = read_text(note)
    if owner not in ("", identity.digest.hex()) or (fd := old.open_published()) is None:
        return None
    try:
        if not _holds(CacheReader(fd, old.layout), identity, thorough=not owner):
            return None
    finally:
        os.close(fd)
    if not owner:
        with suppress(OSError):
            replace_file(note, identity.digest.hex().encode())
    return old


def _holds(reader: CacheReader, identity: DatasetIdentity, thorough: bool) -> bool:
    seeded = identity.seeded
    # Format 1 seeded a dataset's own generators in a way that cannot be repeated.
    ignored = identity.unrepeatable.union(*(redrawn_fields(identity) if seeded.generators else ()))

    def agrees(slot: int, computed: Fields) -> bool:
        try:
            stored = reader.read(slot)
        except (DamagedRecord, UnknownForm):
            return False
        return stored is not MISSING and differing(fields(stored), computed) <= ignored

    if not all(agrees(*known) for known in identity.samples.items()):
        return False
    if not thorough:
        return True
    if type(seeded.dataset) in (list, tuple):  # Its samples cost nothing to compute.
        return all(agrees(slot, fields(sample)) for slot, sample in enumerate(seeded.dataset))
    more = spread(seeded.slots, min(_SAMPLES, seeded.slots // 4))[len(identity.samples) :]
    return all(agrees(slot, read_slots(seeded, [slot])[slot]) for slot in within(_SECONDS, more))
