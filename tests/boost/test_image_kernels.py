"""Pillow's kernels within a job: the training cannot tell."""

from boost.uses import reported_hooks, same_with_boost

USES = """
import hashlib, io, pickle, random, numpy
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

random.seed(0)
photo = Image.frombytes("RGB", (310, 220), random.randbytes(310 * 220 * 3))
photo.info["dpi"] = 72, 72
mask = photo.quantize(9)

def opened(kind, image=photo, cut=0, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return Image.open(io.BytesIO(file.getvalue()[: -cut or None]))

def damaged():
    photo.save(file := io.BytesIO(), "PNG")
    content = bytearray(file.getvalue())
    content[41:60] = bytes(19)
    return Image.open(io.BytesIO(content))

def drafted():
    (image := opened("JPEG")).draft("L", (150, 100))
    return image.resize((99, 88))

def thumbnail():
    (image := opened("JPEG")).thumbnail((200, 200))
    return image

def closed():
    (image := photo.copy()).close()
    return image.resize((99, 88))

def new_palette():
    (image := mask.copy()).putpalette(bytes(range(27)))
    return image.rotate(12, fillcolor=(9, 9, 200)).convert("RGB")

class Inverted(Image.Image):
    def _new(self, core):
        return ImageOps.invert(super()._new(core))

def subclass():
    (image := photo.copy()).__class__ = Inverted
    return image.resize((99, 88))

uses = {
    "default filter": lambda: photo.resize((99, 88)),
    "named": lambda: photo.resize(size=[99, 88], resample=Image.LANCZOS, box=(1.5, 2, 300, 200)),
    "much lower": lambda: photo.resize((300, 40), Image.BILINEAR),
    "alpha": lambda: photo.convert("RGBA").resize((99, 88)).rotate(9, Image.BICUBIC),
    "same size": lambda: photo.resize(photo.size),
    "gap": lambda: photo.resize((70, 60), reducing_gap=1.5),
    "array size": lambda: photo.resize(numpy.array([99, 88])),
    "mapped": lambda: Image.fromarray(numpy.asarray(photo)[..., 0].copy()).resize((99, 88)),
    "unloaded": lambda: opened("JPEG").resize((99, 88)),
    "unloaded grey": lambda: opened("PNG").convert("L"),
    "unloaded rotated": lambda: opened("PNG").rotate(5, Image.BILINEAR),
    "other format": lambda: opened("BMP").resize((99, 88)),
    "transparent": lambda: opened("PNG", transparency=(1, 2, 3)).convert("L"),
    "truncated": lambda: opened("JPEG", cut=9000).resize((99, 88)),
    "damaged": lambda: damaged().convert("L"),
    "drafted": drafted, "thumbnail": thumbnail, "closed": closed, "subclass": subclass,
    "rotated": lambda: photo.rotate(31, Image.BICUBIC, expand=True, fillcolor="teal"),
    "mask": lambda: mask.rotate(31),
    "palette": new_palette,
    "perspective": lambda: photo.transform((99, 88), Image.PERSPECTIVE, (1, 0, 0, 0, 1, 0, 0.1, 0)),
    "nan": lambda: photo.transform((99, 88), Image.AFFINE, [1, 0.1, float("inf"), 0, 1, 0], 2),
    "hue": lambda: photo.convert("HSV").convert("RGB"),
    "matrix": lambda: photo.convert("L", (0.5, 0.2, 0.3, 0)),
    "colour": lambda: ImageEnhance.Color(photo).enhance(1.3),
    "contrast": lambda: ImageEnhance.Contrast(photo).enhance(0.6),
    "brightness": lambda: ImageEnhance.Brightness(photo).enhance(numpy.float32(0.8)),
    "sharpness": lambda: ImageEnhance.Sharpness(photo).enhance(1.9),
    "blur": lambda: photo.filter(ImageFilter.GaussianBlur(1.3)),
    "blur class": lambda: photo.filter(ImageFilter.GaussianBlur),
    "unsharp": lambda: photo.filter(ImageFilter.UnsharpMask),
    "array": lambda: Image.fromarray(numpy.array(photo)),
    "pickled": lambda: pickle.loads(pickle.dumps(photo)),
    "pickled method": lambda: pickle.loads(pickle.dumps(Image.Image.resize))(photo, (99, 88)),
    "wrong box": lambda: photo.resize((99, 88), box=(0, 0, 999, 10)),
    "wrong filter": lambda: photo.resize((99, 88), 17),
    "wrong call": lambda: photo.resize(),
    "wrong blend": lambda: Image.blend(photo, photo.convert("L"), 0.5),
    "no image": lambda: Image.blend(None, photo, 0.5),
}
draws = random.random

def seen_of(image):
    digest = hashlib.sha1(image.tobytes("raw", image.mode)).hexdigest()
    return [image.mode, image.size, repr(image.info), image.getpalette(), digest]
"""


def test_a_training_cannot_tell_and_every_kernel_serves():
    plain = same_with_boost(USES)
    assert "OSError" in plain["damaged"][0][0] and "OSError" in plain["truncated"][0][0]
    hooks = reported_hooks()
    for name in ("resize", "affine", "convert", "blend", "tobytes", "blur", "smooth"):
        hook = hooks[f"pillow.{name}"]
        assert hook["served"] and hook["compared"] and hook["off"] is None
