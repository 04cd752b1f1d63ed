"""The adapter for torch's DataLoader."""

import os
import signal
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import current_process
from time import perf_counter
from types import ModuleType
from typing import Any

from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.loaders.base import BatchStream, Loader, LoaderTraits, Recipe, WorkerCost
from hpcfit.runtime.loaders.events import Listener, events, guarded
from hpcfit.runtime.loaders.registry import ByIdentity

_loaders: "ByIdentity[TorchLoader]" = ByIdentity()
_streams: "ByIdentity[TorchStream]" = ByIdentity()


def _data() -> Any:
    return sys.modules["torch.utils.data"]


class TorchLoader(Loader):
    def __init__(self, target: Any) -> None:
        self.target = weakref.ref(target)
        self.names_prefetch = self.has_loaded_state = False
        # torchdata's StatefulDataLoader has this attribute.
        self.saves_worker_states = hasattr(target, "next_iter_state")
        self.refresh(target)

    def refresh(self, target: Any) -> None:
        sampler = target.sampler if target.batch_sampler is None else target.batch_sampler
        # Frameworks wrap a sampler to repeat or shard it.
        sizes = (getattr(each, "batch_size", None) for each in (target, sampler))
        self.batch_size = next((size for size in sizes if type(size) is int), None)
        for name in ("batch_sampler", "sampler", "batch_sampler", "sampler"):
            sampler = getattr(sampler, name, sampler)
        ordered = isinstance(sampler, _data().SequentialSampler)
        self.traits = LoaderTraits(
            kind="torch",
            dataset=type(target.dataset).__name__[:100],
            iterable=isinstance(target.dataset, _data().IterableDataset),
            sequential=ordered or getattr(sampler, "shuffle", None) is False,
            workers=int(target.num_workers),
            persistent=bool(target.persistent_workers),
            prefetch=target.prefetch_factor,
        )

    def why_workers_are_fixed(self, declared_safe: bool) -> str | None:
        if self.has_loaded_state:
            return "a StatefulDataLoader with the workers that its state was saved with"
        if declared_safe:
            return None
        if self.traits.iterable:
            reason = "an IterableDataset's workers alone: more could repeat its samples"
        elif self.traits.workers < 2 and not self.workers_set_by:
            reason = f"num_workers={self.traits.workers} alone: the dataset may not work with more"
        else:
            return None
        return f"{reason}; --workers-are-safe says that any number gives the same samples"

    def try_a_worker(self) -> WorkerCost:
        from hpcfit.runtime.integrations.torch.trial_worker import try_a_worker

        return try_a_worker(self.target())

    def set_workers(self, workers: int) -> None:
        target: Any = self.target()
        target.num_workers = workers
        target.prefetch_factor = (target.prefetch_factor or 2) if workers else None
        self.refresh(target)

    def length(self) -> int | None:
        with suppress(TypeError, NotImplementedError):
            return len(self.target())  # type: ignore[arg-type]
        return None


class TorchStream(BatchStream):
    loader: TorchLoader

    def __init__(self, loader: TorchLoader, iterator: Any, fetch: Callable[[Any], Any]) -> None:
        super().__init__(loader)
        self._iterator: Callable[[], Any] = weakref.ref(iterator)
        self._fetch, self._kept = fetch, None

    def fetch(self) -> Any:
        return self._fetch(self._iterator())

    def worker_pids(self) -> list[int]:
        return worker_pids(self._iterator())

    def next_worker(self) -> int | None:
        iterator = self._iterator()
        if workers := getattr(iterator, "_workers", None):
            return int(workers[iterator._task_info.get(iterator._rcvd_idx, (0,))[0]].pid)
        return None

    def helper_thread(self) -> int | None:
        return getattr(getattr(self._iterator(), "_pin_memory_thread", None), "native_id", None)

    def is_loading(self) -> bool:
        return bool(getattr(self._iterator(), "_tasks_outstanding", 0))

    def stop_workers(self) -> None:
        stop_workers(self._iterator())

    def keep_loader(self) -> None:
        self._kept = self.loader.target()

    def recipe(self) -> Recipe:
        own: Any = self.loader.target()
        iterator, samples = self._iterator(), None
        if own.batch_size and not (own.drop_last or self.loader.traits.iterable):
            with suppress(TypeError, NotImplementedError):
                samples = len(own.sampler)
        for_workers = {
            "worker_init_fn": own.worker_init_fn,
            "multiprocessing_context": own.multiprocessing_context,
        }
        options = {"collate_fn": own.collate_fn, "pin_memory": own.pin_memory}
        if iterable := self.loader.traits.iterable:
            options |= {"batch_size": own.batch_size, "drop_last": own.drop_last}
        return Recipe(
            dataset=own.dataset,
            indices=None if iterable else iterator._sampler_iter,
            sampler=iterator._index_sampler,
            batched=own.batch_sampler is not None,
            options=options,
            worker_options=for_workers
            | ({} if getattr(own, "in_order", True) else {"in_order": False}),
            batch_size=own.batch_size,
            samples=samples,
            needs_workers=bool(own.timeout or any(for_workers.values())),
            names_worker_arguments=own.persistent_workers or self.loader.names_prefetch,
        )


