"""The archives that staging unpacks, known by their names' endings."""

ARCHIVE_ENDINGS = {
    "tar": (".tar",),
    "gzip": (".tar.gz", ".tgz"),
    "zstd": (".tar.zst", ".tzst"),
    "zip": (".zip",),
}


def archive_kind(path: str) -> str | None:
    kinds = (kind for kind, endings in ARCHIVE_ENDINGS.items() if path.lower().endswith(endings))
    return next(kinds, None)
