"""`hpcfit.cache`: a dataset computed once, in one copy per node."""

import hashlib
import operator
import os
import sys
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any, NamedTuple, SupportsIndex

from hpcfit.caching.adoption import adopt
from hpcfit.caching.changes import ChangeWatch, Checks
from hpcfit.caching.dataset import CachedDataset, SampleSource
from hpcfit.caching.epochs import SharedEpoch
from hpcfit.caching.fill.descriptors import left_unopened
from hpcfit.caching.fill.preparing import prepare
from hpcfit.caching.fill.randomness import frozen_error
from hpcfit.caching.identity.dataset_identity import (
    DatasetIdentity,
    identify,
    redrawn_fields,
    with_own_draws,
)
from hpcfit.caching.identity.fingerprint import fingerprint, survey, texts_in
from hpcfit.caching.identity.generators import generators_kept
from hpcfit.caching.identity.named_files import named_files
from hpcfit.caching.identity.seeded import SeededDataset, key_digest
from hpcfit.caching.storage.cache_file import CacheFile
from hpcfit.caching.storage.layout import FileLayout
from hpcfit.caching.transforms import TransformCall, with_stand_ins, without_transforms
from hpcfit.core.errors import InputError
from hpcfit.node_memory.cache_dir import find_cache_dir, user_cache_dir


def cache(
    dataset: Any,
    *,
    key: str,
    transform: Callable[[Any], Any] | None = None,
    before_transform: bool = False,
    folder: str | os.PathLike[str] | None = None,
    epochs: int | None = None,
    depends_on: object = None,
) -> CachedDataset:
    """Compute each sample of a map-style dataset once, for all processes on the node.

    `key` names the samples. `transform`, the random part,
    runs on every read; `before_transform` does the same with the dataset's own `.transform`.
    `folder` keeps the cache on disk for later jobs, instead of in RAM. `epochs` stores that many
    draws of a random dataset, among which `set_epoch` chooses. `depends_on` is what tells this
    dataset from others under the key, in place of its attributes.
    """
    _check(dataset, key, transform, epochs)
    _check_before_transform(before_transform, transform)
    folder = None if folder is None else _make_folder(folder)
    may_be_random, epochs = epochs is not None, epochs and operator.index(epochs)
    if epochs == 1 and not (folder and _has_files(folder, key, len(dataset), epochs)):
        epochs = None  # A single draw has the same seeds and file with or without `epochs=1`.
    request = _Request(dataset, key, epochs, may_be_random, before_transform, depends_on)
    identity = _identify(request)
    layout = FileLayout(identity.digest, identity.seeded.slots)
    file = CacheFile(key, epochs, layout, find_cache_dir(), folder)
    if folder:
        file = _by_named_files(file, request, identity)
    user_cache_dir().sweep()
    file.sweep()
    length, calls = identity.seeded.length, getattr(identity.seeded.read, "calls", None)
    own = {"transform": transform} if calls is None else {}
    calls = (TransformCall("transform"),) if calls is None else calls
    source = SampleSource(dataset, identity.seeded, calls, before_transform)
    cached = CachedDataset(file, source, own, SharedEpoch(key, length, epochs) if epochs else None)
    try:
        if length and (supervisor := prepare(cached._store, identity)):
            cached._fills.append(supervisor)
    except BaseException:
        cached._release()
        raise
    file.cache_dir.sweep()
    digest_of = partial(_fingerprint, before_transform, identity.counters)
    is_same = partial(_is_same, request._replace(dataset=None), identity.digest)
    cached._watch = ChangeWatch(dataset, length, Checks(key, digest_of, is_same))
    return cached


class _Request(NamedTuple):
    dataset: Any
    key: str
    epochs: int | None
    may_be_random: bool
    before_transform: bool
    depends_on: object


