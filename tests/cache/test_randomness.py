"""Random datasets: their draws, and the refusal to freeze them unasked."""

import os
import random
from contextlib import nullcontext

import numpy as np
import pytest
from cache.forms import Made

import hpcfit


def noisy(generator):
    return Made(12, lambda index: index + generator.random())


def seeded_by_index(index):
    random.seed(index)
    return random.random()


@pytest.mark.parametrize(
    ("make", "is_random"),
    [
        (lambda index: random.random(), True),
        (lambda index: (index, np.random.rand() < 0.3), True),
        (noisy(np.random.default_rng(0)).make, True),
        (lambda index: os.urandom(8), True),
        (lambda index: index, False),
        (lambda index: random.random() < 1, False),
        (seeded_by_index, False),
    ],
)
def test_a_random_dataset_needs_epochs(make, is_random, capfd):
    for epochs in (1, 2):
        hpcfit.cache(Made(12, make), key="frozen", epochs=epochs)
    with pytest.raises(hpcfit.InputError, match="epochs=1") if is_random else nullcontext():
        hpcfit.cache(Made(12, make), key="frozen")
    assert "warning" not in capfd.readouterr().err


@pytest.mark.parametrize("draw", [random.random, np.random.rand, random.Random(0).random])
def test_so_does_one_with_a_single_random_sample(draw):
    with pytest.raises(hpcfit.InputError, match=r"dataset\[401\] is random"):
        hpcfit.cache(Made(999, lambda index: index == 401 and draw() < 0.5), key="rare")


def test_so_does_one_with_set_epoch():
    dataset = Made(3, str)
    dataset.set_epoch = print
    with pytest.raises(hpcfit.InputError, match="the dataset has set_epoch"):
        hpcfit.cache(dataset, key="staged")


def test_draws_go_round_even_if_set_epoch_is_forgotten():
    cached = hpcfit.cache(Made(10, lambda index: random.random()), key="k", epochs=3)
    assert len({number for _ in range(5) for number in cached}) == 30


@pytest.mark.parametrize("told", [True, False])
def test_epochs_need_set_epoch_also_when_workers_read(told, scripts):
    code = f"""
        import random
        cached = hpcfit.cache(Logged(10, lambda index: random.random()), key="k", epochs=3)
        for epoch in range(4):
            if {told} and epoch:
                cached.set_epoch(epoch)
            if not os.fork():
                list(cached), os._exit(0)
            os.wait()
    """
    assert scripts.run(code)[1].count("call set_epoch(epoch)") == (not told)


@pytest.mark.parametrize("kind", [random.Random, np.random.RandomState, np.random.default_rng])
def test_with_one_epoch_a_datasets_own_generator_gives_its_own_numbers(kind):
    for seed in (0, 1):
        direct = noisy(kind(seed))
        cached = hpcfit.cache(noisy(kind(seed)), key="own", epochs=1)
        assert list(cached) == [direct[i] for i in range(12)]


class Augmented:
    """Like MONAI's transforms, it keeps what it last drew."""

    def __init__(self, generator):
        self.generator, self.rare = generator, random.Random(generator.random())

    def __len__(self):
        return 30

    def __getitem__(self, index):
        self.last = [self.generator.random(), self.rare.random() if index == 5 else 0]
        return sum(self.last)


@pytest.mark.parametrize("kind", [random.Random, np.random.RandomState, np.random.default_rng])
def test_with_epochs_ranks_with_their_own_generators_share_the_draws(kind, monkeypatch, capfd):
    def draws(rank, **options):
        dataset, untouched = Augmented(kind(rank)), Augmented(kind(rank))
        cached = hpcfit.cache(dataset, key="own", epochs=2, **options)
        numbers = [number for epoch in (0, 1) for number in cached.set_epoch(epoch) or cached]
        assert dataset[0] == untouched[0]
        return numbers

    first = draws(0, folder="kept")
    assert len(set(first)) == 60
    assert "own process" not in capfd.readouterr().err
    assert draws(1, folder="kept") == first
    assert "found 60 samples" in capfd.readouterr().err
    monkeypatch.setenv("_HPCFIT_CACHE_BYTES", "0")
    assert draws(2) == first


def test_samples_that_no_seed_repeats_are_told_apart_by_their_other_parts(capfd):
    def found(label):
        os.environ["LABEL"] = label
        dataset = Made(9, lambda index: {"noise": os.urandom(8), "label": os.environ["LABEL"]})
        cached = hpcfit.cache(dataset, key="entropy", epochs=1)
        assert cached[4]["label"] == os.environ.pop("LABEL")
        return capfd.readouterr().err

    assert "dataset[i]['noise'] differs between two reads" in found("train")
    assert ["found" in found(label) for label in ("train", "val")] == [True, False]
