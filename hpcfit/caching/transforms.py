"""Taking a dataset's own transforms out of it, to apply them on every read instead.

That gives the dataset's own samples only if it calls the same transforms for every sample, returns
their results as they are, and leaves the random numbers to them. Every read checks all three.
"""

import copy
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from hpcfit.core.errors import InputError, raise_if_from_signal_handler

# These are torchvision's attribute names. `transforms` takes an image and its target together.
_NAMES = ("transform", "target_transform", "transforms")
_FIX = "take the random steps out of the dataset, and give them to hpcfit.cache as `transform=`"
_NOT_RETURNED = "does not simply return what its `.transform` gives"
_thread = threading.local()


class TransformCall(NamedTuple):
    """One call of a transform: its attribute name, and the members of the sample that it gets.

    If `members` is None, it gets the whole sample.
    """

    attribute: str
    members: tuple[Any, ...] | None = None

    def apply(self, transform: Callable[..., Any], sample: Any) -> Any:
        if self.members is None:
            return transform(sample)
        results = transform(*[sample[member] for member in self.members])
        changed = copy.copy(sample) if isinstance(sample, dict) else list(sample)
        for member, result in zip(
            self.members, results if len(self.members) > 1 else [results], strict=True
        ):
            changed[member] = result
        if isinstance(sample, tuple):
            return tuple.__new__(type(sample), changed)
        return changed


class _Result:
    """Stands for what a transform returned, to show where in the sample that ends up."""

    def __init__(self, argument: Any) -> None:
        self._argument = argument


def _unchanged(*values: Any, **named: Any) -> Any:
    return named or (values[0] if len(values) == 1 else values)


class _StandIn:
    """Replaces a transform. It changes nothing, and reports its calls to the current read."""

    # The names of stored caches depend on this function's name and module.
    _fingerprint_as = _unchanged

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *values: Any, **named: Any) -> Any:
        if named or (reading := getattr(_thread, "reading", None)) is None:
            return _unchanged(*values, **named)
        return _unchanged(*reading.note_call(self.name, values))


class _Reading:
    """Tracks one read. Each transform call changes the generators, as a random transform would."""

    def __init__(self, generators: list[Any]) -> None:
        self.generators = generators
        self.calls: list[tuple[str, list[_Result]]] = []
        self.saved: list[Any] | None = None
        self.left_as, self.steered = b"", False

    def note_call(self, name: str, values: tuple[Any, ...]) -> list[_Result]:
        from hpcfit.caching.identity.generators import get_states, reseed, state_bytes

        self.check_generators()
        self.saved = self.saved or get_states(self.generators)
        for generator in self.generators:
            reseed(generator, 0x5EED0000 + len(self.calls))
        self.left_as = state_bytes(self.generators)
        self.calls.append((name, [_Result(value) for value in values]))
        return self.calls[-1][1]

    def check_generators(self) -> None:
        from hpcfit.caching.identity.generators import state_bytes

        self.steered |= bool(self.left_as) and state_bytes(self.generators) != self.left_as


class BareReader(NamedTuple):
    """Reads the samples of a dataset that `without_transforms` has made."""

    calls: tuple[TransformCall, ...] | None
    """The transform calls that each read must make, or None while the first sample is read."""
    held_generators: tuple[Any, ...]
    may_draw: bool
    """Whether the dataset may draw random numbers itself, before its first transform."""

    def __call__(self, bare: Any, index: int, /) -> Any:
        return self.read(bare, index)[0]

    def read(self, bare: Any, index: int) -> tuple[Any, tuple[TransformCall, ...]]:
        from hpcfit.caching.identity.generators import global_generators, set_states, state_bytes

        reading = _Reading([*global_generators(), *self.held_generators])
        reading.left_as = b"" if self.may_draw else state_bytes(reading.generators)
        outer, _thread.reading = getattr(_thread, "reading", None), reading
        try:
            sample = bare[index]
            reading.check_generators()
            calls = tuple(_locate(name, results, sample) for name, results in reading.calls)
        except Exception as error:
            raise_if_from_signal_handler(error)
            _thread.reading = None
            bare[index]  # If the dataset itself raises, its error says more than the one below.
            raise _refusal(bare, _NOT_RETURNED) from None
        finally:
            _thread.reading = outer
            if reading.saved:
                set_states(reading.generators, reading.saved)
        if reading.steered:
            raise _refusal(bare, "seeds or draws random numbers itself around its transforms")
        if self.calls not in (None, calls):
            raise _refusal(bare, f"does not transform sample {index} as it does sample 0")
        for call in reversed(calls):
            sample = call.apply(lambda *each: _unchanged(*(r._argument for r in each)), sample)
        return sample, calls


def _refusal(dataset: Any, what: str) -> InputError:
    cause = f"{type(dataset).__name__} {what}, so hpcfit.cache cannot apply the transforms later"
    return InputError(cause, _FIX)


def with_stand_ins(dataset: Any) -> Any:
    """Return a shallow copy that transforms nothing."""
    bare = copy.copy(dataset)
    vars(bare).update({name: _StandIn(name) for name in _NAMES if name in vars(bare)})
    return bare


def without_transforms(dataset: Any, *, may_draw: bool) -> tuple[Any, BareReader]:
    """Return a copy that transforms nothing, and a reader that lists the skipped calls."""
    from hpcfit.caching.fill.descriptors import left_unopened
    from hpcfit.caching.identity.fingerprint import survey
    from hpcfit.caching.identity.generators import generators_kept

    kind, attributes = type(dataset).__name__, getattr(dataset, "__dict__", {})
    if not attributes.keys() & _NAMES:
        wrapper = hasattr(dataset, "dataset") or hasattr(dataset, "datasets")
        raise InputError(
            f"before_transform=True needs a dataset with a `.transform`, and {kind} has none",
            f"cache the dataset inside it, and make the {kind} of the result" if wrapper else _FIX,
        )
    bare = with_stand_ins(dataset)
    reader = BareReader(None, survey(bare).generators, may_draw=True)
    if not len(bare):
        return bare, reader._replace(calls=())
    with left_unopened(bare), generators_kept():
        if not (calls := reader.read(bare, 0)[1]):
            raise _refusal(bare, _NOT_RETURNED)
        if unset := [each.attribute for each in calls if attributes[each.attribute] is None]:
            _check_without(bare, unset)
    return bare, reader._replace(calls=calls, may_draw=may_draw)


def _check_without(bare: Any, unset: list[str]) -> None:
    """Refuse a dataset that processes a sample differently when a transform is None."""
    from hpcfit.caching.identity.generators import generators_kept
    from hpcfit.caching.identity.spot_checks import fields

    other, samples = copy.copy(bare), []
    vars(other).update(dict.fromkeys(unset))
    for each in (bare, other):
        try:
            with generators_kept():
                samples.append(fields(each[0]))
        except Exception as error:
            # A dataset that cannot be read without a transform must be getting one later.
            raise_if_from_signal_handler(error)
    if samples[1:] and samples[0] != samples[1]:
        raise _refusal(bare, f"does something else where `.{unset[0]}` is None")


def _locate(name: str, results: list[_Result], sample: Any) -> TransformCall:
    """Return the call, located by where its results are in the sample.

    Raise an error unless each result is the sample itself, or exactly one of its members.
    """
    if len(results) == 1 and results[0] is sample:
        return TransformCall(name)
    members = list(sample.items() if isinstance(sample, dict) else enumerate(sample))
    places = []
    for result in results:
        (place,) = (place for place, value in members if value is result)
        places.append(place)
    return TransformCall(name, tuple(places))
