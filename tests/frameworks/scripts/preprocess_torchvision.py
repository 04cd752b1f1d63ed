"""torchvision's ImageFolder gives the same with and without boost."""

import itertools
import sys
from pathlib import Path
from unittest import mock

import torch
from PIL import Image, ImageFile
from torchvision import datasets, transforms
from torchvision.transforms import v2

sys.path.insert(0, str(Path(__file__).parents[2]))
from boost.differential import Boost, Raised, encoded, exif_with, picture
from boost.pipelines import seeded

boost = Boost(
    ["torchvision", "torchvision.transforms.v2"], [(datasets.DatasetFolder, "__getitem__")]
)
_numbers = itertools.count()


def photo(mode="RGB", kind="JPEG", size=(60, 40), **options):
    return encoded(picture(mode, size, next(_numbers)), kind, **options)


def folder_of(content, transform, **options):
    (folder := boost.files / str(next(_numbers)) / "class").mkdir(parents=True)
    (folder / "photo.jpg").write_bytes(content)
    return datasets.ImageFolder(folder.parent, transform, lambda label: label + 5, **options)


def any_image(t):
    contents = [
        photo(exif=exif_with(6), dpi=(300, 300)),
        photo("L"),
        photo("CMYK"),
        photo(size=(32, 32)),
        photo("P", "PNG", transparency=3),
        photo("RGBA", "PNG"),
        photo(kind="WEBP"),
    ]
    pipelines = [
        [t.Resize(32), t.CenterCrop(24)],
        [t.CenterCrop(50), t.Resize((9, 7), t.InterpolationMode.BICUBIC), t.PILToTensor()],
        [t.Resize(32, max_size=40), t.RandomCrop(16), t.ColorJitter(0.4), t.PILToTensor()],
    ]
    for content, steps in itertools.product(contents, pipelines):
        dataset = folder_of(content, t.Compose(steps))
        for seed in range(2):
            boost.assert_hit(seeded(lambda dataset=dataset: dataset[0], seed))


def changes_are_noticed(t):
    dataset, results = folder_of(photo(), t.Compose([resize := t.Resize(32)])), []
    read, path = seeded(lambda: dataset[-1]), Path(dataset.samples[0][0])
    for change in (
        lambda: None,
        lambda: path.write_bytes(photo()),
        lambda: setattr(resize, "size", [16]),
    ):
        change()
        result = boost.assert_hit(read, by_status=True)
        assert result not in results
        results.append(result)
    with mock.patch.object(Image, "MAX_IMAGE_PIXELS", 100):
        assert isinstance(boost.assert_passes_through(read), Raised)
    path.write_bytes(photo()[:-200])
    with mock.patch.object(ImageFile, "LOAD_TRUNCATED_IMAGES", True):
        boost.assert_hit(read)
    assert isinstance(boost.assert_passes_through(read), Raised)
    assert "IndexError" in boost.assert_passes_through(lambda: dataset[1])


def what_passes_through(t):
    class Jittered(t.Resize):
        def forward(self, image):
            return super().forward(image).rotate(90 * torch.rand(1).item())

    hooked = t.Resize(32)
    hooked.register_forward_hook(lambda step, given, image: image.rotate(torch.rand(1).item()))
    for step in (Jittered(32), hooked, lambda image: image, t.RandomResizedCrop(32)):
        dataset = folder_of(photo(), t.Compose([step, t.Resize(16)]))
        boost.assert_passes_through(seeded(lambda dataset=dataset: dataset[0]))
    dataset = folder_of(photo(), t.Compose([t.Resize(16)]), loader=Image.open)
    boost.assert_passes_through(seeded(lambda: dataset[0]))


if __name__ == "__main__":
    for version in (transforms, v2):
        any_image(version)
        changes_are_noticed(version)
        what_passes_through(version)
