"""What goes into a cache comes back equal, of the same types, and independent of it."""

import copy
import enum
import io
import pickle
import uuid
from collections import OrderedDict, defaultdict, namedtuple
from pathlib import Path

import numpy as np
import pytest
from cache.forms import Pair, any_sample, assert_same
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import hpcfit
from hpcfit.caching.codec.encoding import encode


class Space(enum.Enum):
    RAS = "ras"


class Annotated(Pair):
    """Unlike its base, it takes attributes."""


def test_plain_values_and_containers():
    samples = [
        *(None, True, False, 0, -1, 127, 128, -(2**200), 1.5, -0.0, float("nan"), 2 - 3j),
        *("", "naïve \0 😀 \udcff", b"", b"\0\xff", bytearray(b"ab"), (), [], {}),
        *([1, True], [1, 1.0], [0, 255], [-1, 255], [70000], [2**40], [2**63], [0.1, 2.0]),
        *([[1], [], [2, 3], ["a"]], [[], []], tuple(range(20)), tuple("abcdefghijk")),
        *({1: "a"}, {True: "a"}, {(1, "x"): None, "y": 2}, OrderedDict(b=1, a=[2])),
        {"b": (1, [Pair(2, {"c": [b"x", b"yz"]})]), "a": None},
    ]
    assert_same(list(hpcfit.cache(samples, key="plain")), samples)


def test_arrays():
    grid = np.arange(24).reshape(2, 3, 4)
    padded = np.dtype([("a", "u1"), ("b", ">f8", (2,)), ("c", [("d", "i2")])], align=True)
    samples = [grid.astype(kind) for kind in ("?", "u1", ">i4", "f2", "g", "c8", "M8[s]", "U3")]
    samples += [grid.T, grid[:, ::2, ::-1], np.empty((0, 3)), np.array(7), np.ones(3, padded)]
    samples += [np.array([(1, (2, 3), (4,))], padded)[["c", "a"]], np.ones(2, padded)[0]]
    samples += [np.float64(1.5), np.int8(-3), np.bool_(True), np.str_("ab"), np.str_("")]
    samples += [np.datetime64("2020-02-03"), [np.zeros(2), np.zeros(5), np.zeros((1, 1))]]
    assert_same(list(hpcfit.cache(samples, key="arrays")), samples)


def test_a_slice_of_a_memmap_becomes_an_array():
    np.save("rows.npy", np.eye(3))
    assert_same(hpcfit.cache(np.load("rows.npy", mmap_mode="r"), key="rows")[1], np.eye(3)[1])


def test_images():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (5, 9, 3), dtype="u1"))
    modes = ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I", "F")
    images = [*map(noise.convert, modes), Image.new("I;16", (3, 2), 999), Image.new("L", (0, 4))]
    images.append(noise.convert("RGBA").quantize(7))
    for image, kind, options in ((noise, "JPEG", {}), (images[3], "PNG", {"transparency": 3})):
        image.save(file := io.BytesIO(), kind, **options)
        images.append(Image.open(file))
    for got, image in zip(hpcfit.cache(images, key="images"), images, strict=True):
        assert got == image.copy()
        assert got.convert("RGBA").tobytes() == image.convert("RGBA").tobytes()


@pytest.mark.torch
def test_tensors():
    import torch

    grid = torch.arange(24).reshape(2, 3, 4)
    kinds = (torch.bool, torch.uint8, torch.bfloat16, torch.float8_e5m2, torch.complex64)
    tensors = [*map(grid.to, kinds), grid.permute(2, 0, 1), grid[1, 1:], torch.tensor(2.5)]
    tensors += [torch.empty(0, 2), (grid * 1j).conj(), torch.ones(2, requires_grad=True)]
    cached = hpcfit.cache([(tensor, tensor.shape) for tensor in tensors], key="tensors")
    for (got, shape), tensor in zip(cached, tensors, strict=True):
        assert (type(got), got.dtype, got.shape) == (torch.Tensor, tensor.dtype, tensor.shape)
        assert (got.tolist(), got.requires_grad) == (tensor.tolist(), tensor.requires_grad)
        assert_same(shape, tensor.shape)
    cached[1][0].zero_().resize_(100)
    assert cached[1][0].sum() == grid.sum()
    for odd in (grid.to_sparse(), grid.to("meta"), torch.nn.Parameter(torch.ones(1))):
        with pytest.raises(hpcfit.InputError, match=r"dataset\[0\]\['x'\], of type torch\."):
            hpcfit.cache([{"x": odd}], key="odd")


