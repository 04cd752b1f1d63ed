"""Caching `soundfile.read` for whole files. The same part of a file is rarely read twice."""

import io
from typing import Any

from hpcfit.node_memory.store.records import Decoded, StoredRecord
from hpcfit.runtime.boost.decode import arrays
from hpcfit.runtime.boost.decode.reading import HookedReader, Inputs, Lookup, library_build
from hpcfit.runtime.boost.decode.sources import path_of
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing


def adapt(soundfile: Any, hook: InstalledHook) -> None:
    build = library_build(soundfile.__version__, soundfile.__file__)
    reader = HookedReader(hook, build, soundfile.__libsndfile_version__)
    original = soundfile.read

    @replacing(soundfile, "read")
    def read(*args: Any, **kwargs: Any) -> Any:
        lookup = reader.look_up(_of_sound, args, kwargs)
        if (sound := fetch_sound(lookup, args)) is None:
            sound = original(*args, **kwargs)
            lookup.keep(describe_sound, args, *sound)
        return sound


def _of_sound(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
    if len(args) != 1 or not kwargs.keys() <= {"dtype", "always_2d"}:
        return None
    if not all(type(value) in (str, bool) for value in kwargs.values()):
        return None
    return of_file(args[0], sorted(kwargs.items()))


def of_file(file: Any, options: Any) -> Inputs:
    if type(file) is io.BytesIO:
        return None if file.tell() or vars(file) else (file.getvalue(), (None, options))
    # libsndfile uses the file extension when the content does not show the format.
    return (path, (path.rpartition(".")[2], options)) if (path := path_of(file)) else None


def describe_sound(args: tuple[Any, ...], samples: Any, rate: int) -> Decoded | None:
    position = args[0].tell() if type(args[0]) is io.BytesIO else None
    decoded = arrays.describe(samples)
    return decoded and decoded._replace(description=(decoded.description, rate, position))


def fetch_sound(lookup: Lookup, args: tuple[Any, ...]) -> tuple[Any, int] | None:
    """Return the stored samples and rate, and leave a file object where a read would."""
    if (found := lookup.fetch(_rebuild)) is None:
        return None
    samples, rate, position = found
    if position is not None:
        args[0].seek(position)
    return samples, rate


def _rebuild(record: StoredRecord) -> tuple[Any, int, int | None]:
    of_array, rate, position = record.description
    return arrays.rebuild(record._replace(description=of_array)), rate, position
