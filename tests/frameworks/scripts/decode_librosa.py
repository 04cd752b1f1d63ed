"""librosa.load gives the same with and without boost."""

import io
import sys
from pathlib import Path

import librosa
import numpy as np
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from librosa.core import audio

sys.path.insert(0, str(Path(__file__).parents[2]))
from boost.differential import Boost, damaged, seen_of_array

FALLBACK = [(audio, name) for name in ["__audioread_load"] if hasattr(audio, name)]
boost = Boost(["librosa.core.audio"], [(audio, "load"), *FALLBACK])
repeatable = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def sound(kind, frames=3000, channels=1):
    file, noise = io.BytesIO(), np.random.default_rng(0).uniform(-0.5, 0.5, (frames, channels))
    soundfile.write(file, noise, 16000, format=kind)
    return file.getvalue()


def seen(file, **options):
    samples, rate = audio.load(file, **options)
    return seen_of_array(samples), rate, type(rate), hasattr(file, "tell") and file.tell()


@repeatable
@given(
    kind=st.sampled_from(["FLAC", "OGG", "WAV", "MP3"]),
    frames=st.integers(100, 5000),
    channels=st.integers(1, 2),
    options=st.fixed_dictionaries(
        {},
        optional={
            "sr": st.sampled_from([None, 16000, 8000.0, 44100]),
            "mono": st.booleans(),
            "offset": st.just(0.0),
            "duration": st.sampled_from([None, 0.1]),
            "dtype": st.sampled_from([np.float32, np.float64]),
            "res_type": st.sampled_from(["soxr_hq", "soxr_lq", "polyphase"]),
        },
    ),
    by_status=st.booleans(),
)
def any_sound(kind, frames, channels, options, by_status):
    path = boost.write(content := sound(kind, frames, channels), f".{kind.lower()}")
    # Resampling can leave gaps between the channels, and such an array is not kept.
    check = boost.assert_hit if channels == 1 or options.get("mono", True) else boost.compare
    check(lambda: seen(path, **options), by_status=by_status)
    check(lambda: seen(io.BytesIO(content), **options))


def damaged_files():
    for where in (0, 0.5, 1):
        path = boost.write(damaged(sound("FLAC", 9000), where, 0), ".flac")
        boost.compare(lambda path=path: seen(path)[:2])


def what_passes_through():
    path = boost.write(sound("FLAC"), ".flac")
    first = boost.assert_hit(lambda: seen(path))
    for options in ({"offset": 0.01}, {"dtype": np.int16}, {"sr": np.int64(8000)}, {"rate": 1}):
        boost.assert_passes_through(lambda options=options: seen(path, **options))
    boost.assert_passes_through(lambda: seen_of_array(audio.load(soundfile.SoundFile(path))[0]))
    path.write_bytes(sound("FLAC", 2000))
    assert boost.assert_hit(lambda: seen(path)) != first
    with boost.on():
        assert librosa.load is audio.load


if __name__ == "__main__":
    audio.load(io.BytesIO(sound("WAV")))  # What it imports on first use gives warnings.
    any_sound()
    damaged_files()
    what_passes_through()
