"""Noticing a dataset that fills itself from a DataLoader of its own, as TorchIO's Queue does."""

import weakref

from hpcfit.runtime.loaders.base import BatchStream, Loader, Recipe
from hpcfit.runtime.loaders.events import Listener


class InnerLoader:
    """A loader with workers that is read while another one loads a batch."""

    def __init__(self, stream: BatchStream) -> None:
        # Take the recipe now, since the dataset may drop its iterator after each refill.
        recipe = stream.recipe()
        own_indices = None if recipe.indices is None else iter(recipe.sampler)
        self.stream = stream
        self.recipe: Recipe = recipe._replace(indices=own_indices)
        self.batches = 0
        """The batches that it has given, counting the loaders that are made in its place."""


class Nesting(Listener):
    purpose = "looking for nested loaders"

    def __init__(self) -> None:
        self.inner_of: weakref.WeakKeyDictionary[Loader, InnerLoader] = weakref.WeakKeyDictionary()
        self.inner: weakref.WeakSet[Loader] = weakref.WeakSet()
        self._outer: BatchStream | None = None

    def batch_asked(self, stream: BatchStream) -> None:
        traits = stream.loader.traits
        if traits.kind != "torch":
            return
        if self._outer is None:
            self._outer = None if traits.workers or traits.iterable else stream
        elif stream is not self._outer:
            self.inner.add(stream.loader)
            if traits.workers and self._outer.loader not in self.inner_of:
                self.inner_of[self._outer.loader] = InnerLoader(stream)

    def batch_received(self, stream: BatchStream, wait: float) -> None:
        inner = self._outer and self.inner_of.get(self._outer.loader)
        if inner and stream.loader.traits == inner.stream.loader.traits:
            inner.batches += 1
        self._answered(stream)

    def epoch_ended(self, stream: BatchStream, seconds: float) -> None:
        self._answered(stream)

    def batch_failed(self, stream: BatchStream, error: BaseException) -> None:
        self._answered(stream)

    def _answered(self, stream: BatchStream) -> None:
        if stream is self._outer:
            self._outer = None
