"""Measuring the memory that one more DataLoader worker would need, before adding any.

One worker loads one batch, which is then dropped. That happens in a fork with its own positions in
all open files, so the training's sampler, generators and dataset stay as they are.
"""

import gc
import json
import multiprocessing
import os
import pickle
import select
import signal
from functools import partial
from typing import Any, NoReturn

import torch
from torch.utils.data import dataloader

from hpcfit.caching.fill import descriptors, forking
from hpcfit.core import proc
from hpcfit.core.units import MIB
from hpcfit.runtime.loaders.base import NoMoreWorkers, WorkerCost

_dataloader: Any = dataloader
_MOST_SECONDS = 120
_STARTS_LOADERS = "it starts loaders itself"
# A worker that is not forked needs this much more for its own Python and torch.
_FRESH_WORKER_BYTES = 256 * MIB


def try_a_worker(loader: Any) -> WorkerCost:
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as answers:
        try:
            child = forking.fork(partial(_answer, loader, writing, os.getpid()))
        finally:
            os.close(writing)
        try:
            waiting = select.poll()
            waiting.register(answers, select.POLLIN)
            answer = answers.read(select.PIPE_BUF) if waiting.poll(1000 * _MOST_SECONDS) else b""
        finally:
            forking.stop(child, signal.SIGKILL)
    found = json.loads(answer or b'"a worker that was tried gave no batch"')
    if isinstance(found, str):
        raise NoMoreWorkers(found)
    return WorkerCost(*found)


def _answer(loader: Any, answers: int, trainer: int) -> None:
    forking.die_with(trainer)
    gc.freeze()  # Collecting one of the training's iterators here would stop its real workers.
    descriptors.unshare(descriptors.open_files().keys() - {answers})
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    try:
        found: WorkerCost | str = _load_one_batch(loader)
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2][:200] or type(error).__name__
        found = _STARTS_LOADERS if _STARTS_LOADERS in cause else f"a trial failed with {cause}"
    os.write(answers, json.dumps(found).encode())


def _load_one_batch(loader: Any) -> WorkerCost:
    context = loader.multiprocessing_context or multiprocessing
    forks = getattr(context, "get_start_method", lambda: "fork")() == "fork"
    ahead, pinned = loader.prefetch_factor or 2, loader.pin_memory
    vars(loader).update(
        num_workers=1,
        prefetch_factor=1,
        persistent_workers=False,
        pin_memory=False,
        worker_init_fn=partial(_start_worker, loader.worker_init_fn, os.getpid()),
        collate_fn=partial(_measure, loader.collate_fn),
    )
    loader.multiprocessing_context = "fork"
    iterator = _dataloader._MultiProcessingDataLoaderIter(loader)
    iterator._sampler_iter = iter(())  # The worker must not begin a second batch.
    try:
        private, piped, tensors = iterator._next_data()
    finally:
        iterator._shutdown_workers()
    # torch's allocator of pinned memory rounds each tensor up to a power of two.
    rounded = sum(1 << (size - 1).bit_length() for size in tensors) if pinned else 0
    private += 0 if forks else _FRESH_WORKER_BYTES
    return WorkerCost(private, ahead, sum(tensors), piped, rounded)


def _start_worker(own_function: Any, parent: int, number: int) -> None:
    def refuse(*args: Any) -> NoReturn:
        raise RuntimeError(_STARTS_LOADERS)

    forking.die_with(parent)
    _dataloader._BaseDataLoaderIter.__init__ = _dataloader._BaseDataLoaderIter.__next__ = refuse
    if own_function:
        own_function(number)


def _measure(collate: Any, samples: Any) -> tuple[int, int, list[int]]:
    """Return the worker's own bytes, those of the pickled batch, and those of each tensor."""
    batch, sizes = collate(samples), _BatchSizes()
    private = proc.process_memory("self").get("Private_Dirty", 0)
    sizes.dump(batch)
    return private, sizes.pickled, list(sizes.storages.values())


class _BatchSizes(pickle.Pickler):
    """Measures a batch by pickling it, which reaches all that a worker sends, in any class."""

    def __init__(self) -> None:
        self.pickled, self.storages = 0, dict[int, int]()
        super().__init__(self, pickle.HIGHEST_PROTOCOL)

    def write(self, data: Any, /) -> None:
        self.pickled += memoryview(data).nbytes

    def persistent_id(self, value: Any) -> int | None:
        """Record a storage's full size, since torch sends all of it even for a small view."""
        if not isinstance(value, torch.TypedStorage | torch.UntypedStorage):
            return None
        storage: Any = getattr(value, "_untyped_storage", value)
        self.storages[storage._cdata] = storage.nbytes()
        return 0
