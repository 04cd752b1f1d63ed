"""rasterio gives the same with and without boost."""

import itertools
import sys
from pathlib import Path

import numpy as np
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.windows import Window

sys.path.insert(0, str(Path(__file__).parents[2]))
from boost.differential import Boost, Raised, damaged, seen_of_array

from hpcfit.runtime.integrations.readers import rasterio as adapter

READER = rasterio.io.DatasetReader
boost = Boost(["rasterio"], [(READER, "__init__"), (READER, "read")])
adapter.LEAST_CHUNK_BYTES = 1000
repeatable = settings(max_examples=100, derandomize=True, deadline=None, database=None)
TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16}
_numbers = itertools.count()


def written(shape=(3, 40, 50), dtype="uint16", path=None, **options):
    path, (count, height, width) = path or boost.write(b"", ".tif"), shape
    profile = {"compress": "deflate", "transform": rasterio.Affine.scale(10, -10), **options}
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=dtype, **profile) as file:
        file.write(np.random.default_rng(next(_numbers)).integers(0, 99, shape).astype(dtype))
    return path


def reading(path, *args, **options):
    def read():
        with rasterio.open(path) as file:
            return seen_of_array(file.read(*args, **options))

    return read


@repeatable
@given(
    shape=st.tuples(st.integers(1, 4), st.integers(1, 50), st.integers(1, 50)),
    dtype=st.sampled_from(["uint8", "int8", "uint16", "int32", "int64", "float32", "float64"]),
    compress=st.sampled_from(["deflate", "lzw", "zstd"]),
    layout=st.sampled_from([{}, TILED, {"blockysize": 1}, TILED | {"interleave": "band"}]),
    data=st.data(),
)
def any_image_and_any_window(shape, dtype, compress, layout, data):
    path, band = written(shape, dtype, compress=compress, **layout), st.integers(1, shape[0])
    for _ in range(3):
        indexes = data.draw(st.none() | band | st.lists(band, min_size=1, max_size=4))
        top, left = (data.draw(st.integers(0, side - 1)) for side in shape[1:])
        height, width = (data.draw(st.integers(1, n)) for n in (shape[1] - top, shape[2] - left))
        for window in (None, Window(left, top, float(width), np.int64(height))):
            boost.assert_hit(reading(path, indexes, window=window), by_status=True)


def changed_and_damaged_files():
    path = written()
    first = boost.assert_hit(reading(path), by_status=True)
    with boost.on(by_status=True), rasterio.open(path) as replaced:
        written().rename(path)
        assert seen_of_array(replaced.read()) == first
    assert boost.assert_hit(reading(path), by_status=True) != first
    path = boost.write(damaged(written(**TILED).read_bytes(), 0.7, 0), ".tif")
    with boost.on(by_status=True), rasterio.Env(GTIFF_IGNORE_READ_ERRORS=True):
        reading(path)()
    assert isinstance(boost.compare(reading(path), by_status=True)[0], Raised)
    path = boost.write(written((1, 40, 50), blockysize=1).read_bytes()[:-20], ".tif")
    above = reading(path, window=Window(0, 37, 50, 2))
    assert not isinstance(boost.compare(above, by_status=True)[0], Raised)


def what_passes_through():
    path = written()
    boost.assert_hit(reading(path), by_status=True)
    boost.assert_passes_through(reading(path))  # The file is too new to be known by its status.
    for read in (
        *(reading(path, indexes) for indexes in (0, 4, [], "1", [1, 9])),
        *(reading(path, window=Window(*each)) for each in ((0.5, 0, 9, 9), (45, 0, 9, 9))),
        reading(path, window=Window(0, 0, 0, 0)),
        reading(path, masked=True),
        reading(path, out_shape=(3, 9, 9)),
        reading(path, out_dtype="float32"),
        reading(written(compress=None)),
        reading(written(dtype="uint8", compress="jpeg")),
        reading(f"{path}.missing"),
    ):
        boost.assert_passes_through(read, by_status=True)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2])

    def overview():
        with rasterio.open(path, overview_level=0) as file:
            return seen_of_array(file.read())

    boost.assert_hit(reading(path), by_status=True)
    boost.assert_passes_through(overview, by_status=True)
    with boost.on(by_status=True), rasterio.open(path) as kept_open:
        kept_open.read(window=Window(0, 0, 5, 5))
    assert isinstance(boost.assert_passes_through(kept_open.read, by_status=True), Raised)
    with boost.on(by_status=True), rasterio.open(path) as kept_open:
        kept_open.read(window=Window(0, 0, 5, 5))
        hits = boost.hits()
        kept_open.read(window=Window(1, 1, 5, 5))
        assert boost.hits() == hits


if __name__ == "__main__":
    any_image_and_any_window()
    changed_and_damaged_files()
    what_passes_through()
