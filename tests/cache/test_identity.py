"""Different datasets never share a cache, and equal ones do."""

import argparse
import dataclasses
import functools
import logging
import os
import random
import threading
import time
import uuid
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
from cache.forms import Made, any_sample, assert_same
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import write

import hpcfit
from hpcfit.caching.identity import array_digests
from hpcfit.caching.identity.fingerprint import fingerprint

# An entry that is none of those that hpcfit.cache computes to tell datasets apart.
LENGTH, UNSEEN = 50, 20


@pytest.fixture
def shares(capfd):
    """Caches the datasets in turn, and says whether the last found a cache."""

    def shares(*datasets, **options):
        for dataset in datasets:
            capfd.readouterr()
            cached = hpcfit.cache(dataset, key="k", **options)
        return "found" in capfd.readouterr().err, cached

    return shares


@dataclasses.dataclass
class Record:
    label: int


@dataclasses.dataclass(slots=True)
class SlottedRecord:
    label: int


class Wrapper:
    def __init__(self, dataset, indices):
        self.dataset, self.indices = dataset, indices

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        return self.dataset[self.indices[index]]


class ByProperty:
    def __init__(self, numbers):
        self._numbers = numbers

    @property
    def numbers(self):
        return self._numbers

    def __len__(self):
        return LENGTH

    @functools.cache  # noqa: B019
    def __getitem__(self, index):
        return self.numbers[index]


class ByComputedName(ByProperty):
    def __init__(self, numbers):
        self.split, self.train_numbers = "train", numbers

    def __getitem__(self, index):
        return getattr(self, f"{self.split}_numbers")[index]


class Lazy(ByProperty):
    def __init__(self, numbers):
        write("list.txt", " ".join(map(str, numbers)))

    @functools.cached_property
    def numbers(self):
        return list(map(int, Path("list.txt").read_text().split()))


def through(held, read):
    return Made(LENGTH, lambda index: read(held, index))


def from_source(source, **names):
    exec(source, names)
    return Made(LENGTH, names["make"])


def each(convert, back):
    return lambda numbers: through(list(map(convert, numbers)), lambda held, i: back(held[i]))


def whole(convert):
    return lambda numbers: through(convert(numbers), lambda held, i: int(held[i]))


