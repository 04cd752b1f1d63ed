"""Filling a cache: a supervisor process, and under it a filler for each of the job's CPUs.

The supervisor lets the fill go on when the training stops waiting for it.
"""

import errno
import gc
import mmap
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile

from hpcfit.caching.codec.encoding import EncodedSample, encode
from hpcfit.caching.fill import forking
from hpcfit.caching.fill.descriptors import open_files, unshare
from hpcfit.caching.fill.progress import ProgressBar
from hpcfit.caching.fill.randomness import RandomnessCheck
from hpcfit.caching.identity.dataset_identity import DatasetIdentity
from hpcfit.caching.identity.generators import generators_kept, state_bytes
from hpcfit.caching.identity.spot_checks import fields
from hpcfit.caching.storage.cache_file import CacheFile
from hpcfit.caching.storage.layout import CacheReader
from hpcfit.caching.storage.writing import CacheWriter
from hpcfit.core.cpulist import MAX_CPUS
from hpcfit.core.notes import say, warn
from hpcfit.core.units import format_size, format_time
from hpcfit.core.words import count
from hpcfit.node_memory.budget import CacheFull
from hpcfit.node_memory.locks import remove

POLL_SECONDS = 0.02
HUNG_SECONDS = 30.0
# These are the outcomes of a fill. FAILED: a sample raised. HUNG: the forked processes hang. WRONG:
# they compute other samples than the caller does. BROKEN: anything else went wrong.
RUNNING, FULL, FAILED, HUNG, WRONG, BROKEN, DONE = range(7)
_NEXT, _OUTCOME, _SLOT, _COUNTS = range(4)
_TEXT = 1024


class _Abandoned(Exception):
    """The fill is ending, so the chunk at hand is dropped."""


def _hang_detector() -> Callable[[list[int], int], bool]:
    """Return a function that tests whether all fillers have been waiting for a lock for long.

    That happens when a lock was held at the moment of the fork.
    """
    seen: object = None
    polls = 0  # Count polls, since a clock would keep running while the job is suspended.

    def hung(running: list[int], computed: int) -> bool:
        nonlocal seen, polls
        waits = list(takewhile(bool, map(forking.lock_wait, running)))
        stuck = bool(running) and len(waits) == len(running) and seen == (computed, waits)
        seen, polls = (computed, waits), polls + 1 if stuck else 0
        return polls * POLL_SECONDS > HUNG_SECONDS

    return hung


