"""Caching the compressed members of the archives that `numpy.load` opens."""

import io
import os
import struct
from typing import Any

from hpcfit.runtime.boost.decode import arrays
from hpcfit.runtime.boost.decode.reading import HookedReader, Inputs, library_build
from hpcfit.runtime.boost.decode.sources import OpenFile, Source, descriptor
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing

# A zip member's local header ends in the sizes of two variable-length fields.
_LOCAL_HEADER = struct.Struct("<26xHH")


def adapt(numpy: Any, hook: InstalledHook) -> None:
    reader = HookedReader(hook, library_build(numpy.__version__))
    archive_class = numpy.lib.npyio.NpzFile
    original = archive_class.__getitem__

    @replacing(archive_class, "__getitem__")
    def get_member(self: Any, key: Any) -> Any:
        lookup = reader.look_up(_of_member, self, key)
        if (array := lookup.fetch(arrays.rebuild)) is None:
            array = original(self, key)
            lookup.keep(arrays.describe, array)
        return array


def _of_member(archive: Any, key: Any) -> Inputs:
    if type(key) is not str or archive.zip is None:
        return None
    members = archive.zip.NameToInfo
    member = members.get(key) or members.get(f"{key}.npy")
    # Flag bit 1 means that the member is encrypted.
    if member is None or not member.compress_type or member.flag_bits & 1:
        return None
    # zipfile checks the CRC, which ties the result to the directory that it read on opening.
    listed = member.filename, member.CRC, member.file_size, member.compress_type
    options = bool(archive.allow_pickle), getattr(archive, "max_header_size", None)
    return _part(archive.zip.fp, member), (listed, options)


def _part(file: Any, member: Any) -> Source | None:
    """Return only the member's bytes as the source, since an archive may have thousands."""
    start, content = member.header_offset, None
    if type(file) is io.BytesIO:
        content = memoryview(file.getvalue())[start:]
        header = bytes(content[: _LOCAL_HEADER.size])
    elif (fd := descriptor(file)) is not None:
        header = os.pread(fd, _LOCAL_HEADER.size, start)
    else:
        return None
    if len(header) < _LOCAL_HEADER.size:
        return None
    size = len(header) + sum(_LOCAL_HEADER.unpack(header)) + member.compress_size
    return OpenFile(file.fileno(), start, size) if content is None else content[:size]