HOLDERS = {
    "list": list,
    "subset": lambda numbers: Wrapper(range(1000), numbers),
    "nested": lambda numbers: Wrapper(Wrapper(numbers, range(LENGTH)), range(LENGTH)),
    "cache": lambda numbers: Wrapper(hpcfit.cache(numbers, key="inner"), range(LENGTH)),
    "property": ByProperty,
    "computed name": ByComputedName,
    "lazy": Lazy,
    "class attribute": lambda numbers: type("D", (ByProperty,), {"numbers": numbers})(None),
    "partial": lambda numbers: Made(LENGTH, functools.partial(list.__getitem__, numbers)),
    "bound method": lambda numbers: Made(LENGTH, numbers.__getitem__),
    "default": lambda numbers: Made(LENGTH, lambda index, held=numbers: held[index]),
    "global": lambda numbers: from_source("def make(i): return N[i]", N=numbers),
    "constructor": lambda numbers: from_source(
        "class R:\n def __init__(s, i): s.n = N[i]\ndef make(i): return R(i).n", N=numbers
    ),
    "code": lambda numbers: from_source(f"def make(i): return {numbers}[i]"),
    "arguments": lambda numbers: through(argparse.Namespace(ids=numbers), lambda a, i: a.ids[i]),
    "set": lambda numbers: through(set(numbers), lambda held, i: i if i in held else 99),
    "array": whole(np.array),
    "strided array": whole(lambda numbers: np.repeat(numbers, 2)[::2]),
    "array of strings": whole(lambda numbers: np.array(numbers).astype(str)),
    "array of objects": whole(lambda numbers: np.array(numbers, object)),
    "bytes": whole(bytearray),
    "deque": whole(deque),
    "dict": whole(lambda numbers: defaultdict(int, enumerate(numbers))),
    "paths": each(lambda number: (Path(str(number)), 0), lambda row: int(row[0].name)),
    "numpy scalars": each(np.int64, int),
    "small arrays": each(np.array, int),
    "records": each(Record, lambda record: record.label),
    "slotted records": each(SlottedRecord, lambda record: record.label),
    "library objects": each(range, len),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_one_changed_entry_is_noticed_wherever_it_is_held(holder, shares):
    make = HOLDERS[holder]
    changed = [99 if index == UNSEEN else index for index in range(LENGTH)]
    assert not shares(make(list(range(LENGTH))))[0]
    assert shares(make(list(range(LENGTH))))[0]
    assert list(shares(make(changed))[1]) == changed


def test_labels_that_grow_when_read_still_count(shares):
    def make(label):
        return through(defaultdict(int, {UNSEEN: label}), lambda held, index: held[index])

    assert shares(make(1), make(2))[1][UNSEEN] == 2


def test_one_entry_of_a_long_list_changes_the_fingerprint():
    files = [(f"/data/{index}.jpg", index % 10) for index in range(100_000)]
    before = fingerprint(files).digest
    files[76_543] = ("/data/76543.png", 3)
    assert fingerprint(files).digest != before


@pytest.mark.torch
def test_subsets_and_tensors(shares):
    import torch
    from torch.utils.data import ConcatDataset, Subset, TensorDataset

    def make(value=UNSEEN, index=UNSEEN):
        values, indices = torch.arange(LENGTH), list(range(LENGTH))
        values[UNSEEN], indices[UNSEEN] = value, index
        return Subset(ConcatDataset([TensorDataset(values.bfloat16())]), indices)

    assert shares(make(), make())[0]
    assert [shares(other)[1][UNSEEN][0] for other in (make(value=1), make(index=2))] == [1, 2]


def test_a_large_mapped_array_counts_by_its_file(monkeypatch):
    monkeypatch.setattr(array_digests, "MAPPED_BYTES", 0)
    monkeypatch.setattr(array_digests, "slices", None)  # Its values are not to be read.
    np.save("rows.npy", np.zeros(1000))

    def digest(part):
        return fingerprint(np.load("rows.npy", mmap_mode="r")[part]).digest

    first = digest(slice(500))
    assert digest(slice(500)) == first != digest(slice(500, None))
    os.utime("rows.npy", (1, 1))
    assert digest(slice(500)) != first


def test_what_the_state_does_not_show_is_noticed_in_the_samples(shares):
    dataset = Made(LENGTH, lambda index: Path("labels").read_text()[index])
    for letter in "ab":
        write("labels", letter * LENGTH)
        assert shares(dataset)[1][UNSEEN] == letter


def test_datasets_under_one_key_are_told_how_to_share(capfd):
    for fold in range(3):
        hpcfit.cache([index for index in range(20) if index % 3 != fold], key="folds")
        assert capfd.readouterr().err.count("cache the whole dataset") == (fold > 0)


class Busy:
    """Holds much that says nothing of its samples."""

    def __init__(self, options):
        self.options, self.made = options, time.time()
        self.lock, self.log = threading.Lock(), logging.getLogger(uuid.uuid4().hex)
        self.spare = np.random.default_rng()
        self.itself, self.memo, self.reads, self.seconds = self, {}, 0, 0.0

    def __len__(self):
        return LENGTH

    def __getitem__(self, index):
        with self.itself.lock:
            self.log.debug("%s", self.spare)
            self.reads, self.seconds = self.reads + 1, self.seconds + random.SystemRandom().random()
            return self.memo.setdefault(index, index * self.options.scale)


def test_what_reading_does_not_depend_on_splits_no_cache(shares):
    first, second = (Busy(argparse.Namespace(scale=2, rank=rank)) for rank in range(2))
    assert second[7] == 14
    assert shares(first, second)[0]


def test_depends_on_replaces_the_attributes_but_not_the_samples(shares):
    def make(rate, scale=1):
        return through({"rate": rate, "scale": scale}, lambda options, i: i * options["scale"])

    assert not shares(make(0.1), make(0.2))[0]
    assert shares(make(0.1), make(0.2), depends_on=Record(1))[0]
    assert not shares(make(0.1), depends_on=Record(2))[0]
    assert shares(make(0.1, scale=2), depends_on=Record(1))[1][3] == 6


def test_jobs_with_their_own_staged_copies_and_hash_seeds_share_a_folder(scripts):
    code = """
        import pathlib, numpy as np
        class Scans:
            def __init__(self, root):
                self.rank, self.opened_by_pid = int(sys.argv[1]), os.getpid()
                self.paths = sorted(pathlib.Path(root).iterdir())
                self.names = np.array([str(path) for path in self.paths])
                self.skipped = {"alpha", "beta", "gamma", "delta"}
                self.first = open(self.paths[0])
            def __len__(self):
                return len(self.paths)
            def __getitem__(self, index):
                assert self.opened_by_pid and self.first and index not in self.skipped
                return self.paths[index].read_text(), str(self.names[index])
        scans = Scans(os.environ["HPCFIT_DATA"])
        cached = hpcfit.cache(scans, key="scans", folder="kept")
        assert list(cached) == [scans[index] for index in range(9)]
    """

    def found(job, source):
        for index in range(9):
            folder = write(f"{'job' * job}/{index}", f"scan {index}").parent
        env = {"HPCFIT_DATA": folder, "PYTHONHASHSEED": str(job), "_HPCFIT_DATA_SOURCE": source}
        return "found 9 samples" in scripts.run(code, job, env=env)[1]

    assert [found(1, "/a.tar"), found(2, "/a.tar"), found(3, "/b.tar")] == [False, True, False]


FORMS = [
    list,
    lambda samples: Made(len(samples), lambda index: samples[index]),
    lambda samples: Wrapper(samples[::-1], range(len(samples))[::-1]),
]


@given(st.lists(any_sample, min_size=2, max_size=4), st.data())
@settings(max_examples=30, suppress_health_check=list(HealthCheck))
def test_a_cache_equals_its_dataset_whatever_was_opened_before(node, monkeypatch, pool, data):
    (job := node / uuid.uuid4().hex).mkdir()
    monkeypatch.setenv("_HPCFIT_NODE_DIR", str(job))
    member = st.sampled_from(pool)
    base = data.draw(st.lists(member, min_size=9, max_size=12))
    opening = st.tuples(
        st.dictionaries(st.integers(0, 8), member, max_size=1),
        st.sampled_from(FORMS),
        st.sampled_from(["a b", "a-b"]),
        st.sampled_from([None, job / "kept"]),
    )
    opened = []
    for changes, form, key, folder in data.draw(st.lists(opening, min_size=3, max_size=6)):
        samples = [changes.get(index, sample) for index, sample in enumerate(base)]
        opened.append((hpcfit.cache(form(samples), key=key, folder=folder), samples))
    for cached, samples in opened:
        assert_same(list(cached), samples)
