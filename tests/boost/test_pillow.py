"""Pillow gives the same with and without boost."""

import gzip
import io
import os
import pickle
import struct
import tarfile
import zlib
from contextlib import ExitStack
from unittest import mock

import pytest
from boost.differential import (
    Boost,
    Raised,
    damaged,
    encoded,
    exif_with,
    install_now,
    outcome,
    picture,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, _webp

from hpcfit.runtime.hooks.hook import release_of
from hpcfit.runtime.integrations import HOOKS
from hpcfit.runtime.integrations.pillow import rows

MODES = {
    "JPEG": ["L", "RGB", "CMYK"],
    "PNG": ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"],
    "TIFF": ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I;16", "I", "F"],
    "WEBP": ["RGB", "RGBA"],
}
OPTIONS = {
    "JPEG": {"progressive": st.booleans(), "subsampling": st.sampled_from([0, 2])},
    "PNG": {"optimize": st.booleans(), "dpi": st.just((72, 96))},
    "TIFF": {"compression": st.sampled_from(["tiff_lzw", "tiff_adobe_deflate", "packbits"])},
    "WEBP": {"lossless": st.booleans()},
}
WAYS = st.sampled_from(["path", "settled path", "file", "unbuffered", "bytes", "tar"])
KEEPS_TIFF = release_of(Image.__version__) >= [10, 4]
PHOTO = encoded(picture("RGB", (64, 48), 0), "JPEG")


@pytest.fixture(scope="module")
def boost():
    hooked = [
        (Image, "_getdecoder"),
        (ImageFile.ImageFile, "load"),
        (_webp, "WebPAnimDecoder"),
    ]
    hooked += [(TiffImagePlugin.TiffImageFile, "_load_libtiff")] if KEEPS_TIFF else []
    return Boost(["PIL.ImageFile", "PIL.TiffImagePlugin", "PIL.WebPImagePlugin"], hooked)


@st.composite
def files(draw, kinds=tuple(MODES)):
    kind = draw(st.sampled_from(kinds))
    size = draw(st.tuples(st.integers(1, 70), st.integers(1, 70)) | st.just((420, 333)))
    image = picture(draw(st.sampled_from(MODES[kind])), size, draw(st.integers(0, 9)))
    options = draw(st.fixed_dictionaries(OPTIONS[kind]))
    if kind == "PNG" and image.mode in ("P", "L") and draw(st.booleans()):
        options["transparency"] = 3
    return encoded(image, kind, exif=exif_with(draw(st.integers(1, 8))), **options)


def seen(image):
    """All that can be seen of an image, which is then painted over."""
    access = image.load()
    plain = (bool, int, float, str, bytes, tuple, type(None))
    state = {name: repr(each) for name, each in vars(image).items() if isinstance(each, plain)}
    content = image.tobytes(), image.mode == "RGB" and image.tobytes("raw", "RGBX")
    extras = getattr(image, "private_chunks", None), image.tell(), dict(image.getexif())
    found = type(image), sorted(vars(image)), state, repr(image.info), repr(extras), content
    found += image.getpalette(), image.readonly, ImageOps.exif_transpose(image).tobytes()
    access[0, 0] = access[image.width - 1, image.height - 1]
    image.paste(image.crop((0, 0, 1, 1)).resize(image.size))
    return found


def reading(boost, content, way, prepare=lambda image: None):
    path = boost.write(content)
    if way == "tar":
        with tarfile.open(f"{path}.tar", "w") as archive:
            archive.add(path, "image")

    def read():
        with ExitStack() as stack:
            if way == "tar":
                file = stack.enter_context(tarfile.open(f"{path}.tar")).extractfile("image")
            elif way in ("file", "unbuffered"):
                file = stack.enter_context(open(path, "rb", buffering=-(way == "file")))
            else:
                file = io.BytesIO(content) if way == "bytes" else path
            image = stack.enter_context(Image.open(file))
            return prepare(image), seen(image), file is not path and file.tell()

    return read


@settings(max_examples=200)
@given(content=files(), way=WAYS)
def test_sound_files_are_hits_and_the_same(boost, content, way):
    read = reading(boost, content, way)
    if way == "tar" and isinstance(outcome(read)[0], Raised):
        boost.compare(read)  # Pillow cannot read every TIFF from there.
    elif content.startswith((b"II", b"MM")) and not KEEPS_TIFF:
        boost.compare(read)
    else:
        boost.assert_hit(read, by_status=way == "settled path")


@settings(max_examples=200)
@given(
    content=files(("JPEG", "PNG", "WEBP")),
    way=WAYS,
    where=st.integers(0, 1000),
    how=st.sampled_from([0, 1, 255]),
)
def test_damaged_files_fail_or_load_as_they_do(boost, content, way, where, how):
    read = reading(boost, damaged(content, 1 - where / 1000, how), way)
    for tolerant in (True, False):
        with mock.patch.object(ImageFile, "LOAD_TRUNCATED_IMAGES", tolerant):
            boost.compare(read, by_status=way == "settled path")


def test_a_damaged_tiff_fails_every_time(boost):
    content = encoded(picture("RGB", (64, 48), 0), "TIFF", compression="tiff_adobe_deflate")
    read = reading(boost, damaged(content, 0.001, 255), "path")
    assert boost.assert_passes_through(read).startswith("OSError")


@given(
    content=files(("JPEG",)),
    drafts=st.lists(
        st.tuples(
            st.sampled_from([None, "L", "RGB", "YCbCr"]),
            st.none() | st.tuples(st.integers(1, 64), st.integers(1, 64)),
        ),
        min_size=2,
        max_size=3,
    ),
)
def test_each_draft_is_its_own(boost, content, drafts):
    for draft in drafts:
        boost.assert_hit(reading(boost, content, "bytes", lambda im, d=draft: im.draft(*d)))


@pytest.mark.parametrize("kind", ["MPO", "TIFF", "PNG", "WEBP", "GIF"])
@settings(max_examples=15)
@given(order=st.lists(st.integers(0, 2), min_size=1, max_size=6))
def test_frames_in_any_order(boost, kind, order):
    first, *others = (picture("RGB", (24, 16), seed) for seed in range(3))
    options = {"compression": "tiff_lzw"} if kind == "TIFF" else {}
    path = boost.write(encoded(first, kind, save_all=True, append_images=others, **options))

    def read():
        with Image.open(path) as image:
            return [(image.seek(frame), seen(image)) for frame in order]

    result, hit = boost.compare(read)
    assert not (hit and isinstance(result, Raised))
    assert hit == (kind in ("MPO", "TIFF")) or not KEEPS_TIFF  # Old releases keep fewer.


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


@given(portion=st.integers(1, 40), interlaced=st.booleans(), way=WAYS)
def test_what_follows_a_pngs_pixels_is_still_read(boost, portion, interlaced, way):
    # With one row of two pixels, the interlaced form has two passes.
    pixels = zlib.compress(b"\0abc\0def" if interlaced else b"\0abcdef")
    content = b"\x89PNG\r\n\x1a\n" + chunk(
        b"IHDR", struct.pack(">II5B", 2, 1, 8, 2, 0, 0, interlaced)
    )
    for at in range(0, len(pixels), portion):
        content += chunk(b"IDAT", pixels[at : at + portion])
    content += chunk(b"tEXt", b"late\0text") + chunk(b"eXIf", exif_with(6)[6:])
    content += chunk(b"prIv", b"mine") + chunk(b"IEND", b"")

    def late(image):
        assert "late" not in image.info
        return image.text, image.getexif()[0x0112], image.tobytes()

    found = boost.assert_hit(reading(boost, content, way, late))
    assert found[0] == ({"late": "text"}, 6, b"abcdef")


@pytest.mark.parametrize("size", [(1, 1), (7, 3), (421, 333), (90_000, 2)])
def test_the_kernels_store_and_fetch_the_same_rows(boost, size):
    read = reading(boost, encoded(picture("RGB", size, 0), "PNG"), "bytes")
    with mock.patch.dict(rows.vector_packings):
        install_now(next(each for each in HOOKS if each.name == "pillow.rows"), boost.folder)
        assert list(rows.vector_packings) == ["RGB"]
        boost.assert_hit(read)
    boost.assert_hit(read)  # A process without kernels reads what they have stored.


def test_loading_stays_lazy(boost):
    boost.assert_hit(lambda: Image.open(io.BytesIO(PHOTO)).tobytes())
    assert boost.assert_passes_through(lambda: Image.open(io.BytesIO(PHOTO)).size) == (64, 48)


@pytest.mark.parametrize("limit", [2000, 1000])
def test_the_check_for_bombs_still_warns_and_raises(boost, limit):
    read = reading(boost, PHOTO, "path")
    boost.assert_hit(read)
    with mock.patch.object(Image, "MAX_IMAGE_PIXELS", limit):
        assert "DecompressionBomb" in str(outcome(read))
        assert boost.compare(read)[1] == (limit == 2000)


def test_a_closed_file_is_an_error_although_its_pixels_are_stored(boost):
    path = boost.write(PHOTO)
    boost.assert_hit(lambda: Image.open(path).tobytes())

    def read():
        with open(path, "rb") as file:
            image = Image.open(file)
        return image.tobytes()

    assert boost.assert_passes_through(read).startswith("ValueError")


def test_a_hit_pickles_saves_and_shrinks(boost):
    def read():
        image, small = Image.open(io.BytesIO(PHOTO)), Image.open(io.BytesIO(PHOTO))
        small.thumbnail((9, 9))
        return pickle.dumps(image), encoded(image, "JPEG", quality="keep"), small.tobytes()

    boost.assert_hit(read)


def test_a_file_that_only_looks_plain_passes_through(boost):
    path = boost.write(gzip.compress(PHOTO))

    def read():
        with gzip.open(path) as file:
            return seen(Image.open(file))

    assert not isinstance(boost.assert_passes_through(read, by_status=True), Raised)


def test_an_old_buffer_is_not_stored_as_the_new_file(boost):
    old, new = (encoded(picture("L", (16, 16), seed), "PNG", compress_level=0) for seed in (1, 2))
    path = boost.write(old)
    with boost.on():
        opened_before = Image.open(path)
        with open(path, "r+b") as file:
            file.write(new)
        assert opened_before.tobytes() == picture("L", (16, 16), 1).tobytes()
        assert Image.open(path).tobytes() == picture("L", (16, 16), 2).tobytes()


def test_a_pipe_is_read_once(boost):
    def read():
        source, sink = os.pipe()
        os.write(sink, PHOTO)
        os.close(sink)
        with open(source, "rb") as file:
            return seen(Image.open(file))

    assert not isinstance(boost.compare(read)[0], Raised)
