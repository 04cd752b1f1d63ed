"""A cache never serves what its dataset, or the dataset's files, no longer give."""

import copy
import multiprocessing
import os
import pickle
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from cache.forms import Made
from support import write

import hpcfit
from hpcfit.caching.identity.named_files import NamedFiles


class Labelled:
    def __init__(self):
        self.targets, self.soft, self.size, self.transform = [0] * 8, np.zeros((8, 2)), 4, abs
        self.notes, self.file = [], None

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        self.file = self.file or open(__file__)  # noqa: SIM115
        return self.transform(self.size), self.targets[index], self.soft[index].tolist()

    def resize(self, size):
        self.size = size


CHANGES = [
    "data.targets[3] = 9",
    "data.soft[3, 1] = 0.5",
    "data.resize(8)",
    "data.size = 8",
    "del data.targets[5:]",
    "kept[3] = 9",
    "original.targets[3] = 9",
]


def in_a_worker(data):
    reading, writing = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.get_context("fork").Process(target=lambda: writing.send(list(data)))
    worker.start()
    return reading.recv(), worker.join()


@pytest.mark.parametrize("before_transform", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_the_next_epoch_has_a_change_to_the_dataset(change, before_transform, capfd):
    readers = list, lambda data: in_a_worker(data)[0], lambda d: list(pickle.loads(pickle.dumps(d)))
    for read in readers:
        plain, original = Labelled(), Labelled()
        cached = hpcfit.cache(original, key="k", before_transform=before_transform)
        for data, wrapped in ((plain, plain), (cached, original)):
            names = {"data": data, "kept": data.targets, "original": wrapped}
            assert len(read(cached)) == 8
            exec(change, names)
        assert read(cached) == list(plain) != list(Labelled())
        assert "the dataset has changed" in capfd.readouterr().err


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_change_to_a_copy_leaves_the_original(copied):
    train = hpcfit.cache(Labelled(), key="k")
    val = copied(train)
    val.targets, train.targets = [1, 1], train.targets[:6]
    assert [[sample[1] for sample in each] for each in (train, val)] == [[0] * 6, [1, 1]]


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("freed", [[], None])
def test_a_cache_is_copied_after_its_dataset_was_freed(copied, freed):
    dataset = Labelled()
    cached = hpcfit.cache(dataset, key="k")
    dataset.targets = freed
    assert list(copied(cached)) == list(Labelled())


def test_a_copy_has_a_change_that_there_was_no_time_to_look_for():
    dataset = Labelled()
    cached = hpcfit.cache(dataset, key="k")
    cached._watch._spent, dataset.size = 1e9, 8
    assert copy.copy(cached)[0][0] == 8


def test_a_change_is_seen_with_depends_on_and_in_epochs_over_a_part():
    cached = hpcfit.cache(Labelled(), key="k", depends_on="v1")
    cached.targets[3] = 9
    assert cached[3][1] == 9
    dataset = Labelled()
    cached = hpcfit.cache(dataset, key="k")
    for dataset.size in (4, 5):
        assert [cached[index][0] for index in (6, 2)] == [dataset.size] * 2


def test_what_changes_no_sample_keeps_the_cache(capfd):
    dataset = Labelled()
    cached = hpcfit.cache(dataset, key="k")
    cached.notes.append("Reading never looks here.")
    cached.size = 4
    assert dataset[0] == cached[0]  # That has opened the dataset's file.
    dataset.soft = None  # To free its memory.
    assert list(cached) == list(Labelled())
    assert "warning" not in capfd.readouterr().err


def test_a_project_folder_needs_no_init_file(monkeypatch, tmp_path):
    write("bare_utils/config.py", "flipped = set()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "bare_utils", raising=False)
    import bare_utils.config

    for bare_utils.config.flipped in (set(), {11, 22}):
        cached = hpcfit.cache(Made(99, lambda i: i in bare_utils.config.flipped), key="k")
        assert sum(cached) == len(bare_utils.config.flipped)


def named(form, root):
    names = [f"{index}.txt" for index in range(99)]
    paths, pattern = [Path(root, "a", name) for name in names], f"{root}/a/{{}}.txt"
    array = np.array(list(map(str, paths)))
    return {
        "paths": lambda index: paths[index].read_text(),
        "array": lambda index: Path(array[index]).read_text(),
        "root and names": lambda index: Path(root, "a", names[index]).read_text(),
        "pattern": lambda index: Path(pattern.format(index)).read_text(),
        "in the code": lambda index: Path(f"data/a/{index}.txt").read_text(),
    }[form]


@pytest.mark.parametrize("form", ["paths", "array", "root and names", "pattern", "in the code"])
def test_a_cache_on_disk_notices_one_changed_file(form, capfd):
    def eleventh():
        cached = hpcfit.cache(Made(99, named(form, "data")), key="k", folder="data/cache")
        return cached[11], "found" in capfd.readouterr().err

    for index in range(99):
        write(f"data/a/{index}.txt", "old")
    assert eleventh() == ("old", False)
    write("results.txt", "The project's other files do not count.")
    assert eleventh() == ("old", True)
    write("data/a/11.txt", "new")
    assert [eleventh(), eleventh()] == [("new", False), ("new", True)]


def test_staged_files_count_as_their_originals(monkeypatch, capfd, tmp_path):
    def found(copy):
        os.system(f"cp -r data {copy}")
        monkeypatch.setenv("HPCFIT_DATA", str(tmp_path / copy))
        hpcfit.cache(Made(99, named("paths", tmp_path / copy)), key="k", folder="kept")
        return "found" in capfd.readouterr().err

    for index in range(99):
        write(f"data/a/{index}.txt", "old")
    monkeypatch.setenv("_HPCFIT_DATA_SOURCE", str(tmp_path / "data"))
    assert [found("first"), found("second")] == [False, True]
    write("data/a/11.txt", "new")
    assert not found("third")


@pytest.mark.parametrize("first_used", ["before", "after"])
def test_a_cache_from_before_files_counted_serves_until_one_changes(first_used, capfd):
    def found():
        hpcfit.cache(Made(99, named("paths", "data")), key="k", folder="kept")
        return "found" in capfd.readouterr().err

    for index in range(99):
        write(f"data/a/{index}.txt", "old")
    with mock.patch("hpcfit.caching.api.named_files", return_value=NamedFiles(b"", 0)):
        assert not found()
    assert first_used == "after" or (found() and found())
    time.sleep(0.02)
    write("data/a/11.txt", "new")
    assert not found()
