"""Prints all that can be seen of torchvision's and timm's tensors."""

import hashlib
import json
import pickle
import random
import time
import warnings

import numpy as np
import torch
from PIL import Image
from timm.data import create_transform
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

warnings.simplefilter("ignore")
random.seed(0), np.random.seed(0), torch.manual_seed(0)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
photo = Image.frombytes("RGB", (301, 223), random.randbytes(301 * 223 * 3))
planes = torch.randn(3, 67, 71)
planes[0, 0, :5] = torch.tensor([float("nan"), float("inf"), -0.0, 1e-40, 3e38])
last = planes.permute(1, 2, 0).contiguous().permute(2, 0, 1)


def augment(t):
    steps = [
        t.RandomResizedCrop(99, interpolation=t.InterpolationMode.BICUBIC),
        t.RandomAffine(20, shear=9, interpolation=t.InterpolationMode.BILINEAR, fill=7),
        t.ColorJitter(0.4, 0.4, 0.4, 0.1),
        t.RandAugment(),
        t.RandomGrayscale(0.2),
        t.ToTensor(),
        t.Normalize(MEAN, STD),
    ]
    return many(t.Compose(steps))


def many(transform):
    return torch.stack([transform(photo) for _ in range(40)])


def gradient(normalize):
    normalize(own := planes.clone().requires_grad_()).sum().backward()
    return own.grad


def in_place(t):
    t.Normalize(MEAN, STD, inplace=True)(own := planes.clone())
    return own


def as_doubles(use):
    torch.set_default_dtype(torch.float64)
    try:
        return use()
    finally:
        torch.set_default_dtype(torch.float32)


def on_meta(use):
    with torch.device("meta"):
        return use()


def uses_of(t):
    normalize, to_tensor = t.Normalize(MEAN, STD), t.ToTensor()
    yield "augmented", lambda: augment(t)
    for mode in ("RGB", "L", "RGBA", "CMYK", "P", "1", "I", "F", "LA"):
        yield mode, lambda mode=mode: to_tensor(photo.convert(mode))
        yield f"{mode} bytes", lambda mode=mode: t.PILToTensor()(photo.convert(mode))
    yield "grey", lambda: t.Normalize([0.5], [0.3])(to_tensor(photo.convert("L")))
    yield "four", lambda: t.Normalize([1], (1, 2, 3, 7))(t.PILToTensor()(photo.convert("RGBA")) / 9)
    yield "array", lambda: to_tensor(np.array(photo))
    yield "doubles", lambda: as_doubles(lambda: normalize(to_tensor(photo)))
    yield "meta", lambda: on_meta(lambda: normalize(to_tensor(photo)))
    yield "no image", lambda: to_tensor(planes.tolist())
    for name, image in (("planes", planes), ("last", last), ("cut", planes[:, 1:, 2:])):
        yield name, lambda image=image: normalize(image)
    yield "batch", lambda: normalize(planes[None])
    yield "half", lambda: normalize(planes.half())
    yield "typed", lambda: normalize(tv_tensors.Image(last))
    yield "tensor arguments", lambda: t.Normalize(torch.tensor(MEAN), torch.tensor(STD))(planes)
    yield "numpy arguments", lambda: t.Normalize(np.array(MEAN), np.array(STD))(planes)
    yield "in place", lambda: in_place(t)
    yield "gradient", lambda: gradient(normalize)
    yield "zero", lambda: t.Normalize(MEAN, (1, 0, 1))(planes)
    yield "too few", lambda: t.Normalize(MEAN[:2], STD[:2])(planes)
    yield "script", lambda: torch.jit.script(normalize)(planes)
    yield "script function", lambda: torch.jit.script(t.functional.normalize)(planes, MEAN, STD)
    yield "trace", lambda: torch.jit.trace(normalize, planes, check_trace=False)(planes + 1)
    yield "compile", lambda: torch.compile(normalize, backend="eager")(planes)
    yield "pickle", lambda: pickle.loads(pickle.dumps(v1.functional.to_tensor))(photo)


uses = {f"{t.__name__} {name}": use for t in (v1, v2) for name, use in uses_of(t)}
modern = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
uses["v2"] = lambda: v2.Compose(modern)(photo)
uses["timm"] = lambda: many(create_transform(99, is_training=True, auto_augment="rand-m7-n3"))
uses["timm for validation"] = lambda: create_transform(99)(photo)
found = {}
for name, use in uses.items():
    try:
        result = use()
        digest = hashlib.sha1(result.contiguous().numpy().tobytes()).hexdigest()
        found[name] = [repr(type(result)), str(result.dtype), result.stride(), digest]
    except Exception as error:
        found[name] = repr(error)[:200]
found["draws"] = torch.rand(()).item(), random.random(), np.random.rand()
print(json.dumps(found))
time.sleep(1)
