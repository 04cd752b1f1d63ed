"""The archive formats that staging unpacks, recognised by their file extensions."""

ARCHIVE_ENDINGS = {
    "tar": (".tar",),
    "gzip": (".tar.gz", ".tgz"),
    "zstd": (".tar.zst", ".tzst"),
    "zip": (".zip",),
}


def archive_kind(path: str) -> str | None:
    kinds = (kind for kind, endings in ARCHIVE_ENDINGS.items() if path.lower().endswith(endings))
    return next(kinds, None)