@given(st.lists(any_sample, min_size=1, max_size=6))
@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_chunks_of_records_of_changing_forms(forms):
    samples = [(index, forms[index % len(forms)]) for index in range(3077)]
    cached = hpcfit.cache(samples, key=uuid.uuid4().hex)
    assert_same([cached[index] for index in range(-1, 3077, 19)], [samples[-1], *samples[18::19]])


def test_records_are_stored_without_padding(node):
    rng = np.random.default_rng(0)
    samples = [{"tokens": np.zeros(n, "i4"), "label": 1} for n in rng.integers(5, 60, 60_000)]
    assert_same(hpcfit.cache(samples, key="small")[-1], samples[-1])
    (file,) = node.glob("cache/*.cache")
    assert file.stat().st_size < 1.1 * sum(sample["tokens"].nbytes for sample in samples)


@pytest.mark.parametrize("budget", ["0", "1000000"])
def test_changing_a_sample_changes_nothing_else(budget, monkeypatch):
    def spoil(sample):
        sample["array"] += 1
        sample["list"].append(1)
        sample["image"].putpixel((0, 0), sample["image"].getpixel((0, 0)) + 1)
        return sample["array"].sum(), sample["list"], sample["image"].getpixel((0, 0))

    monkeypatch.setenv("_HPCFIT_CACHE_BYTES", budget)
    samples = [{"array": np.zeros(4), "list": [], "image": Image.new("L", (2, 2))}]
    cached = hpcfit.cache(samples, key="spoilt", transform=spoil)
    assert [cached[0], cached[0]] == [(4, [1], 1)] * 2


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"meta": [1, {"seen": {2}}]}, "dataset[1]['meta'][1]['seen'], of type set"),
        (Pair(1, range(2)), "dataset[1].right, of type range"),
        ((np.array([{}]),), "dataset[1][0], of type numpy.ndarray with dtype object"),
        (np.ma.masked_array([1]), "MaskedArray"),
        (defaultdict(list), "dataset[1], of type collections.defaultdict"),
        ({frozenset(): 1}, "dataset[1]'s key frozenset(), of type frozenset"),
        (type("Metres", (np.float64,), {})(1), "Metres"),
        (namedtuple("Local", "a")(1), "Local, a named tuple"),
    ],
)
def test_what_cannot_be_stored_is_named(sample, message):
    with pytest.raises(hpcfit.InputError) as error:
        hpcfit.cache([0, sample], key="odd")
    assert message in str(error.value)


def test_a_named_tuple_that_has_changed_is_computed_again(monkeypatch):
    hpcfit.cache([Pair(1, 2)], key="pairs", folder="kept")
    changed = namedtuple("Pair", "right left", module=Pair.__module__)
    monkeypatch.setattr(f"{Pair.__module__}.Pair", changed)
    assert hpcfit.cache([changed(2, 1)], key="pairs", folder="kept")[0].left == 1


def test_attributes_and_enums_are_kept():
    ordered, pair, image = OrderedDict(a=1), Annotated(1, 2), Image.new("L", (1, 1))
    Image.new("L", (1, 1)).save(file := io.BytesIO(), "PNG")
    samples = [ordered, pair, image, Image.open(file)]
    for sample in samples:
        sample.space = {Space.RAS: [Space.RAS]}
    for got in hpcfit.cache(samples, key="annotated"):
        assert got.space == {Space.RAS: [Space.RAS]}


