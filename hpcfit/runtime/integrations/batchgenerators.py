"""The adapter for batchgenerators' augmenters, which nnU-Net loads with."""

import itertools
import random
import weakref
from collections.abc import Callable
from functools import partial
from multiprocessing import current_process
from numbers import Integral
from types import ModuleType
from typing import Any

from hpcfit.runtime.boost.survey import surveyed
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.integrations import ALL_HOOKS
from hpcfit.runtime.loaders.base import BatchStream, Loader, LoaderTraits, Recipe
from hpcfit.runtime.loaders.events import Listener, events, guarded
from hpcfit.runtime.loaders.registry import ByIdentity

_CLASSES = ("NonDetMultiThreadedAugmenter", "MultiThreadedAugmenter", "SingleThreadedAugmenter")
_streams: "ByIdentity[AugmenterStream]" = ByIdentity()
_dice = random.Random()


def in_producer() -> bool:
    """Return whether an augmenter started this process to make its batches."""
    target = getattr(current_process(), "_target", None)
    return getattr(target, "__module__", "").startswith("batchgenerators.dataloading.")


def _generator(augmenter: Any) -> Any:
    return augmenter.generator if hasattr(augmenter, "generator") else augmenter.data_loader


class AugmenterLoader(Loader):
    def __init__(self, augmenter: Any) -> None:
        generator, workers = _generator(augmenter), getattr(augmenter, "num_processes", 0)
        # Unless the generator is infinite, each process loads its own part of an epoch.
        sharded = not getattr(generator, "infinite", False)
        name = type(generator).__name__[:100]
        self.traits = LoaderTraits("batchgenerators", name, sharded, False, workers, True, None)
        size = getattr(generator, "batch_size", None)
        self.batch_size = int(size) if isinstance(size, Integral) else None
        families = (each.__module__.partition(".")[0] for each in type(generator).__mro__)
        self.follows_variable = "nnunetv2" in families


class AugmenterStream(BatchStream):
    def __init__(self, augmenter: Any, fetch: Callable[[Any], Any]) -> None:
        super().__init__(AugmenterLoader(augmenter))
        self._augmenter: Callable[[], Any] = weakref.ref(augmenter)
        self._fetch = fetch

    def fetch(self) -> Any:
        return self._fetch(self._augmenter())

    def worker_pids(self) -> list[int]:
        return [each.pid for each in getattr(self._augmenter(), "_processes", ())]

    def next_worker(self) -> int | None:
        """Return a random worker. They all fill one queue, so any one is representative."""
        return _dice.choice(self.worker_pids() or [0]) or None

    def recipe(self) -> Recipe:
        augmenter = self._augmenter()
        batches = _Batches(_generator(augmenter), augmenter.transform)
        pin = bool(getattr(augmenter, "pin_memory", False))
        return Recipe(
            dataset=batches,
            indices=itertools.count(),
            sampler=(),
            batched=False,
            options={"collate_fn": _unchanged, "pin_memory": pin},
            worker_options={"worker_init_fn": batches.start_worker},
            batch_size=getattr(batches.dataset, "batch_size", None),
            samples=None,
            needs_workers=False,
            names_worker_arguments=False,
        )


class _Batches:
    """Presents an endless generator as a torch dataset in which every item is a batch."""

    def __init__(self, generator: Any, transform: Any) -> None:
        self.dataset, self.transform = generator, transform

    def start_worker(self, number: int) -> None:
        self.dataset.was_initialized = False
        self.dataset.set_thread_id(number)

    def __getitem__(self, index: int) -> Any:
        batch = next(self.dataset)
        return batch if self.transform is None else self.transform(**batch)


def _unchanged(batch: Any) -> Any:
    return batch


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    for name in _CLASSES:
        kind = getattr(module, name, None)
        if kind and kind.__module__ == module.__name__:
            _adapt_class(kind)


def survey(module: ModuleType, hook: InstalledHook) -> None:
    wrapper = surveyed(module.DataLoader.__next__, lambda self: self, ALL_HOOKS, hook)
    replacing(module.DataLoader, "__next__")(wrapper)


def _adapt_class(kind: Any) -> None:
    fetch = kind.__next__

    @replacing(kind, "__next__")
    def next_batch(self: Any) -> Any:
        if (stream := _streams.get(self)) is None:
            with guarded("an augmenter"):
                stream = _streams.put(self, AugmenterStream(self, fetch))
                events.emit(Listener.loader_made, stream.loader)
        return stream.take(partial(fetch, self)) if stream else fetch(self)
