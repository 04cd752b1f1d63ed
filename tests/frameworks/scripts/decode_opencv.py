"""cv2.imread and cv2.imdecode give the same with and without boost."""

import copy
import pickle
import sys
from pathlib import Path

import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

sys.path.insert(0, str(Path(__file__).parents[2]))
from boost.differential import Boost, damaged, encoded, exif_with, picture, seen_of_array

from hpcfit.caching.identity.fingerprint import fingerprint

boost = Boost(["cv2"], [(cv2, "imread"), (cv2, "imdecode")])
KINDS = [("JPEG", mode) for mode in ("L", "RGB", "CMYK")] + [("WEBP", "RGBA"), ("TIFF", "F")]
KINDS += [("PNG", mode) for mode in ("1", "P", "LA", "RGB", "RGBA", "I;16")] + [("BMP", "RGB")]
FLAGS = sorted({getattr(cv2, name) for name in dir(cv2) if name.startswith("IMREAD_")})
PHOTO = encoded(picture("RGB", (40, 30), 0), "JPEG")
repeatable = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def as_buffer(content):
    return np.frombuffer(content, np.uint8)


@repeatable
@given(
    kind=st.sampled_from(KINDS),
    size=st.tuples(st.integers(1, 50), st.integers(1, 50)),
    orientation=st.integers(1, 8),
    flags=st.lists(st.sampled_from(FLAGS), min_size=2, max_size=2),
    by_status=st.booleans(),
)
def any_file_with_any_flags(kind, size, orientation, flags, by_status):
    content = encoded(picture(kind[1], size, 0), kind[0], exif=exif_with(orientation))
    path = str(boost.write(content))
    for read in (
        lambda: cv2.imread(path),
        lambda: cv2.imread(path, flags[0]),
        lambda: cv2.imread(filename=Path(path), flags=flags[1]),
        lambda: cv2.imdecode(as_buffer(content), flags[0]),
        lambda: cv2.imdecode(buf=as_buffer(content)[:, None], flags=flags[1]),
    ):
        result, hit = boost.compare(lambda r=read: seen_of_array(r()), by_status=by_status)
        assert hit == isinstance(result, tuple)


@repeatable
@given(kind=st.sampled_from(["JPEG", "PNG"]), where=st.integers(0, 100), how=st.integers(0, 1))
def damaged_files(kind, where, how):
    content = damaged(encoded(picture("RGB", (40, 30), 0), kind), 1 - where / 100, how)
    path = str(boost.write(content))
    boost.compare(lambda: seen_of_array(cv2.imread(path)))
    boost.compare(lambda: seen_of_array(cv2.imdecode(as_buffer(content), 1)))


def what_passes_through():
    path = str(boost.write(PHOTO))
    boost.assert_hit(lambda: seen_of_array(cv2.imread(path, 1)))
    boost.assert_hit(lambda: seen_of_array(cv2.imdecode(as_buffer(PHOTO), 1)))

    def into_an_array():
        cv2.imread(path, target := np.zeros((30, 40, 3), np.uint8), 1)
        return target

    for read in (
        into_an_array,
        lambda: cv2.imread(f"{path}.missing"),
        lambda: cv2.imread(str(boost.files)),
        lambda: cv2.imread(),
        lambda: cv2.imread(path, 1.0),
        lambda: cv2.imread(path, True),
        lambda: cv2.imread(path, 1, flags=1),
        lambda: cv2.imread(path, other=1),
        lambda: cv2.imdecode(as_buffer(PHOTO)),
        lambda: cv2.imdecode(PHOTO, 1),
        lambda: cv2.imdecode(as_buffer(b""), 1),
        lambda: cv2.imdecode(np.repeat(as_buffer(PHOTO), 2)[::2], 1),
    ):
        boost.assert_passes_through(lambda r=read: seen_of_array(r()))


def it_still_acts_as_a_builtin():
    path = str(boost.write(PHOTO))

    def through_a_class():
        return seen_of_array(type("Dataset", (), {"load": cv2.imread})().load(path))

    before = fingerprint([cv2.imread]).digest
    with boost.on():
        assert pickle.loads(pickle.dumps(cv2.imread)) is copy.deepcopy(cv2.imread) is cv2.imread
    boost.assert_hit(through_a_class)
    with boost.on():  # Or ranks would not share an hpcfit.cache.
        assert fingerprint([cv2.imread]).digest == before != fingerprint([cv2.imdecode]).digest


if __name__ == "__main__":
    any_file_with_any_flags()
    damaged_files()
    what_passes_through()
    it_still_acts_as_a_builtin()
