"""The dataset that `hpcfit.cache` returns.

Every spawned worker imports this file, so what only a fill or a miss needs is imported late.
"""

import copy
import operator
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing import util
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

from hpcfit.caching.codec.decoding import UnknownForm, round_trip
from hpcfit.caching.epochs import SharedEpoch
from hpcfit.caching.identity.seeded import SeededDataset
from hpcfit.caching.storage.cache_file import CacheFile
from hpcfit.caching.storage.layout import MISSING
from hpcfit.caching.storage.open_file import Store
from hpcfit.caching.transforms import TransformCall, with_stand_ins
from hpcfit.core.errors import raise_if_from_signal_handler

if TYPE_CHECKING:
    from hpcfit.caching.changes import ChangeWatch


class SampleSource(NamedTuple):
    wrapped: Any
    """The user's dataset. Under `before_transform`, `seeded` has a copy without transforms."""
    seeded: SeededDataset
    calls: tuple[TransformCall, ...]
    before_transform: bool


class CachedDataset:
    """A map-style dataset that reads from a cache. `hpcfit.cache` makes one."""

    transform: Callable[[Any], Any] | None
    _watch: "ChangeWatch | None" = None
    _bypassed = False
    """Whether the dataset has changed since it was cached, so that all reads bypass the cache."""

    def __init__(
        self,
        file: CacheFile,
        source: SampleSource,
        transforms: dict[str, Any],
        epoch: SharedEpoch | None,
    ) -> None:
        self._source, self._store, self._epoch = source, Store(file), epoch
        self._length, self._calls = source.seeded.length, source.calls
        vars(self).update(transforms)
        self._fills: list[int] = []
        # Unlike atexit, this also runs in multiprocessing's children, and after workers end.
        self._release = util.Finalize(self, _release, (self._store, self._fills), exitpriority=-1)

    @property
    def dataset(self) -> Any:
        """The wrapped dataset, or None in a pickled copy of a completely filled cache."""
        self._hand_out(None)
        return self._source.wrapped

    @property
    def set_epoch(self) -> Callable[[int], None]:
        """Read draw `epoch % epochs` from now on, in this process and in its workers."""
        if self._source.before_transform and not self._epoch:
            # timm's training script tells its sampler the epoch only if the dataset lacks this.
            raise AttributeError("set_epoch")
        return self._set_epoch

    def __getattr__(self, name: str) -> Any:
        # `__getitems__` would bypass the cache, and a setter could not change what is stored.
        if name.startswith(("_", "set_")) or self._source.wrapped is None:
            raise AttributeError(f"'CachedDataset' object has no attribute {name!r}")
        value = getattr(self._source.wrapped, name)
        if name not in self._transform_names():
            self._hand_out(value)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        wrapped = None if name.startswith("_") else self._source.wrapped
        if wrapped is None or name in self._transform_names() or not hasattr(wrapped, name):
            object.__setattr__(self, name, value)
        elif getattr(wrapped, name) is not value:
            setattr(wrapped, name, value)
            if self._watch:
                self._watch.handed_out = True
                self._watch.look(at_any_cost=True)

    def __len__(self) -> int:
        if self._watch:
            self._watch.note_length()
        return len(self._source.wrapped) if self._is_bypassed() else self._length

    def __getitem__(self, index: SupportsIndex) -> Any:
        length, slot = self._length, operator.index(index)
        if self._watch and -length <= slot < length:
            self._watch.note_read(slot)
        if bypassed := self._is_bypassed():
            length = len(self._source.wrapped)
        if not -length <= slot < length:
            raise IndexError(f"index {slot} is outside a dataset of {length} samples")
        sample = self._read_dataset(slot % length) if bypassed else self._read(slot % length)
        for call in self._calls:
            if (transform := getattr(self, call.attribute)) is not None:
                sample = call.apply(transform, sample)
        return sample

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"CachedDataset(key={self._store.file.key!r}, length={len(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        file, source = self._store.file, self._source
        state = self._store.look()
        if self._watch:
            self._watch.look()
        if bypassed := self._is_bypassed():
            source = source._replace(seeded=source.seeded._replace(dataset=None))
        elif state and state.whole:
            # Leave the dataset out, since it may be large or not pickle at all.
            seeded = SeededDataset(None, *source.seeded[1:4])
            source = source._replace(wrapped=None, seeded=seeded)
        arguments = file, source, self._transforms(), self._epoch, self._store.classes()
        return _restore, arguments, {"_bypassed": bypassed}

    def __copy__(self) -> "CachedDataset":
        return self._around(copy.copy(self._source.wrapped), lambda each: each)

    def __deepcopy__(self, memo: dict[int, Any]) -> "CachedDataset":
        try:
            wrapped = copy.deepcopy(self._source.wrapped, memo)
        except Exception as error:  # The cache's own reads have left a file open in the dataset.
            raise_if_from_signal_handler(error)
            return self._around(copy.copy(self._source.wrapped), copy.deepcopy)
        return self._around(wrapped, lambda each: copy.deepcopy(each, memo))

    def _around(self, wrapped: Any, copied: Callable[[Any], Any]) -> "CachedDataset":
        """Return a cache around a copy of the dataset, so that each can change separately."""
        source, before = self._source, self._source.seeded
        if wrapped is not None:
            stored = with_stand_ins(wrapped) if source.before_transform else wrapped
            seeded = before._replace(dataset=stored, generators=copied(before.generators))
            source = source._replace(wrapped=wrapped, seeded=seeded)
        transforms, epoch = copied(self._transforms()), copy.copy(self._epoch)
        other = _restore(self._store.file, source, transforms, epoch)
        if self._watch:
            # The copy starts from the dataset as it is now, so it would never see a missed change.
            self._watch.look(at_any_cost=True)
        other._bypassed = self._is_bypassed()
        if self._watch and not other._bypassed:
            other._watch = type(self._watch)(wrapped, self._length, self._watch.checks)
        return other

    def _hand_out(self, value: Any) -> None:
        """Schedule a check of the dataset before the next read, since the caller may change it."""
        if self._watch:
            self._watch.note_hand_out(value)

    def _is_bypassed(self) -> bool:
        if (watch := self._watch) is None:
            return self._bypassed
        if watch.due:
            watch.look()
        return watch.changed

    def _read(self, index: int) -> Any:
        slot = self._epoch.slot(index) if self._epoch else index
        try:
            sample = self._store.read(slot)
        except UnknownForm as error:
            return self._compute(slot, f"holds a {error}, which is not defined here")
        return self._compute(slot, "was removed or damaged") if sample is MISSING else sample

    def _read_dataset(self, index: int) -> Any:
        wrapped = self._source.wrapped
        if self._epoch and hasattr(wrapped, "set_epoch"):
            wrapped.set_epoch(self._epoch.draw)
        stored = with_stand_ins(wrapped) if self._source.before_transform else wrapped
        return self._source.seeded.read(stored, index)

    def _set_epoch(self, epoch: int) -> None:
        if self._epoch:
            self._epoch.set(operator.index(epoch))

    def _transform_names(self) -> list[str]:
        return [call.attribute for call in self._calls]

    def _transforms(self) -> dict[str, Any]:
        return {call.attribute: getattr(self, call.attribute) for call in self._calls}

    def _fingerprint_parts(self) -> list[Any]:
        """Return what decides the samples, for a cache whose dataset holds this one."""
        return [
            self._source.wrapped if self._is_bypassed() else self._store.file.layout.digest,
            self._transforms(),
            self._epoch and self._epoch.draw,
        ]

    def _compute(self, slot: int, trouble: str) -> Any:
        seeded = self._source.seeded
        if seeded.dataset is None:
            raise RuntimeError(
                f"hpcfit: {self._store.file.path} {trouble}, and this pickled copy of the cache "
                "has no dataset to compute from; call hpcfit.cache again"
            )
        from hpcfit.caching.identity.generators import generators_kept

        if self._watch and seeded.generators:
            self._watch.has_drawn = True
        with generators_kept(seeded.generators):
            sample = seeded.compute(slot)
        # Encode and decode the sample, so that it equals a stored one and shares nothing with the
        # dataset.
        return round_trip(sample, slot % self._length)


def _restore(
    file: CacheFile,
    source: SampleSource,
    transforms: dict[str, Any],
    epoch: SharedEpoch | None,
    classes: object = None,
) -> CachedDataset:
    """Rebuild a cached dataset. `classes` only makes unpickling import the samples' classes."""
    cached = CachedDataset(file, source, transforms, epoch)
    with suppress(OSError):
        cached._store.look()
    return cached


def _release(store: Store, fills: list[int]) -> None:
    for supervisor in fills:
        from hpcfit.caching.fill import forking

        forking.stop(supervisor, signal.SIGTERM)
    store.close()
    store.file.sweep()
    # Sweep again at exit, for the files held by workers that are terminated in the meantime.
    if not util.is_exiting():
        util.Finalize(None, store.file.sweep, exitpriority=-2)
