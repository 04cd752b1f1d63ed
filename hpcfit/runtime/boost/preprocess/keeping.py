"""What every adapter does: find the fixed steps of a call, and fetch or else keep their result."""

import random
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from hpcfit.node_memory.store.records import Decoded, StoredRecord
from hpcfit.runtime.boost.decode.reading import HookedReader, library_build
from hpcfit.runtime.boost.preprocess import results
from hpcfit.runtime.boost.preprocess.arguments import Arguments, torch_settings
from hpcfit.runtime.boost.preprocess.libraries import Library, Unknown
from hpcfit.runtime.hooks.hook import InstalledHook, Unsupported
from hpcfit.runtime.hooks.log import say_once
from hpcfit.runtime.hooks.wrapping import hidden

# The steps lean on these. One that is not loaded with the library is identified by its absence.
_PACKAGES = ("torch", "numpy", "scipy", "nibabel", "SimpleITK", "PIL")


class Input(NamedTuple):
    """What a pipeline's fixed steps are called with."""

    data: Any
    files: list[str]
    """Every file that the steps read."""
    settings: Any = None
    """The library's own global state, as far as the result depends on it."""


class Prefix(NamedTuple):
    """The fixed steps of one call."""

    steps: Sequence[Any]
    input: Input
    arguments: Arguments
    text: tuple[list[str], str]
    """The description of the steps, and that of the input."""
    torch_settings: tuple[Any, ...]


class Preprocessor:
    """`draws` counts the calls of `torch.rand(1)` in this thread whose number a step ignored."""

    def __init__(
        self, hook: InstalledHook, package: Any, library: Library, draws: Callable[[], int] = int
    ) -> None:
        packages = [package, *filter(None, map(sys.modules.get, _PACKAGES))]
        builds = [library_build(str(each.__version__), str(each.__file__)) for each in packages]
        vectors = sys.modules["torch"].backends.cpu.get_cpu_capability()
        self._reader = HookedReader(hook, builds, vectors)
        self._library, self._draws = library, draws
        self._announced: set[tuple[str, ...]] = set()
        self._not_kept: set[tuple[str, ...]] = set()

    def find(
        self, steps: Any, input_of: Callable[[Sequence[Any], set[str]], Input | None]
    ) -> Prefix | None:
        """Return the fixed steps among `steps`, or None to leave the call to the library.

        `input_of` gets the fixed steps and the strings among their arguments. Nothing is raised.
        """
        if self._reader.is_resting() or type(steps) not in (list, tuple):
            return None
        try:
            arguments = Arguments(self._library)
            texts = arguments.of_leading(steps)
            fixed = steps[: len(texts)]
            if not fixed or (given := input_of(fixed, arguments.strings)) is None:
                return None
            if self._library.edited:
                raise Unsupported(self._library.edited)
            if self._library.is_patched():
                return None
            text = texts, arguments.of(given.data)
            return Prefix(fixed, given, arguments, text, torch_settings())
        except (Unknown, RecursionError):
            return None
        except Exception as error:
            self._reader.failed(error)
            return None

    @hidden
    def result(self, prefix: Prefix, compute: Callable[[], Any]) -> Any:
        """Return the stored result of the steps, or else call `compute`, which runs them."""
        given = prefix.input
        key = prefix.text, given.settings, prefix.torch_settings
        lookup = self._reader.look_up(lambda: (given.files, key))
        if found := lookup.fetch(partial(_rebuild, prefix.arguments)):
            result, draws = found
            for _ in range(draws):
                sys.modules["torch"].rand(1)
            return result
        before = _random_states(), self._draws()
        # The decoded files are not needed as well, unless the last result could not be kept.
        with nullcontext() if tuple(prefix.text[0]) in self._not_kept else lookup.alone():
            result = compute()
        if lookup.keep(self._describe, prefix, result, before[0], self._draws() - before[1]):
            self._announce(tuple(type(step).__name__ for step in prefix.steps))
        return result

    def _describe(self, prefix: Prefix, result: Any, states: Any, draws: int) -> Decoded | None:
        steps = tuple(prefix.text[0])
        try:
            # A step that has changed itself or its input, or drawn more, does more than return.
            again = Arguments(self._library)
            text = again.of_leading(prefix.steps), again.of(prefix.input.data)
            if text != prefix.text or _random_states() != _after_draws(states, draws):
                raise Unknown
            decoded = results.describe(result, prefix.arguments)
        except Unknown:
            self._not_kept.add(steps)
            return None
        self._not_kept.discard(steps)
        return decoded._replace(description=(decoded.description, draws))

    def _announce(self, names: tuple[str, ...]) -> None:
        if names not in self._announced:
            self._announced.add(names)
            say_once(f"boost preprocess: keeping the result of {', '.join(names)}")


def _rebuild(arguments: Arguments, record: StoredRecord) -> tuple[Any, int]:
    description, draws = record.description
    return results.rebuild(record._replace(description=description), arguments), draws


def _random_states() -> tuple[bytes, Any]:
    of_numpy = sys.modules["numpy"].random.get_state()
    others = of_numpy[1].tobytes(), of_numpy[2:], random.getstate()
    return sys.modules["torch"].get_rng_state().numpy().tobytes(), others


def _after_draws(states: tuple[bytes, Any], draws: int) -> tuple[bytes, Any]:
    torch = sys.modules["torch"]
    generator = torch.Generator()
    generator.set_state(torch.frombuffer(bytearray(states[0]), dtype=torch.uint8))
    for _ in range(draws):
        torch.rand(1, generator=generator)
    return generator.get_state().numpy().tobytes(), states[1]