@pytest.mark.torch
def test_tensors_keep_their_attributes_and_their_class(monkeypatch):
    import torch

    scan_type = type("Scan", (torch.Tensor,), {"__module__": "cache.forms"})
    monkeypatch.setattr("cache.forms.Scan", scan_type, raising=False)
    plain, scan = torch.ones(2), torch.arange(3).as_subclass(scan_type)
    plain.spacing = (1, 2)
    scan._meta = {"affine": torch.eye(2), "space": Space.RAS}
    scan._applied_operations = [{"class": "Crop", "id": id(plain), "extra_info": {"id": 1}}]
    got_plain, got = hpcfit.cache([plain, scan], key="scans")
    assert (got_plain.spacing, type(got), got.tolist()) == ((1, 2), scan_type, [0, 1, 2])
    assert (got._meta["affine"].tolist(), got._meta["space"]) == ([[1, 0], [0, 1]], Space.RAS)
    assert got._applied_operations == [
        {"class": "Crop", "id": "none", "extra_info": {"id": "none"}}
    ]
    plain.tags = {1}
    with pytest.raises(hpcfit.InputError, match=r"dataset\[0\].tags, of type set"):
        hpcfit.cache([plain], key="scans")
    graded = torch.ones(1, requires_grad=True)
    graded.sum().backward()
    with pytest.raises(hpcfit.InputError, match="gradient"):
        hpcfit.cache([graded], key="scans")


def test_what_is_left_out_is_named(capfd):
    frames = [Image.new("L", (2, 2), shade) for shade in (0, 200)]
    frames[0].save(file := io.BytesIO(), "TIFF", save_all=True, append_images=frames[1:])
    frames[0].info = {"kept": 1, "lens": object()}
    labelled = np.zeros(1, np.dtype("u1", metadata={"unit": "mm"}))
    assert hpcfit.cache([frames[0], Image.open(file), labelled], key="odd")[0].info == {"kept": 1}
    notes = capfd.readouterr().err
    assert [notes.count(loss) for loss in ("info['lens']", "frames", "['unit']")] == [1, 1, 1]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "WEBP", "PPM"])
def test_an_ordinary_image_file_is_stored_as_its_copy_is(kind, capfd):
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), kind)
    assert encode(Image.open(file), 0) == encode(Image.open(file).copy(), 0)
    assert not capfd.readouterr().err


def test_indexing():
    cached = hpcfit.cache(["a", "b", "c"], key="letters")
    assert (len(cached), cached[-1], cached[np.int64(1)]) == (3, "c", "b")
    assert cached.dataset == ["a", "b", "c"]
    for index in (3, -4):
        with pytest.raises(IndexError):
            cached[index]
    assert list(hpcfit.cache([], key="none")) == []


def test_copies_are_cheap_and_outlive_the_original():
    samples = [bytes(10_000) + bytes([index]) for index in range(50)]
    cached = hpcfit.cache(samples, key="copied", transform=len)
    pickled = pickle.dumps(cached)
    assert len(pickled) < 2000
    copies = [pickle.loads(pickled), copy.copy(cached), copy.deepcopy(cached)]
    copies[1].transform = None
    del cached
    assert [each[7] for each in copies] == [10_001, samples[7], 10_001]


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (iter([1]), {}, "map-style"),
        ([1], {"key": ""}, "not a name"),
        ([1], {"key": 3}, "not a name"),
        ([1], {"transform": "flip"}, "not callable"),
        ([1], {"before_transform": len}, "not True or False"),
        ([1], {"before_transform": True, "transform": len}, "has no place"),
        ([1], {"epochs": 0}, "number of draws"),
        ([1], {"epochs": 1.5}, "number of draws"),
        ([1], {"folder": "file/below"}, "cannot make the folder"),
    ],
)
def test_bad_arguments(dataset, options, message):
    Path("file").touch()
    with pytest.raises(hpcfit.InputError, match=message):
        hpcfit.cache(dataset, **{"key": "k", **options})
