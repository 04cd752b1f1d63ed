"""Caching `librosa.load`, with its mixing to mono and its resampling."""

import sys
import threading
from typing import Any

from hpcfit.runtime.boost.decode.reading import HookedReader, Inputs, library_build
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.integrations.readers.soundfile import describe_sound, fetch_sound, of_file

_OPTIONS = {"sr", "mono", "offset", "duration", "dtype", "res_type"}
_FALLBACK = "__audioread_load"


class _Call(threading.local):
    fell_back = False


def adapt(audio: Any, hook: InstalledHook) -> None:
    soundfile: Any = sys.modules["soundfile"]
    version = sys.modules["librosa.version"].version
    build = library_build(version, audio.__file__, soundfile.__file__)
    reader = HookedReader(hook, build, soundfile.__libsndfile_version__)
    original, call = audio.load, _Call()

    @replacing(audio, "load")
    def load(*args: Any, **kwargs: Any) -> Any:
        lookup = reader.look_up(_of_load, args, kwargs)
        if sound := fetch_sound(lookup, args):
            return sound
        call.fell_back = False
        sound = original(*args, **kwargs)
        # The fallback starts whichever decoder the machine has, which the key does not name.
        lookup.keep(lambda: None if call.fell_back else describe_sound(args, *sound))
        return sound

    if fallback := getattr(audio, _FALLBACK, None):

        @replacing(audio, _FALLBACK)
        def fall_back(*args: Any, **kwargs: Any) -> Any:
            call.fell_back = True
            return fallback(*args, **kwargs)


def _of_load(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
    numpy = sys.modules["numpy"]
    if len(args) != 1 or not kwargs.keys() <= _OPTIONS:
        return None
    if not all(
        type(value) in (type(None), bool, int, float, str)
        or any(value is kind for kind in (numpy.float32, numpy.float64))
        for value in kwargs.values()
    ):
        return None
    # An offset is mostly drawn at random, so the same part is rarely read twice.
    if kwargs.get("offset"):
        return None
    return of_file(args[0], sorted(kwargs.items()))
