"""Every instruction set gives Pillow's bytes: compare_pillow.py LIBRARY [colours]."""

import operator
import sys
from functools import partial

import numpy as np
from c_kernels.checking import check, examples, print_outcomes, seeds
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from hpcfit.runtime.integrations.pillow import colours, filters, geometry, memory, packing

colours._LEAST_TO_BLEND = colours._LEAST_FOR_GREY = packing._LEAST_PIXELS = 0
MODES = ["RGB", "RGB", "L", "L", "RGBa", "CMYK"]
TRANSFORMER = Image.Image._Image__transformer
decimals = st.integers(-20, 20).map(lambda tenths: tenths / 10)


@st.composite
def sizes(draw, mode):
    """Sizes that the kernels take, with the narrowest and the lowest ones among them."""
    width = draw(st.integers(18 if Image.getmodebands(mode) > 1 else 72, 230) | st.just(1400))
    return width, -(-4096 // width) + draw(st.integers(0, 70 if width < 1000 else 3))


def picture(mode, size, seed):
    """Noise, black and white, or flat areas. An RGB image gets random padding."""
    rng, bands = np.random.default_rng(seed), Image.getmodebands(mode)
    pixels = rng.integers(0, 256, (size[1], size[0], 4 if bands > 1 else 1), dtype="u1")
    if seed % 3 == 1:
        pixels = pixels // 128 * 255
    elif seed % 3 == 2:
        pixels = pixels.repeat(7, 0).repeat(5, 1)[: size[1], : size[0]]
    if mode == "1":
        return Image.fromarray(pixels[..., 0] > 127)
    if mode == "RGB":
        padded = Image.frombytes("RGBX", size, pixels.tobytes())
        image = Image.new("RGB", size)
        image.im.paste(padded.im, (0, 0, *size))
    else:
        image = Image.frombytes(mode, size, pixels.tobytes())
    if mode == "P":
        image.putpalette(rng.bytes(768))
    image.info["dpi"] = seed
    return image


@st.composite
def pictures(draw, modes=MODES):
    mode = draw(st.sampled_from(modes))
    return picture(mode, draw(sizes(mode)), draw(seeds))


def same(found, expected):
    return memory.same_images(found, expected) and found.info == expected.info


@examples(500)
@given(st.data(), pictures(), st.integers(1, 5))
def resizing(data, image, resample):
    size, box = data.draw(sizes(image.mode)), None
    if data.draw(st.booleans()):
        ends = [st.floats(0, side) | st.integers(0, side) for side in image.size]
        x, y = (
            sorted(data.draw(st.lists(end, min_size=2, max_size=2, unique=True))) for end in ends
        )
        box = x[0], y[0], x[1], y[1]
    if data.draw(st.integers(0, 4)) == 0:
        size = data.draw(st.sampled_from([(size[0], image.height), (image.width, size[1])]))
    expected = image.resize(size, resample, box)

    def prepare(library):
        return geometry._prepare_resize(library, image, size, resample, box)

    check("resize", prepare, expected, same=same, may_decline=True)


@examples(400)
@given(st.data(), st.sampled_from([0, 2, 3]), st.booleans())
def warping(data, resample, clears):
    image = data.draw(pictures(MODES + ["P", "P", "1", "RGBA"] * (resample == 0)))
    factor = decimals | st.floats(-2, 2) | st.sampled_from([0, 1, 1e-9, 40])
    offset = decimals | st.floats(-50, 250)
    matrix = data.draw(st.tuples(factor, factor, offset, factor, factor, offset))
    blank = picture(image.mode, data.draw(sizes(image.mode)), 3)
    arguments = (0, 0, *blank.size), image, 0, matrix, resample, clears
    TRANSFORMER(expected := blank.copy(), *arguments)

    def prepare(library):
        work = geometry._prepare_affine(library, TRANSFORMER, result := blank.copy(), *arguments)
        return lambda: work() or result

    name = "affine" if resample else "nearest"
    check(name, prepare, expected, same=same, may_decline=not resample)


@examples(100)
@given(
    pictures([*MODES, "RGBA"]), seeds, decimals | st.floats(-3, 3) | st.sampled_from([0, 1, 999])
)
def blending(image, seed, alpha):
    other = picture(image.mode, image.size, seed)
    expected = Image.blend(image, other, alpha)
    check(
        "blend", lambda lib: colours._prepare_blend(lib, image, other, alpha), expected, same=same
    )


@examples(150)
@given(pictures([*MODES, "RGBA"]), st.floats(0.002, 3) | st.floats(0.002, 20) | st.integers(1, 20))
def filtering(image, sigma):
    blur, smooth, core = ImageFilter.GaussianBlur(sigma), ImageFilter.SMOOTH(), image.im
    compare = partial(check, same=memory.same_cores)
    compare("blur", lambda lib: filters._prepare_blur(lib, blur, core), blur.filter(core))
    compare("smooth", lambda lib: filters._prepare_smooth(lib, smooth, core), smooth.filter(core))


def convert(image, mode, name):
    expected = image.convert(mode)
    check(name, lambda lib: colours._prepare_convert(lib, image, mode), expected, same=same)


@examples(60)
@given(st.sampled_from(list(colours._CONVERSIONS)), sizes("L"), seeds)
def converting(modes, size, seed):
    convert(picture(modes[0], size, seed), modes[1], "convert")
    rgb = picture("RGB", size, seed)
    check(
        "tobytes", lambda lib: packing._prepare_tobytes(lib, rgb), rgb.tobytes(), same=operator.eq
    )


@examples(100)
@given(st.integers(1, 40), st.integers(0, 3), st.integers(1, 3), seeds)
def packing_rows(width, top, count, seed):
    core, rows = picture("RGB", (width, top + count + seed % 2), seed).im, range(top, top + count)
    check(
        "rows",
        lambda lib: partial(packing.packs_like_pillow, packing.vector_packing(lib), core, rows),
        True,
        same=operator.is_,
    )


def every_colour():
    """These images are too large for one of Pillow's blocks, so their rows lie apart."""
    colours = np.arange(1 << 24, dtype="<u4").view("u1").reshape(-1, 4)[:, :3].tobytes()
    for before, after in (("RGB", "L"), ("RGB", "HSV"), ("HSV", "RGB")):
        convert(Image.frombytes(before, (4096, 4096), colours), after, "every colour")


for test in (
    (every_colour,)
    if "colours" in sys.argv
    else (resizing, warping, blending, filtering, converting, packing_rows)
):
    test()
print_outcomes()
print(f"pillow=={Image.__version__} served 1")
