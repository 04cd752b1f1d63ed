"""Caching the pixels of Pillow's JPEG, PNG and compressed TIFF images.

Only the decoder is replaced, which turns the file's bytes into pixels. Pillow still opens the file,
checks its size, and handles drafts, frames, palettes, EXIF and what follows the pixels.
"""

import sys
import threading
from functools import partial
from typing import Any

from hpcfit.node_memory.store.records import Decoded
from hpcfit.runtime.boost.decode.reading import HookedReader, Inputs, Lookup, library_build
from hpcfit.runtime.boost.decode.sources import OpenFile, descriptor, whole_file
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.integrations.pillow import rows

_CODECS = {
    "PIL.JpegImagePlugin.JpegImageFile": "jpeg",
    "PIL.MpoImagePlugin.MpoImageFile": "jpeg",
    "PIL.PngImagePlugin.PngImageFile": "zip",
    "PIL.TiffImagePlugin.TiffImageFile": "libtiff",
}
_PNG_CHUNK_LEFT = "_PngImageFile__idat"
_loading = threading.local()


def pillow_build() -> tuple[Any, ...]:
    core = sys.modules["PIL.Image"].core
    return library_build(sys.modules["PIL"].__version__, core.__file__)


def adapt(image_file: Any, hook: InstalledHook) -> None:
    reader = HookedReader(hook, pillow_build())
    get_decoder = image_file.Image._getdecoder

    @replacing(image_file.Image, "_getdecoder")
    def get_stand_in(mode: str, decoder_name: str, args: Any, extra: Any = ()) -> Any:
        decoder = get_decoder(mode, decoder_name, args, extra)
        image = vars(_loading).pop("image", None)
        if image is None or _CODECS[_class_name(image)] != decoder_name:
            return decoder
        return _Decoder(decoder, reader, image)

    announce(image_file.ImageFile, "load")


def _class_name(image: Any) -> str:
    return f"{type(image).__module__}.{type(image).__qualname__}"


def announce(owner: Any, name: str) -> None:
    """Make a method tell `_getdecoder` which image it is loading."""
    original = getattr(owner, name)

    @replacing(owner, name)
    def load(self: Any) -> Any:
        if not getattr(self, "tile", None) or _class_name(self) not in _CODECS:
            return original(self)
        _loading.image = self
        try:
            return original(self)
        finally:
            _loading.image = None


class _Decoder:
    """Wraps Pillow's decoder.

    On a cache hit, it claims to read the file itself and finishes at once.
    """

    def __init__(self, decoder: Any, reader: HookedReader, image: Any) -> None:
        self._decoder, self._reader, self._image = decoder, reader, image
        self._lookup = Lookup(reader)
        self._ending: tuple[Any, ...] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decoder, name)

    @property
    def pulls_fd(self) -> bool:
        return bool(self._ending or self._decoder.pulls_fd)

    def setimage(self, pixels: Any, extents: Any = None) -> None:
        self._decoder.setimage(pixels, extents)
        self._lookup = self._reader.look_up(_of_image, self._image, extents)
        self._ending = self._lookup.fetch(partial(rows.fill, pixels))

    def setfd(self, file: Any) -> None:
        if not self._ending:
            self._decoder.setfd(file)

    def decode(self, data: Any) -> Any:
        if self._ending:
            result, position, chunk_left = self._ending
            if position is not None:
                self._image.fp.seek(position)
            if chunk_left is not None:
                setattr(self._image, _PNG_CHUNK_LEFT, chunk_left)
            return result
        result = self._decoder.decode(data)
        if result[0] < 0 <= result[1]:  # Decoding has finished without an error.
            self._lookup.keep(_describe, self._image, result)
        return result


def _of_image(image: Any, extents: Any) -> Inputs:
    pixels, (codec, _, offset, args) = image.im, image.tile[0]
    if len(image.tile) != 1 or extents != (0, 0, *pixels.size) or not rows.row_bytes(pixels):
        return None
    if codec == "zip" and image.png.im_n_frames is not None:  # Frames build on each other.
        return None
    if vars(image).keys() & {"load_read", "load_seek"}:
        return None
    # libtiff reads straight from the descriptor, bypassing any buffer.
    fd = descriptor(image.fp) if codec == "libtiff" else None
    source = whole_file(image.fp) if fd is None else OpenFile(fd)
    layout = image.mode, pixels.mode, pixels.size, offset, getattr(image, _PNG_CHUNK_LEFT, None)
    # PNG's decoder ignores some damage under this setting, or with another block size.
    feeding = bool(sys.modules["PIL.ImageFile"].LOAD_TRUNCATED_IMAGES), image.decodermaxblock
    return source, (codec, args, image.decoderconfig, layout, feeding)


def _describe(image: Any, result: tuple[int, int]) -> Decoded | None:
    # This is a truncated JPEG, to which Pillow has added an end marker.
    if hasattr(image, "_ended"):
        return None
    codec, pixels = image.tile[0][0], image.im
    position = None if codec == "libtiff" else image.fp.tell()
    chunk_left = getattr(image, _PNG_CHUNK_LEFT) if codec == "zip" else None
    size = rows.row_bytes(pixels) * pixels.size[1]
    return Decoded((result, position, chunk_left), size, rows.packed_rows(pixels))