def _identify(request: _Request) -> DatasetIdentity:
    dataset, key, epochs, may_be_random, before_transform, depends_on = request
    seeded = SeededDataset(dataset, len(dataset), epochs, key_digest(key, len(dataset), epochs))
    if before_transform:
        bare, reader = without_transforms(dataset, may_draw=may_be_random)
        seeded = seeded._replace(dataset=bare, read=reader)
    with left_unopened(seeded.dataset):
        identity = identify(seeded, depends_on)
        frozen = not epochs and bool(identity.unrepeatable or any(redrawn_fields(identity)))
    if frozen and not may_be_random:
        raise frozen_error(key, seeded.dataset)
    has_epochs = dataset._epoch if type(dataset) is CachedDataset else hasattr(dataset, "set_epoch")
    if has_epochs and not may_be_random:
        raise frozen_error(key, seeded.dataset, "the dataset has set_epoch")
    if frozen and identity.held_states and depends_on is None:
        identity = with_own_draws(identity)
    # A list's samples already exist, so reading them cannot draw random numbers.
    return identity._replace(may_be_random=may_be_random or type(dataset) in (list, tuple))


def _fingerprint(before_transform: bool, counters: Collection[Hashable], dataset: Any) -> bytes:
    return fingerprint(with_stand_ins(dataset) if before_transform else dataset, counters).digest


def _is_same(request: _Request, digest: bytes, dataset: Any, handed_out: bool) -> bool:
    if not len(dataset):
        return True  # The dataset was emptied to free its memory.
    if handed_out and request.depends_on is not None:
        return False  # `depends_on` does not cover changes made through the cached dataset.
    try:
        with generators_kept(survey(dataset).generators):
            return _identify(request._replace(dataset=dataset)).digest == digest
    except InputError:
        return False


def _has_files(folder: str, key: str, length: int, epochs: int) -> bool:
    file = CacheFile(key, epochs, FileLayout(bytes(32), length), find_cache_dir(), folder)
    return bool(file.others_under_the_key(key_digest(key, length, epochs)))


def _by_named_files(file: CacheFile, request: _Request, identity: DatasetIdentity) -> CacheFile:
    """Return the cache on disk to use. Its name changes whenever the dataset's files do."""
    if request.depends_on is None:
        texts = texts_in(identity.seeded.dataset, every_attribute=False)
    else:
        texts = texts_in(request.depends_on, every_attribute=True)
    files = named_files(texts, identity.seeded.length, file.folder or "")
    current = file
    if files.digest or request.before_transform:
        digest = hashlib.sha256(identity.digest + files.digest).digest()
        current = file._replace(layout=file.layout._replace(digest=digest))
    if os.path.exists(current.path):
        return current
    with left_unopened(identity.seeded.dataset):
        return adopt(file, identity, files) or current


def _check_before_transform(before_transform: object, transform: object) -> None:
    if not isinstance(before_transform, bool):
        raise InputError(
            f"before_transform={before_transform!r} is not True or False",
            "give a function of a sample as `transform=`",
        )
    if before_transform and transform is not None:
        raise InputError(
            "before_transform=True applies the dataset's own transform, so transform= has no place",
            "leave out `transform=`, and set `.transform` on the dataset or on the result",
        )


def _check(dataset: Any, key: object, transform: object, epochs: object) -> None:
    data = sys.modules.get("torch.utils.data")
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if not indexed or (data and isinstance(dataset, data.IterableDataset)):
        raise InputError(
            f"hpcfit.cache needs a map-style dataset, and {type(dataset).__name__} is not one",
            "give it an object with __len__ and __getitem__",
        )
    if not isinstance(key, str) or not key:
        raise InputError(f"key={key!r} is not a name", 'name the samples, like key="scans-v1"')
    if transform is not None and not callable(transform):
        raise InputError(f"transform={transform!r} is not callable", "give a function of a sample")
    whole = isinstance(epochs, SupportsIndex) and not isinstance(epochs, bool)
    if epochs is not None and not (whole and operator.index(epochs) > 0):  # type: ignore[arg-type]
        raise InputError(f"epochs={epochs!r} is not a number of draws", "give 1 or more")


def _make_folder(folder: str | os.PathLike[str]) -> str:
    path = os.path.realpath(os.path.expanduser(folder))
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the folder {path}: {error.strerror}", "give another `folder`"
        ) from None
    return path