class Fill:
    """Holds what the processes of a fill share."""

    def __init__(self, file: CacheFile, identity: DatasetIdentity, writer: CacheWriter) -> None:
        self._file, self._identity, self._writer = file, identity, writer
        self._seeded = identity.seeded
        check = RandomnessCheck(file.key, identity.seeded, identity.idle_generators)
        self._compute = self._seeded.compute if identity.may_be_random else check.compute
        self._label = f"cache {file.key!r}"
        self._chunks = writer.missing_chunks()
        self._text = mmap.mmap(-1, _TEXT)
        self._board = memoryview(mmap.mmap(-1, 8 * (_COUNTS + MAX_CPUS))).cast("q")

    @property
    def outcome(self) -> int:
        return self._board[_OUTCOME]

    @property
    def reason(self) -> str:
        return self._text[:].rstrip(b"\0").decode(errors="replace")

    def repeat_failure(self) -> None:
        """Compute the sample that failed again, so that its own error is raised in the caller."""
        with generators_kept(self._seeded.generators):
            self._encoded(self._board[_SLOT])

    def supervise(self, caller: int) -> None:
        gc.freeze()  # The fork must not collect the training's garbage, such as CUDA tensors.
        inherited = open_files().keys() - {self._writer.fd, self._writer.fill_lock}
        # Do this before forking, or OpenBLAS would start its threads in every filler.
        forking.use_one_thread()
        processes = min(forking.use_the_jobs_cpus(), len(self._chunks))
        progress, supervisor = self._progress(), os.getpid()
        idle_states = state_bytes(self._identity.idle_generators)

        def filler(number: int) -> None:
            forking.die_with(supervisor)
            unshare(inherited)
            known = list(self._identity.samples)
            with suppress(_Abandoned):
                # Check a known sample first, so that a fill that is always wrong stores nothing.
                self._checked(known[number % len(known)], idle_states)
                self._work(number, partial(self._checked, idle_states=idle_states))

        running = [forking.fork(partial(filler, number)) for number in range(processes)]
        # On SIGTERM, outlive the fillers, so that their locks are gone when the caller cleans up.
        stopped: list[int] = []
        signal.signal(signal.SIGTERM, lambda number, frame: stopped.append(number))
        hung = _hang_detector()
        while running and self.outcome in (RUNNING, FULL):
            time.sleep(POLL_SECONDS)
            if stopped or os.getppid() != caller:
                break
            self._reap(running)
            computed = sum(self._board[_COUNTS : _COUNTS + processes])
            progress.show(computed, os.fstat(self._writer.fd).st_size)
            if hung(running, computed):
                self._end(HUNG, "the dataset hangs in a forked process")
        for pid in running:
            forking.stop(pid, signal.SIGKILL)
        progress.clear()
        if running and self.outcome in (RUNNING, FULL):
            return
        if self.outcome == WRONG:
            self._writer.withdraw_chunks()
            remove(self._file.filling_path)
        self._conclude(progress, processes)
        if self.outcome != DONE:
            warn(f"{self._label}: the fill stopped: {self.reason}")

    def run_here(self, may_wait: Callable[[], bool]) -> None:
        """Fill in the calling process, for a dataset that does not survive a fork."""
        progress = self._progress()

        def encoded(slot: int) -> EncodedSample:
            progress.show(self._board[_COUNTS], os.fstat(self._writer.fd).st_size)
            if not may_wait():
                self._end(FULL, "other ranks cannot wait longer")
                raise _Abandoned
            return self._encoded(slot)

        held = self._seeded.generators + self._identity.idle_generators
        with suppress(_Abandoned), generators_kept(held):
            self._work(0, encoded)
        progress.clear()
        self._conclude(progress, 1)

    def _reap(self, running: list[int]) -> None:
        for pid in list(running):
            if (code := forking.exit_code(pid)) is not None:
                running.remove(pid)
            if code:
                cause = f"got signal {-code}" if code < 0 else f"exited with status {code}"
                self._end(BROKEN, f"a fill process {cause}")

    def _progress(self) -> ProgressBar:
        layout = self._file.layout
        return ProgressBar(self._label, CacheReader(self._writer.fd, layout).stored(), layout.slots)

    def _end(self, outcome: int, reason: str, slot: int = 0) -> None:
        with self._writer.exclusive():
            if self.outcome == RUNNING or (self.outcome == FULL and outcome != FULL):
                self._text[:] = reason.encode(errors="replace")[:_TEXT].ljust(_TEXT, b"\0")
                self._board[_SLOT], self._board[_OUTCOME] = slot, outcome

    def _encoded(self, slot: int) -> EncodedSample:
        return encode(self._compute(slot), slot % self._seeded.length)

    def _checked(self, slot: int, idle_states: bytes) -> EncodedSample:
        """Compute a sample in a filler, and end the fill unless it can be trusted."""
        index, known = slot % self._seeded.length, self._identity.samples.get(slot)
        try:
            sample = self._compute(slot)
            encoded = encode(sample, index)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            if isinstance(error, OSError) and error.errno in (errno.EBADF, errno.ENOTSOCK):
                cause = "it uses a pipe or socket, which forked processes cannot share"
            self._end(FAILED, f"dataset[{index}]: {cause}", slot)
            raise _Abandoned from None
        idle = self._identity.idle_generators
        if known is not None and fields(sample) != known:
            self._end(WRONG, f"dataset[{index}] differs in a forked process")
        elif idle and self._ends_a_chunk(slot) and state_bytes(idle) != idle_states:
            self._end(WRONG, "the dataset draws from a generator that each fork has a copy of")
        else:
            return encoded
        raise _Abandoned

    def _ends_a_chunk(self, slot: int) -> bool:
        layout = self._file.layout
        return (slot + 1) % layout.chunk_size == 0 or slot + 1 == layout.slots

    def _work(self, number: int, encoded: Callable[[int], EncodedSample]) -> None:
        layout = self._file.layout

        def samples(first: int) -> Iterator[EncodedSample]:
            for slot in range(first, min(first + layout.chunk_size, layout.slots)):
                sample = encoded(slot)
                self._board[_COUNTS + number] += 1
                yield sample

        while self.outcome == RUNNING:
            with self._writer.exclusive():
                position = self._board[_NEXT]
                self._board[_NEXT] += 1
            if position >= len(self._chunks):
                return
            chunk = self._chunks[position]
            try:
                self._writer.write_chunk(chunk, samples(chunk * layout.chunk_size))
            except CacheFull as full:
                self._end(FULL, str(full))

    def _conclude(self, progress: ProgressBar, processes: int) -> None:
        if self.outcome not in (RUNNING, FULL):
            return
        layout, folder = self._file.layout, self._file.folder
        stored = CacheReader(self._writer.fd, layout).stored()
        if stored < layout.slots and self.outcome == RUNNING:
            self._end(BROKEN, "a fill process ended early")
            return
        try:
            self._writer.finish(stored)
            # Seal only if this fill wrote every chunk. An earlier fill's are unverified.
            if not folder and len(self._chunks) == layout.chunks:
                self._writer.seal()
            if stored == layout.slots:
                self._file.publish()
        except OSError as error:
            warn(f"{self._label} was not saved in {folder}: {error.strerror}")
        else:
            size = f"{format_size(os.fstat(self._writer.fd).st_size)} in {folder or 'RAM'}"
            if stored == layout.slots:
                effort = f"{format_time(progress.seconds)} by {count(processes, 'process')}"
                say(f"{self._label}: {count(stored, 'sample')}, {size}, filled in {effort}")
            else:
                warn(
                    f"{self._label} holds {stored:,} of {count(layout.slots, 'sample')} ({size}), "
                    f"as {self.reason}; the rest are computed on every read"
                )
        self._board[_OUTCOME] = DONE
