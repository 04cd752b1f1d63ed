"""Caching SimpleITK's `ReadImage` and `ImageFileReader` for single-file compressed volumes.

ITK gives an image metadata that Python can neither read nor set, so an image cannot be rebuilt.
The store keeps the file uncompressed instead, and ITK itself reads that from memory.
"""

import bz2
import gzip
import os
import re
import zlib
from contextlib import suppress
from functools import partial
from typing import Any

from hpcfit.node_memory.store.records import Decoded, RecordGone, StoredRecord
from hpcfit.runtime.boost.decode.reading import HookedReader, Inputs, library_build
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing

_MHA_END = b"\nElementDataFile = LOCAL\n"
_NRRD_ENCODING = re.compile(rb"\nencoding: (gz|bz)\w*(?=\n)")
# The voxels of such a file are elsewhere, or do not start right after its header.
_INDIRECT = re.compile(rb"\n(data ?file|(line|byte) ?skip|HeaderSize)", re.IGNORECASE)


def adapt(sitk: Any, hook: InstalledHook) -> None:
    reader = HookedReader(hook, library_build(sitk.__version__))
    original = sitk.ImageFileReader.Execute

    def read_copy(options: Any, record: StoredRecord) -> Any:
        copy = sitk.ImageFileReader()
        copy.SetOutputPixelType(options.GetOutputPixelType())
        copy.SetImageIO(options.GetImageIO())
        with open(os.memfd_create("hpcfit"), "wb", buffering=0) as file:
            _copy_record(record, file.fileno())
            copy.SetFileName(_name_for(file.fileno(), reader.client.store.folder, record))
            return original(copy)

    @replacing(sitk.ImageFileReader, "Execute")
    def execute(self: Any) -> Any:
        lookup = reader.look_up(_of_reader, sitk, self)
        if (image := lookup.fetch(partial(read_copy, self))) is None:
            image = original(self)
            lookup.keep(_uncompressed, self.GetFileName())
        else:
            # Callers may ask the reader about the file that it last read.
            self.ReadImageInformation()
        return image


def _of_reader(sitk: Any, reader: Any) -> Inputs:
    path = reader.GetFileName()
    watched = any(map(reader.HasCommand, range(sitk.sitkAnyEvent, sitk.sitkUserEvent + 1)))
    if watched or reader.GetDebug() or reader.GetExtractSize() or not _is_one_compressed_file(path):
        return None
    options = reader.GetOutputPixelType(), reader.GetImageIO(), reader.GetExtractIndex()
    return path, (path.rpartition(".")[2], options)


def is_one_file(path: str) -> bool:
    """Return whether ITK reads a volume from this file alone."""
    if path.endswith(".nii.gz"):
        # ITK would read the voxels from the uncompressed file.
        return not os.path.exists(path[:-3])
    return path.endswith(".nii") or bool(_header_with_voxels(path))


def _is_one_compressed_file(path: str) -> bool:
    if path.endswith(".nii.gz"):
        return is_one_file(path)
    if path.endswith(".mha"):
        return b"\nCompressedData = True\n" in _header_with_voxels(path)
    return bool(_NRRD_ENCODING.search(_header_with_voxels(path)))


def _header_with_voxels(path: str) -> bytes:
    """Return the header of an .mha or .nrrd file, or nothing unless the voxels follow it."""
    if not path.endswith((".mha", ".nrrd")) or not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        header, end, _ = file.read(1 << 16).partition(_header_end(path))
    return header + end if end and not _INDIRECT.search(header) else b""


def _header_end(path: str) -> bytes:
    return _MHA_END if path.endswith(".mha") else b"\n\n"


def _uncompressed(path: str) -> Decoded | None:
    with open(path, "rb") as file:
        content = file.read()
    # ITK tolerates some damage that zlib does not. Such a file is not cached.
    with suppress(zlib.error):
        if path.endswith(".nii.gz"):
            return _decoded(".nii", gzip.decompress(content))
        header, end, voxels = content.partition(_header_end(path))
        header += end
        if path.endswith(".mha"):
            header = header.replace(b"\nCompressedData = True\n", b"\nCompressedData = False\n")
            header = re.sub(rb"\nCompressedDataSize = \d+", b"", header)
            return _decoded(".mha", header, zlib.decompress(voxels))
        library: Any = gzip if _NRRD_ENCODING.findall(header) == [b"gz"] else bz2
        header = _NRRD_ENCODING.sub(b"\nencoding: raw", header)
        return _decoded(".nrrd", header, library.decompress(voxels))
    return None


def _decoded(suffix: str, *parts: bytes) -> Decoded:
    return Decoded(suffix, sum(map(len, parts)), parts)


def _copy_record(record: StoredRecord, target: int) -> None:
    at, end = record.start, record.start + record.size
    while at < end:
        if not (sent := os.sendfile(target, record.fd, at, end - at)):
            raise RecordGone
        at += sent
    record.check()  # ITK must not see a record that was evicted during the copy.


def _name_for(fd: int, folder: str, record: StoredRecord) -> str:
    """Return a path for a descriptor, with the suffix from which ITK infers the format.

    The link goes through /proc/self, so every process can use it.
    """
    name = f"{folder}/descriptor-{fd}{record.description}"
    with suppress(FileExistsError):
        os.symlink(f"/proc/self/fd/{fd}", name)
    return name
