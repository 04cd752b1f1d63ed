"""h5py, and xarray through it, give the same with and without boost."""

import itertools
import math
import sys
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

sys.path.insert(0, str(Path(__file__).parents[2]))
from boost.differential import Boost, Raised, seen_of_array

from hpcfit.node_memory.store.records import StoredRecord
from hpcfit.runtime import context
from hpcfit.runtime.integrations.readers import h5py as adapter

boost = Boost(["h5py"], [(h5py.Dataset, "__getitem__")])
adapter.LEAST_CHUNK_BYTES = 0
context.PYTHON_STARTED = math.inf  # A file that is known by its status counts as old.
repeatable = settings(max_examples=150, derandomize=True, deadline=None, database=None)
FILTERS = [{"compression": "gzip"}, {"compression": "lzf", "shuffle": True, "fletcher32": True}]
_numbers = itertools.count()


def written(shape=(6, 8), dtype="f4", path=None, **options):
    """A file with two datasets that differ only in their values."""
    path = path or boost.write(b"", ".h5")
    options = {"chunks": (2, 4), **FILTERS[0], **options}
    with h5py.File(path, "w") as file:
        for name in ("x", "y"):
            values = np.random.default_rng(next(_numbers)).integers(0, 99, shape)
            file.create_dataset(name, data=values.astype(dtype), **options)
    return path


def seen(path, index, name="x", mode="r", **options):
    with h5py.File(path, mode, **options) as file:
        found = file[name][index]
    return (type(found), found.tobytes()) if np.isscalar(found) else seen_of_array(found)


@repeatable
@given(
    shape=arrays.array_shapes(max_dims=4, max_side=7),
    dtype=st.sampled_from(["u1", "i2", "i8", "f2", "f4", "f8"]),
    filters=st.sampled_from(FILTERS),
    by_status=st.booleans(),
    data=st.data(),
)
def any_dataset_and_any_index(shape, dtype, filters, by_status, data):
    chunks = tuple(data.draw(st.integers(1, side)) for side in shape)
    path = written(shape, dtype, chunks=chunks, **filters)
    for name in ("x", "y"):
        boost.assert_hit(lambda name=name: seen(path, (), name), by_status=by_status)
    axis = data.draw(st.integers(0, len(shape) - 1))
    rising = sorted(data.draw(st.sets(st.integers(0, shape[axis] - 1), min_size=1)))
    others = st.sampled_from([0, np.int64(-1), slice(None), slice(None, None, 2)])
    listed = [rising if at == axis else data.draw(others) for at in range(len(shape))]
    for index in (tuple(listed), (*listed[:axis], np.array(rising))):
        boost.assert_hit(lambda index=index: seen(path, index), by_status=by_status)
    for _ in range(3):
        index = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
        boost.compare(lambda index=index: seen(path, index), by_status=by_status)


def a_fetch_reads_only_what_is_used():
    path, read_into = written((3, 500, 100), chunks=(3, 500, 100)), StoredRecord.read_into
    for index, sizes in ((np.s_[1, 20:22, 10:30], [120]), (np.s_[[0, 2], 7:10, ::99], [300, 300])):
        boost.assert_hit(lambda index=index: seen(path, index))
        with boost.on(), mock.patch.object(StoredRecord, "read_into", autospec=True) as spy:
            spy.side_effect = read_into
            seen(path, index)
        assert [len(call.args[1]) // 4 for call in spy.call_args_list] == sizes


def rows_of_one_chunk_are_left_to_hdf5s_own_cache():
    path = written((50, 8), chunks=(50, 8))
    boost.assert_hit(lambda: seen(path, 0))
    for cache_bytes, expected in ((1 << 20, adapter.MOST_REPEATS + 1), (0, 50)):
        with boost.on(), h5py.File(path, rdcc_nbytes=cache_bytes) as file:
            hits, dataset = boost.hits(), file["x"]
            rows = [dataset[row] for row in range(50)]
            assert boost.hits() - hits == expected and (np.stack(rows) == dataset[:]).all()


def changed_and_damaged_files():
    for by_status in (False, True):
        path = written()
        first = boost.assert_hit(lambda path=path: seen(path, ...), by_status=by_status)
        written(path=path)
        assert boost.assert_hit(lambda path=path: seen(path, ...), by_status=by_status) != first
        with h5py.File(path, "r+") as file:
            file["x"].id.write_direct_chunk((2, 4), b"not deflated")
            file.create_dataset("z", (6, 8), "f4", chunks=(2, 4), fillvalue=7, **FILTERS[0])[0] = 1
        for name in ("x", "z"):
            found, _ = boost.compare(lambda p=path, n=name: seen(p, ..., n), by_status=by_status)
            assert isinstance(found, Raised) == (name == "x")


def what_passes_through():
    path = written()
    boost.assert_hit(lambda: seen(path, ...))
    mask = np.arange(6) % 2 == 0
    wrong = (
        6,
        -7,
        1.5,
        "a",
        True,
        [2, 1],
        [1, 1],
        [6],
        ([0], [1]),
        (0, 0, 0),
        (..., ...),
        np.s_[::0],
    )
    for index in (*wrong, mask, mask.tolist(), [-1], [], np.s_[3:3], np.s_[::-1]):
        boost.assert_passes_through(lambda index=index: seen(path, index))
    for options in ({"mode": "r+"}, {"driver": "core"}):
        boost.assert_passes_through(lambda options=options: seen(path, ..., **options))
    for options in ({"dtype": ">f4"}, {"dtype": "?"}, {"dtype": "S2"}, {"compression": None}):
        other = written(**options)
        boost.assert_passes_through(lambda other=other: seen(other, ...))
    with h5py.File(path) as file:
        boost.assert_passes_through(lambda: seen_of_array(file["x"].astype("f8")[:2]))
        used, unused = file["x"], file["y"]
        boost.assert_hit(lambda: seen_of_array(used[0]))
    for closed in (used, unused):
        assert isinstance(boost.assert_passes_through(lambda c=closed: c[0]), Raised)


def through_xarray():
    values = np.random.default_rng(0).normal(280, 9, (6, 20, 30))
    packed = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -32767}
    encoding = {"t": {"zlib": True, "chunksizes": (1, 20, 30), **packed}}
    path = boost.write(b"", ".nc")
    weather = xarray.Dataset({"t": (("time", "y", "x"), values)})
    weather.to_netcdf(path, engine="h5netcdf", encoding=encoding)
    with xarray.open_dataset(path, engine="h5netcdf") as opened:
        for index in ({"time": 2}, {"time": [4, 1], "x": slice(3, 9)}):
            boost.assert_hit(lambda index=index: seen_of_array(opened.t.isel(index).values))


if __name__ == "__main__":
    any_dataset_and_any_index()
    a_fetch_reads_only_what_is_used()
    rows_of_one_chunk_are_left_to_hdf5s_own_cache()
    changed_and_damaged_files()
    what_passes_through()
    through_xarray()