def loader_of(target: Any) -> TorchLoader:
    """Return the Loader for a DataLoader, creating it on first sight.

    A copied or unpickled DataLoader is first seen when it is read.
    """
    if (loader := _loaders.get(target)) is None:
        loader = _loaders.put(target, TorchLoader(target))
        events.emit(Listener.loader_made, loader)
    return loader


def in_worker() -> bool:
    # Workers that are threads, as MONAI's can be, set torch's worker info for their whole process.
    return _data().get_worker_info() is not None and current_process().daemon


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    loader_class, iterator_class = module.DataLoader, module._BaseDataLoaderIter
    make, check = loader_class.__init__, loader_class.check_worker_number_rationality
    make_iterator, fetch = iterator_class.__init__, iterator_class.__next__

    @replacing(loader_class, "check_worker_number_rationality")
    def made(self: Any) -> None:
        # The constructor calls this check last, and it warns about a number of workers that a
        # listener may be about to change.
        with guarded("a DataLoader"):
            if not in_worker():
                loader_of(self)
        check(self)

    @replacing(loader_class, "__init__")
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        make(self, *args, **kwargs)
        if loader := _loaders.get(self):
            loader.names_prefetch = kwargs.get("prefetch_factor") is not None

    @replacing(iterator_class, "__init__")
    def initialise_iterator(self: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        with guarded("a DataLoader"):
            if not in_worker():
                (known := loader_of(loader)).refresh(loader)
                _streams.put(self, TorchStream(known, self, fetch))
        make_iterator(self, loader, *args, **kwargs)

    @replacing(iterator_class, "__next__")
    def next_batch(self: Any) -> Any:
        stream = _streams.get(self)
        return stream.take(partial(fetch, self)) if stream else fetch(self)

    watch_epochs(loader_class)


def take_sigterm_in_python(module: Any, hook: InstalledHook) -> None:
    """Handle a worker's SIGTERM in Python, since torch's C handler would end it on preemption."""
    set_handlers = module._set_worker_signal_handlers

    @replacing(module, "_set_worker_signal_handlers")
    def set_worker_handlers() -> None:
        set_handlers()
        # torch's handler also exits with 0 when the parent sends SIGTERM.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))


def watch_epochs(loader_class: Any) -> None:
    iterate = loader_class.__iter__

    @replacing(loader_class, "__iter__")
    def start_epoch(self: Any) -> Any:
        with guarded("a DataLoader"):
            if not in_worker():
                (loader := loader_of(self)).end_step(left_epoch=True)
                # A persistent loader keeps the workers that it has started.
                if not (self.persistent_workers and self._iterator is not None):
                    loader.refresh(self)
                    events.emit(Listener.epoch_coming, loader)
        start = perf_counter()
        iterator = iterate(self)
        if stream := _streams.get(iterator):
            stream.start_epoch(perf_counter() - start)
        return iterator


def worker_pids(iterator: Any) -> list[int]:
    return [worker.pid for worker in getattr(iterator, "_workers", ())]


def stop_workers(iterator: Any) -> None:
    if getattr(iterator, "_workers", None):
        iterator._shutdown_workers()


def wrap_fetching(wrapper: Callable[[Callable[[], Any]], Any]) -> None:
    """Make this worker load each batch through `wrapper`, which gets a function that loads it."""
    module = sys.modules["torch.utils.data._utils.fetch"]
    for fetcher in (module._MapDatasetFetcher, module._IterableDatasetFetcher):
        fetcher.fetch = lambda self, at, fetch=fetcher.fetch: wrapper(partial(fetch, self, at))


def ignore_dying_workers() -> None:
    """Stop torch from turning a worker's death into an exception in the main thread."""
    if module := sys.modules.get("torch.utils.data._utils.signal_handling"):
        vars(module)["_error_if_any_worker_fails"] = lambda: None
