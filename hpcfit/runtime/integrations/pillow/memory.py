"""What the kernels' hooks need to know of Pillow's images.

An `Image` keeps its pixels in a core image, `im`, which is a C structure with a pointer to each
row. The kernels read and write those rows in place.
"""

import ctypes
import random
import struct
from typing import Any

import PIL
from PIL import Image

from hpcfit.kernels import images
from hpcfit.kernels.library import Declined, Library
from hpcfit.runtime.boost.kernels import kernels_for
from hpcfit.runtime.hooks.hook import InstalledHook, Unsupported, release_of

RELEASE = release_of(PIL.__version__)
CHANNELS = {"L": 1, "RGB": 3, "RGBa": 4, "RGBX": 4, "CMYK": 4}
"""The modes whose bytes Pillow filters one by one. It turns RGBA into RGBa to do so."""

_core: Any = vars(Image)["core"]
# Other classes may override methods, or change their size as they load.
_PLAIN = {
    ("PIL.Image", "Image"),
    ("PIL.JpegImagePlugin", "JpegImageFile"),
    ("PIL.MpoImagePlugin", "MpoImageFile"),
    ("PIL.PngImagePlugin", "PngImageFile"),
}
# These are the structure's bands, width, height and rows. The mode, which comes first, was text
# before Pillow 12.
_FIELDS = struct.Struct("16x3i24xP" if RELEASE < [12] else "12x3i24xP")
_POINTER_BYTES = struct.calcsize("P")
_Head = ctypes.c_char * _FIELDS.size
# These are prototypes of our own, since the training may set other types on `ctypes.pythonapi`.
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_CAPSULE = _name_of(_core.new("L", (1, 1)).ptr)


def pillow_kernels(hook: InstalledHook) -> Library | None:
    """Return the kernels, once this Pillow's structure is known to be laid out as expected."""
    if "post" in PIL.__version__:
        raise Unsupported("this is Pillow-SIMD, which has vector code of its own")
    if _fields(_core.new("RGB", (5, 7)))[:3] != (3, 5, 7):
        raise Unsupported("this build of Pillow lays out its images in an unknown way")
    return kernels_for(hook)


def _fields(core: Any) -> tuple[int, ...]:
    return _FIELDS.unpack(_Head.from_address(_address_in(core.ptr, _CAPSULE)))


def pixels_of(core: Any, rows: range | None = None) -> bytes:
    """Describe a core image, or some of its rows, to a kernel. The caller must keep it alive."""
    bands, width, height, first_row = _fields(core)
    if rows is not None:
        if not 0 <= rows.start <= rows.stop <= height:
            raise ValueError("the rows are outside the image")
        first_row, height = first_row + rows.start * _POINTER_BYTES, len(rows)
    return images.PIXELS.pack(first_row, width, height, bands)


def require_pixels(image: Any, least: int) -> None:
    width, height = image.size
    if width * height < least:
        raise Declined("small images")


def _is_plain(image: Any) -> bool:
    return (type(image).__module__, type(image).__name__) in _PLAIN


def load(image: Any = None, /, *args: Any, **kwargs: Any) -> None:
    """Read the pixels from the image's file, as the library is about to do."""
    if _is_plain(image) and getattr(image, "tile", None):
        image.load()


def core_of(image: Any, modes: dict[str, int] = CHANNELS) -> Any:
    """Return a loaded image's core image, or raise Declined if no kernel should work on it."""
    if not _is_plain(image) or getattr(image, "tile", None):
        raise Declined("an image of another class")
    if (mode := image.mode) not in modes:
        raise Declined("other modes")
    images.require_size(image.size, modes[mode])
    core = image.im
    if (core.mode, core.size) != (mode, image.size) or (image.palette and image.palette.dirty):
        raise Declined("an image that is being changed")
    return core


def made_by(step: images.Step, source: Any, mode: str, size: images.Size) -> Any:
    """Run a kernel from one core image into a new one."""
    result = _core.new(mode, size)
    step(pixels_of(source), pixels_of(result))
    return result


def _rows_of(core: Any) -> list[bytes]:
    bands, width, height, rows = _fields(core)
    length = width * (4 if bands > 1 else 1)
    return [ctypes.string_at(row, length) for row in (ctypes.c_size_t * height).from_address(rows)]


def same_cores(found: Any, expected: Any) -> bool:
    """Compare every byte, the padding of RGB included."""
    if (found.mode, found.size) != (expected.mode, expected.size):
        return False
    if found.mode == "P" and found.getpalette() != expected.getpalette():
        return False
    return _rows_of(found) == _rows_of(expected)


def same_images(found: Any, expected: Any) -> bool:
    shown = [(type(each), each.mode, each.size, each.readonly) for each in (found, expected)]
    same_info = found.info.keys() == expected.info.keys()
    return shown[0] == shown[1] and same_info and same_cores(found.im, expected.im)


def noise(mode: str, size: images.Size = (83, 61), seed: int = 0) -> Any:
    """Make an image for a comparison, without touching the training's generator."""
    return Image.frombytes(mode, size, random.Random(seed).randbytes(4 * size[0] * size[1]))
