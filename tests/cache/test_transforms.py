"""`before_transform=True`, and the wrapped dataset's attributes."""

import copy
import pickle
import random

import pytest
from cache.forms import Made

import hpcfit


class Folder:
    """Has the shape of torchvision's and timm's datasets."""

    def __init__(self, transform=None, target_transform=None):
        self.transform, self.target_transform = transform, target_transform
        self.classes = ["cat", "dog"]

    def __len__(self):
        return 6

    def __getitem__(self, index):
        image, target = f"image{index}", index % 2
        if self.transform is not None:
            image = self.transform(image)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return self.packed(image, target)

    def packed(self, image, target):
        return image, target

    def set_random_state(self, seed):
        raise AssertionError


class Keyed(Folder):
    def packed(self, image, target):
        return {"label": target, "image": image}


class Unlabelled(Folder):
    def __getitem__(self, index):
        return self.transform(f"image{index}")


class Joint(Folder):
    def __init__(self, transform, target_transform):
        self.transforms = lambda image, target: (transform(image), target_transform(target))

    def __getitem__(self, index):
        return self.transforms(f"image{index}", index)


@pytest.mark.parametrize("kind", [Folder, Keyed, Unlabelled, Joint])
def test_the_samples_are_the_datasets_own(kind, capfd):
    dataset = kind(lambda image: image + str(random.random()), lambda n: n + random.random())
    cached = hpcfit.cache(dataset, key="k", before_transform=True)
    assert "warning" not in capfd.readouterr().err
    for seed in (0, 1):
        random.seed(seed)
        expected = [dataset[index] for index in range(6)]
        random.seed(seed)
        assert list(cached) == expected


def test_a_transform_may_be_set_later_and_splits_no_cache(capfd):
    dataset = Folder()
    train = hpcfit.cache(dataset, key="k", before_transform=True)
    val = hpcfit.cache(Folder(len, str), key="k", before_transform=True)
    assert "found" in capfd.readouterr().err
    assert (train[1], val[1]) == (("image1", 1), (6, "1"))
    dataset.transform = str.title
    assert train[1] == ("Image1", 1)
    train.transform = str.upper
    copies = [train, copy.copy(train), copy.deepcopy(train), pickle.loads(pickle.dumps(train))]
    assert [each[1] for each in copies] == [("IMAGE1", 1)] * 4
    assert dataset[1] == ("Image1", 1)


def test_a_random_transform_inside_the_cache_is_refused():
    with pytest.raises(hpcfit.InputError, match="pass before_transform=True"):
        hpcfit.cache(Folder(lambda image: random.random()), key="k")


class Steered(Folder):
    """Its own code runs before each of its two transforms."""

    def __init__(self, before_image, before_mask):
        super().__init__(str, str)
        self.before_image, self.before_mask = before_image, before_mask
        self.generator = random.Random(0)

    def __getitem__(self, index):
        kept = self.before_image(self, index)
        image = self.transform(index)
        self.before_mask(self, kept)
        return image, self.target_transform(index)


def seed_anew(dataset, index):
    random.seed(seed := random.randrange(99))
    return seed


@pytest.mark.parametrize("epochs", [None, 2])
@pytest.mark.parametrize(
    "steps",
    [
        (seed_anew, lambda dataset, seed: random.seed(seed)),
        (lambda dataset, index: random.getstate(), lambda dataset, kept: random.setstate(kept)),
        (lambda dataset, index: dataset.generator.seed(1), lambda own, _: own.generator.seed(1)),
        (lambda dataset, index: index, lambda dataset, index: index == 2 and random.seed(0)),
    ],
)
def test_a_dataset_that_gives_two_transforms_the_same_draws_is_refused(steps, epochs):
    with pytest.raises(hpcfit.InputError, match="seeds or draws random numbers itself"):
        hpcfit.cache(Steered(*steps), key="k", before_transform=True, epochs=epochs)


def test_so_is_one_that_fixes_a_samples_draws():
    fixed = Steered(lambda dataset, index: random.seed(index), lambda dataset, kept: None)
    with pytest.raises(hpcfit.InputError, match="seeds or draws random numbers itself"):
        hpcfit.cache(fixed, key="k", before_transform=True)


class Rare(Folder):
    def __len__(self):
        return 999

    def __getitem__(self, index):
        return index if index == 401 else self.transform(index)


class WithADefault(Folder):
    def __getitem__(self, index):
        return self.transform(index) if self.transform else -1 - index


def test_so_is_one_that_decides_whether_to_transform():
    with pytest.raises(hpcfit.InputError, match="does not transform sample 401 as it does"):
        hpcfit.cache(Rare(str), key="k", before_transform=True)
    with pytest.raises(hpcfit.InputError, match=r"does something else where `\.transform` is None"):
        hpcfit.cache(WithADefault(), key="k", before_transform=True)


def test_set_epoch_is_there_only_with_epochs():
    assert not hasattr(hpcfit.cache(Folder(), key="k", before_transform=True), "set_epoch")
    assert hasattr(hpcfit.cache(Folder(), key="k", before_transform=True, epochs=2), "set_epoch")
    hpcfit.cache(Folder(), key="k").set_epoch(1)


@pytest.mark.parametrize(
    "packed",
    [
        lambda image, target: (image.upper(), target),
        lambda image, target: ([image], target),
        lambda image, target: (image, image, target),
        lambda image, target: (str(image), target),
    ],
)
def test_a_dataset_that_works_on_after_its_transform_is_refused(packed):
    dataset = Folder(str.title)
    dataset.packed = packed
    with pytest.raises(hpcfit.InputError, match="does not simply return"):
        hpcfit.cache(dataset, key="k", before_transform=True)


def test_a_wrapper_is_refused_and_a_datasets_own_error_is_raised():
    wrapper, broken = Made(3, str), Folder()
    wrapper.dataset, broken.packed = Folder(), lambda image, target: open("absent")  # noqa: SIM115
    with pytest.raises(hpcfit.InputError, match="cache the dataset inside it"):
        hpcfit.cache(wrapper, key="k", before_transform=True)
    with pytest.raises(FileNotFoundError):
        hpcfit.cache(broken, key="k", before_transform=True)


def test_attributes_are_forwarded_unless_they_would_bypass_the_cache():
    dataset = Folder(str.title)
    dataset.__getitems__ = list
    cached = hpcfit.cache(dataset, key="k")
    assert (cached.classes, cached.packed(1, 2), cached.transform) == (["cat", "dog"], (1, 2), None)
    assert not any(hasattr(cached, name) for name in ("__getitems__", "set_random_state", "absent"))
