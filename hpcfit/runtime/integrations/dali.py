"""The adapter for the PyTorch iterators of NVIDIA DALI, which loads in threads."""

import sys
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.loaders.base import BatchStream, Loader, LoaderTraits
from hpcfit.runtime.loaders.events import Listener, events, guarded
from hpcfit.runtime.loaders.registry import ByIdentity

_streams: "ByIdentity[DaliStream]" = ByIdentity()


class DaliLoader(Loader):
    """A DALI iterator. Its `workers` are the pipeline's threads."""

    def __init__(self, iterator: Any) -> None:
        self.iterator: Callable[[], Any] = weakref.ref(iterator)
        threads = sum(pipeline.num_threads for pipeline in iterator._pipes)
        self.traits = LoaderTraits("dali", "DALI", False, False, threads, True, None)
        self.batch_size = int(iterator.batch_size)

    def length(self) -> int | None:
        return len(self.iterator()) if self.iterator().size > 0 else None


class DaliStream(BatchStream):
    loader: DaliLoader

    def read_ahead(self, batches: int, until: float) -> None:
        """Do nothing, since DALI reads ahead itself and may reuse a batch's memory."""

    def with_threads(self, number: int) -> Iterator[Any]:
        own = self.loader.iterator()._pipes[0]
        options = {"batch_size": own.max_batch_size, "device_id": own.device_id}
        pipeline = sys.modules["nvidia.dali"].Pipeline.deserialize(
            own.serialize(), num_threads=number, **options
        )
        return iter(pipeline.run, None)


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    for kind in (module.DALIGenericIterator, module.DALIRaggedIterator):
        _adapt_class(kind)


def _adapt_class(kind: Any) -> None:
    make, fetch = kind.__init__, kind.__next__

    @replacing(kind, "__init__")
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        make(self, *args, **kwargs)  # The constructor already fetches a first batch.
        with guarded("a DALI iterator"):
            stream = _streams.put(self, DaliStream(DaliLoader(self)))
            events.emit(Listener.loader_made, stream.loader)

    @replacing(kind, "__next__")
    def next_batch(self: Any) -> Any:
        stream = _streams.get(self)
        return stream.take(partial(fetch, self)) if stream else fetch(self)
