"""A loader's events, and dispatching them to listeners."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from hpcfit.core.errors import raise_if_from_signal_handler
from hpcfit.core.notes import warn
from hpcfit.core.steps import Step
from hpcfit.runtime.hooks.log import say_once
from hpcfit.runtime.hooks.strict import raise_if_strict

if TYPE_CHECKING:
    from hpcfit.runtime.loaders.base import BatchStream, Loader


class Listener:
    """The base class of listeners, which override the events that they need.

    Events arrive in the training's thread.
    """

    purpose: str
    """What the listener does, for the warning that is shown if it fails."""

    def loader_made(self, loader: "Loader") -> None:
        """Called when a loader has been created, before its workers start."""

    def epoch_coming(self, loader: "Loader") -> None:
        """Called just before a loader starts its workers, while their number can still be set."""

    def epoch_started(self, stream: "BatchStream", seconds: float) -> None:
        """Called when an epoch has started. `seconds` is how long starting took."""

    def step_ended(self, loader: "Loader", step: Step) -> None:
        """Called after a step, before `batch_asked`.

        Steps that contain a validation are left out.
        """

    def batch_asked(self, stream: "BatchStream") -> None:
        """Called when the training asks for a batch. Time spent here is not part of any step."""

    def batch_received(self, stream: "BatchStream", wait: float) -> None:
        """Called when a batch has arrived, before `stream.batches` counts it."""

    def epoch_ended(self, stream: "BatchStream", seconds: float) -> None:
        """Called when a loader has run out of batches, which took `seconds` to find out."""

    def batch_failed(self, stream: "BatchStream", error: BaseException) -> None:
        """Called when getting a batch has raised an error, which then reaches the training."""


_EVENTS = [name for name, value in vars(Listener).items() if callable(value) and name[0] != "_"]


class Dispatcher:
    """Sends events to listeners. A listener that raises is dropped, and the training goes on."""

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
        """Call `event`, a method of Listener, on each listener that overrides it."""
        for listener, handle in self._handlers.get(event, ()):
            try:
                handle(*arguments)
            except Exception as error:
                raise_if_from_signal_handler(error)
                self.remove(listener)
                raise_if_strict(error)
                warn(f"{listener.purpose} has stopped, and the training goes on: {error!r}")


events = Dispatcher()


@contextmanager
def guarded(what: str) -> Iterator[None]:
    """Turn an error in an adapter's own code into a warning, so that the training goes on."""
    try:
        yield
    except Exception as error:
        raise_if_strict(error)
        say_once(f"{what} is not watched: {error!r}", how=warn)
