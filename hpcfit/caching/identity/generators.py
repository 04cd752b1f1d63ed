"""The random number generators of Python, numpy and torch, behind one set of functions."""

import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hpcfit.caching.codec.encoding import encode


def global_generators() -> list[Any]:
    found: list[Any] = [random.seed.__self__]  # type: ignore[attr-defined]
    if numpy := sys.modules.get("numpy"):
        found.append(numpy.random.rand.__self__)
    if torch := sys.modules.get("torch"):
        found.append(torch.default_generator)
    return found


def is_generator(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)  # SystemRandom has no state.
    if (numpy := sys.modules.get("numpy.random")) and issubclass(
        kind, (numpy.RandomState, numpy.Generator)
    ):
        return True
    torch = sys.modules.get("torch")
    return bool(torch and kind is torch.Generator and value.device.type == "cpu")


def reseed(generator: Any, seed: int) -> None:
    if hasattr(generator, "manual_seed"):
        generator.manual_seed(seed)
    elif bits := getattr(generator, "bit_generator", None):
        bits.state = type(bits)(seed).state
    else:
        try:
            generator.seed(seed)
        except TypeError:  # This is a RandomState with a non-default bit generator.
            generator.set_state(type(generator._bit_generator)(seed).state)


def get_states(generators: Iterable[Any]) -> list[Any]:
    return list(map(_get_state, generators))


def set_states(generators: Iterable[Any], states: list[Any]) -> None:
    for generator, state in zip(generators, states, strict=True):
        if isinstance(generator, random.Random):
            generator.setstate(state)
        elif hasattr(generator, "bit_generator"):
            generator.bit_generator.state = state
        else:
            generator.set_state(state)


def state_bytes(generators: Iterable[Any]) -> bytes:
    """Return bytes that change whenever a number is drawn from any of the generators."""
    return bytes(encode(get_states(generators), 0)[1])


@contextmanager
def generators_kept(held: Sequence[Any] = ()) -> Iterator[None]:
    """Put the global generators, and those given, back as they were before the block."""
    generators = [*global_generators(), *held]
    states = get_states(generators)
    try:
        yield
    finally:
        set_states(generators, states)


def _get_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if hasattr(generator, "bit_generator"):
        return generator.bit_generator.state
    if hasattr(generator, "manual_seed"):
        return generator.get_state()
    return generator.get_state(legacy=False)
