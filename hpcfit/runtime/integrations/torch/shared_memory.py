"""Letting a worker reuse the shared memory of its batches.

torch makes a new file in /dev/shm for each tensor of each batch, whose pages the kernel must find,
zero and free. Here a worker keeps such a file, and sends it with a lock on it. The kernel drops
that lock once no process has the tensor any more, however it was passed on or forked.
"""

import fcntl
import mmap
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from multiprocessing import reduction
from typing import Any

import torch
from torch.multiprocessing import reductions
from torch.utils.data._utils import collate

from hpcfit.core.errors import raise_if_from_signal_handler
from hpcfit.core.units import MIB
from hpcfit.node_memory.budget import shm_has_room
from hpcfit.runtime.hooks.counts import PASSED_ON, SERVED
from hpcfit.runtime.hooks.hook import InstalledHook, Unsupported
from hpcfit.runtime.hooks.switch import boost_switch
from hpcfit.runtime.hooks.wrapping import hidden, replacing
from hpcfit.runtime.integrations.batchgenerators import in_producer
from hpcfit.runtime.integrations.torch.loader import in_worker

_torch: Any = torch
_reductions: Any = reductions
_collate: Any = collate
_LEAST_BYTES = MIB // 4
_MOST_SEGMENTS = 16
# A segment is dropped after this many allocations in a row that did not use it.
_MAX_SKIPS = 16


def _tensors_on(storage: Any) -> int:
    """Count the tensors that hold a storage in this process."""
    return int(_torch._C._storage_Use_Count(storage._cdata)) - 1


class _Segment:
    def __init__(self, size: int) -> None:
        self.storage = _torch.UntypedStorage._new_using_fd_cpu(size)
        self.fd, self.size = self.storage._share_fd_cpu_()
        self.passed_over = 0
        self._own_holders = self._holders()

    def _holders(self) -> tuple[int, int]:
        """Count the storage's tensors and Python references, since code can hold it directly."""
        return _tensors_on(self.storage), sys.getrefcount(self.storage)

    def is_free(self) -> bool:
        if self._holders() != self._own_holders:
            return False
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        fcntl.flock(self.fd, fcntl.LOCK_UN)
        return True

    def send(self) -> tuple[Any, ...]:
        """Return what torch would pickle, but with a newly opened, locked file for the receiver."""
        fd = os.open(f"/proc/self/fd/{self.fd}", os.O_RDWR)
        try:
            fcntl.flock(fd, fcntl.LOCK_SH)
            handle = reduction.DupFd(fd)
        finally:
            os.close(fd)
        return _reductions.rebuild_storage_fd, (type(self.storage), handle, self.size)


class _Segments:
    """A pool of segments, which serves only the first thread that asks for one."""

    def __init__(self, hook: InstalledHook) -> None:
        self._name, self._counts = hook.name, hook.counts()
        self.kept: list[_Segment] = []
        self._thread: int | None = None
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self.kept, self._thread = [], None

    def get(self, size: int) -> _Segment | None:
        if not boost_switch.is_on:
            return None
        if size < _LEAST_BYTES or not (in_worker() or in_producer()):
            return None
        self._thread = self._thread or threading.get_ident()
        strategy = _torch.multiprocessing.get_sharing_strategy()
        if self._thread != threading.get_ident() or strategy != "file_descriptor":
            self._counts.add((self._name, PASSED_ON, "another thread or sharing strategy"))
            return None
        found = next((each for each in self.kept if each.size == size and each.is_free()), None)
        for each in self.kept:
            each.passed_over = 0 if each is found else each.passed_over + 1
        # Where batches vary in size, a free segment would only hold memory.
        self.kept = [
            each
            for each in self.kept
            if each.passed_over < _MAX_SKIPS and (found or each.size == size or not each.is_free())
        ]
        if found:
            self._counts.add((self._name, SERVED, ""), 1, int(size * _new_memory_cost()))
        elif len(self.kept) < _MOST_SEGMENTS and shm_has_room(_MOST_SEGMENTS * size):
            self.kept = [*self.kept, found := _Segment(size)]
            self._counts.add((self._name, PASSED_ON, "no free memory of that size yet"))
        else:
            self._counts.add((self._name, PASSED_ON, "no room to keep more"))
        return found


@cache
def _new_memory_cost() -> float:
    """Measure how many more nanoseconds per byte new shared memory costs than reused memory."""
    zeros, times = bytes(_LEAST_BYTES), [time.thread_time_ns()]
    with mmap.mmap(-1, len(zeros)) as memory:
        for _ in range(2):
            memory[:] = zeros
            times.append(time.thread_time_ns())
    return max(0, 2 * times[1] - times[0] - times[2]) / len(zeros)


def adapt(module: Any, hook: InstalledHook) -> None:
    allocate, stack = _torch.UntypedStorage._new_shared, _collate.collate_tensor_fn.__code__
    reduce_tensor, reduce_storage = _reductions.reduce_tensor, _reductions.reduce_storage
    if not hasattr(_torch._C, "_storage_Use_Count"):
        raise Unsupported("this build of torch cannot tell whether a tensor's memory is in use")
    # A worker collates in one thread, and sends its batches from another.
    collated, moved = _Segments(hook), _Segments(hook)

    @contextmanager
    def stepping_aside() -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            # Shared memory or descriptors have run out, and torch will report that itself.
            raise_if_from_signal_handler(error)
        except Exception as error:
            hook.failed(error)

    @replacing(_torch.UntypedStorage, "_new_shared")
    def new_shared(size: int, *, device: Any = "cpu") -> Any:
        """Reuse memory only for torch's own collate function, which overwrites every byte."""
        typed = sys._getframe(1)
        if typed.f_back and typed.f_back.f_code is stack:
            with stepping_aside():
                if torch.device(device).type == "cpu" and (segment := collated.get(size)):
                    return segment.storage
        return allocate(size, device=device)

    @hidden
    def move_and_reduce(tensor: Any) -> Any:
        """Move another collate function's tensor to a segment, as torch would to new memory."""
        with stepping_aside():
            if _is_alone_in_private_memory(tensor) and (
                segment := moved.get(tensor.untyped_storage().nbytes())
            ):
                segment.storage.copy_(tensor.untyped_storage())
                layout = tensor.storage_offset(), tensor.shape, tensor.stride()
                tensor.data = tensor.new_empty(0).set_(segment.storage, *layout)
        return reduce_tensor(tensor)

    @hidden
    def send_with_lock(storage: Any) -> Any:
        for segment in (*collated.kept, *moved.kept):
            if segment.storage._cdata == storage._cdata:
                with stepping_aside():
                    return segment.send()
                segment.size = -1  # The segment is sent without a lock, so it must never be reused.
        return reduce_storage(storage)

    _torch.UntypedStorage._new_shared = staticmethod(_torch.UntypedStorage._new_shared)
    reduction.register(torch.Tensor, move_and_reduce)
    reduction.register(_torch.UntypedStorage, send_with_lock)


def _is_alone_in_private_memory(tensor: Any) -> bool:
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested:
        return False
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_inference()
    if special or tensor.is_conj() or tensor.is_neg() or any(getattr(tensor, "names", ())):
        return False
    return not tensor.is_shared() and _tensors_on(tensor.untyped_storage()) == 1
