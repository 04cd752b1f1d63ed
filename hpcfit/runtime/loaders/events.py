"""What happens to a loader, and telling the listeners of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from hpcfit.core.notes import warn
from hpcfit.core.steps import Step
from hpcfit.runtime.hooks.strict import raise_if_strict

if TYPE_CHECKING:
    from hpcfit.runtime.loaders.base import BatchStream, Loader


class Listener:
    """It overrides the events that it needs. They come in the training's thread."""

    purpose: str
    """What stops if it fails."""

    def loader_made(self, loader: "Loader") -> None:
        """Its workers have not started."""

    def epoch_coming(self, loader: "Loader") -> None:
        """The loader is about to start its workers, whose number may still be set."""

    def epoch_started(self, stream: "BatchStream", seconds: float) -> None:
        """`seconds` is how long starting took."""

    def step_ended(self, loader: "Loader", step: Step) -> None:
        """It comes before `batch_asked`. A step with a validation inside it is left out."""

    def batch_asked(self, stream: "BatchStream") -> None:
        """Time that is spent here counts for no step."""

    def batch_received(self, stream: "BatchStream", wait: float) -> None:
        """`stream.batches` does not count this one yet."""

    def epoch_ended(self, stream: "BatchStream", seconds: float) -> None:
        """The loader had no more batches, and took `seconds` to say so."""

    def batch_failed(self, stream: "BatchStream", error: BaseException) -> None:
        """The error goes on to the training."""


_EVENTS = [name for name, value in vars(Listener).items() if callable(value) and name[0] != "_"]


class Dispatcher:
    """A listener that raises is dropped, and the training goes on."""

    def __init__(self) -> None:
        self._listeners: list[Listener] = []
        self._handlers: dict[Callable[..., None], list[tuple[Listener, Callable[..., None]]]] = {}

    def add(self, listener: Listener) -> None:
        self._use([*self._listeners, listener])

    def remove(self, listener: Listener) -> None:
        self._use([each for each in self._listeners if each is not listener])

    def _use(self, listeners: list[Listener]) -> None:
        self._listeners = listeners
        self._handlers = {
            getattr(Listener, name): [
                (each, getattr(each, name))
                for each in listeners
                if getattr(type(each), name) is not getattr(Listener, name)
            ]
            for name in _EVENTS
        }

    def emit(self, event: Callable[..., None], *arguments: Any) -> None:
        """`event` is a method of Listener."""
        for listener, handle in self._handlers.get(event, ()):
            try:
                handle(*arguments)
            except Exception as error:
                self.remove(listener)
                raise_if_strict(error)
                warn(f"{listener.purpose} has stopped, and the training goes on: {error!r}")


events = Dispatcher()


@contextmanager
def guarded(what: str) -> Iterator[None]:
    """For an adapter's own work, which must not fail the training either."""
    try:
        yield
    except Exception as error:
        raise_if_strict(error)
        _warn_once(f"{what} is not watched: {error!r}")


_warn_once = cache(warn)
