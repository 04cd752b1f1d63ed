"""Getting a cache ready: find it, wait for it, or fill it."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack

from hpcfit.caching.fill import forking
from hpcfit.caching.fill.descriptors import left_unopened
from hpcfit.caching.fill.filling import DONE, FAILED, HUNG, POLL_SECONDS, WRONG, Fill
from hpcfit.caching.fill.wait_budget import wait_budget
from hpcfit.caching.identity.dataset_identity import DatasetIdentity
from hpcfit.caching.identity.spot_checks import read_slots, spread, within
from hpcfit.caching.storage.cache_file import CacheFile
from hpcfit.caching.storage.open_file import Store
from hpcfit.caching.storage.writing import NO_SPACE, CacheWriter
from hpcfit.core.errors import InputError
from hpcfit.core.notes import say, warn
from hpcfit.core.units import format_size
from hpcfit.core.words import count
from hpcfit.node_memory.budget import CacheBudget

_RETRY_SECONDS = 0.1
_CHECKED_SAMPLES, _CHECK_SECONDS = 32, 0.25
_HOW_TO_SHARE = (
    "or this one's files have changed, so it gets a cache of its own; to share samples, "
    "cache the whole dataset and take a Subset of the result, "
    "or pass depends_on= if the two are equal"
)
_GOING_ON = (
    "other ranks could time out, so the training starts while the fill goes on; "
    "samples not yet stored are computed when read"
)


def prepare(store: Store, identity: DatasetIdentity) -> int | None:
    """Find the cache, fill it, or wait for another process to fill it.

    Return early if other ranks could time out. Return the pid of this process's fill if that is
    still running, and otherwise None.
    """
    file = store.file
    if (state := store.look()) and state.finished:
        share = "" if state.stored == file.layout.slots else f"{state.stored:,} of "
        size = f"{format_size(state.size)} in {file.folder or 'RAM'}"
        say(f"cache {file.key!r}: found {share}{count(file.layout.slots, 'sample')}, {size}")
        return None
    with wait_budget(file.cache_dir) as may_wait:
        announced = False
        while not _finished(store):
            with file.fill_lock() as fill_lock:
                if fill_lock is not None:
                    return None if _finished(store) else _fill(store, identity, fill_lock, may_wait)
            if not may_wait():
                say(f"cache {file.key!r}: {_GOING_ON}")
                break
            if not announced:
                say(f"cache {file.key!r}: waiting for the process that is filling it")
                announced = True
            time.sleep(_RETRY_SECONDS)
    return None


def _finished(store: Store) -> bool:
    state = store.look()
    return bool(state and state.finished)


def _fill(
    store: Store, identity: DatasetIdentity, fill_lock: int, may_wait: Callable[[], bool]
) -> int | None:
    file = store.file
    label = f"cache {file.key!r}"
    if file.folder and os.path.exists(file.path):
        warn(f"{label}: {file.path} is damaged, and is filled again")
    budget = CacheBudget(None if file.folder else file.cache_dir)
    with ExitStack() as files:

        def start() -> CacheWriter | None:
            if (fd := _open_to_fill(file)) is None:
                return None
            files.callback(os.close, fd)
            store.look()
            return CacheWriter(fd, file.layout, fill_lock, budget)

        if not (writer := start()):
            return None
        if others := file.others_under_the_key(identity.seeded.seeds):
            where = f" ({file.folder}/{others[0]})" if file.folder else ""
            say(f"{label}: another dataset has this key{where}, {_HOW_TO_SHARE}")
        if identity.unforkable:
            say(f"{label}: {identity.unforkable}")
        else:
            fill, caller = Fill(file, _with_more_samples(identity), writer), os.getpid()
            supervisor = forking.fork(lambda: fill.supervise(caller))
            if not _ends_in_time(supervisor, may_wait):
                say(f"{label}: {_GOING_ON}")
                return supervisor
            if fill.outcome == DONE:
                store.look()
                return None
            if fill.outcome not in (FAILED, HUNG, WRONG):
                raise RuntimeError(f"hpcfit: {label}: {fill.reason or 'the fill was killed'}")
            if fill.outcome == FAILED:
                fill.repeat_failure()
            if fill.outcome == WRONG:
                files.close()  # The file has been removed, and closing it frees its memory.
                writer = start()
        if writer:
            say(f"{label}: filling in the training's own process instead")
            with left_unopened(identity.seeded.dataset):
                Fill(file, identity, writer).run_here(may_wait)
    store.look()
    return None


def _open_to_fill(file: CacheFile) -> int | None:
    try:
        return file.open_to_fill()
    except OSError as error:
        place = file.folder or file.cache_dir.path
        cause = f"cache {file.key!r}: cannot write to {place}: {error.strerror}"
        if error.errno not in NO_SPACE:
            raise InputError(cause, "give a `folder` that you may write to") from None
        warn(f"{cause}; samples are computed on every read")
        return None


def _with_more_samples(identity: DatasetIdentity) -> DatasetIdentity:
    """Compute more samples here, for the fill's processes to be checked against."""
    seeded, known = identity.seeded, identity.samples
    slots = spread(seeded.slots, min(_CHECKED_SAMPLES, seeded.slots // 16))[len(known) :]
    with left_unopened(seeded.dataset):
        return identity._replace(samples=known | read_slots(seeded, within(_CHECK_SECONDS, slots)))


def _ends_in_time(supervisor: int, may_wait: Callable[[], bool]) -> bool:
    try:
        while forking.exit_code(supervisor) is None:
            if not may_wait():
                return False
            time.sleep(POLL_SECONDS)
    except BaseException:
        forking.stop(supervisor, signal.SIGTERM)
        raise
    return True
