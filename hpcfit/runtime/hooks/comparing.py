"""Replacing a library's function with a kernel, and comparing the two within the job."""

import os
import random
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from hpcfit.core.errors import raise_if_from_signal_handler
from hpcfit.core.notes import warn
from hpcfit.kernels.library import Declined
from hpcfit.records import variables
from hpcfit.runtime.hooks.counts import COMPARED, PASSED_ON, SERVED, TIMED, Key, Tally, read_counts
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.strict import raise_if_strict
from hpcfit.runtime.hooks.switch import boost_switch
from hpcfit.runtime.hooks.wrapping import hidden, replacing

Call = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional and the named arguments."""

COMPARING_SHARE = 0.01
"""The share of a process's CPU time that all its kernels together spend on comparisons."""
# An image's kernels take microseconds, so most of their calls are served without any check.
_SECONDS_BETWEEN_CHECKS = 0.02
_SECONDS_BETWEEN_LOOKS_AT_JOB = 5
_QUICK_NS = 250_000_000
_NOT_SERVED = object()
# This has no state that a training could seed or a fork could copy.
_random = random.SystemRandom()
_in_use: set[str] = set()


class _Thread(threading.local):
    in_library = False
    """True while a library's function runs for a comparison, so it must not use any kernel."""
    in_kernel = False
    """True while a kernel runs. Kernels that it calls are timed and compared as part of it."""


_thread = _Thread()


class Kernel(NamedTuple):
    prepare: Callable[..., Callable[[], Any]]
    """Takes a call's arguments and returns a function that does the work.

    Both the preparation and the work may raise Declined.
    """
    examples: Callable[..., Iterable[Call]]
    """Takes the first real call's arguments, and returns small test calls of the same kind."""
    same: Callable[[Any, Any], bool]
    copy_first_argument: Callable[[Any], Any] | None = None
    """Copies the first argument, for a function that changes that argument in place."""
    first: Callable[..., None] | None = None
    """Takes a call's arguments, and does what the library does first, such as reading a file.

    Its errors go straight to the caller, since a second try might not meet them again.
    """


class Difference(Exception):
    """A kernel's result differed from the library's."""


def replace_with_kernel(owner: Any, name: str, kernel: Kernel, hook: InstalledHook) -> None:
    original = getattr(owner, name)
    checked = _CheckedKernel(original, kernel, hook)

    @replacing(owner, name)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (checked.on and boost_switch.is_on) or _thread.in_library:
            return original(*args, **kwargs)
        if kernel.first:
            kernel.first(*args, **kwargs)
        failure = None
        try:
            if (result := checked.serve((args, kwargs))) is not _NOT_SERVED:
                return result
        except Declined as reason:
            checked.counts.add((hook.name, PASSED_ON, str(reason)))
        except Exception as error:
            raise_if_from_signal_handler(error)
            failure = error
        # If the library raises too, the call itself was wrong, and the error is the library's.
        result = original(*args, **kwargs)
        if failure:
            checked.turn_off(failure)
        return result


class _CheckedKernel:
    def __init__(self, original: Callable[..., Any], kernel: Kernel, hook: InstalledHook) -> None:
        self.original, self.kernel, self.hook, self.counts = original, kernel, hook, hook.counts()
        self.on, self._tried_examples = True, False
        self._library_ns = self._speed_up = 0.0
        self._last_call_ns = self._next_check = self._next_look = 0.0
        # A marker in the job's folder reaches other nodes and attempts. One in the node's folder is
        # quicker to check.
        folders = os.environ.get(variables.JOB_DIR), hook.node_folder
        self._marks = [f"{folder}/{hook.name}.off" for folder in folders if folder]

    def serve(self, call: Call) -> Any:
        try:
            work = self.kernel.prepare(*call[0], **call[1])
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            # The function was never entered, so the call does not fit its signature.
            raise Declined("unknown arguments") from None
        if is_checked := (now := time.monotonic()) >= self._next_check:
            if self._is_off_for_the_job(now):
                self.on = False
                return _NOT_SERVED
            if not self._tried_examples:
                self._try_examples(call)
        if _thread.in_kernel:
            result, saved_ns = work(), 0
        elif is_checked and self._is_comparison_due():
            result, spent_ns = self._compare_real_call(call)
            # The caller's argument is changed in place only after the kernel and the library have
            # agreed on the result.
            result, saved_ns = work() if self.kernel.copy_first_argument else result, -spent_ns
        else:
            result, kernel_ns = _timed("in_kernel", work)
            saved_ns = int(kernel_ns * (self._speed_up - 1))
        if is_checked and not _thread.in_kernel:
            self._next_check = now + _SECONDS_BETWEEN_CHECKS
        self.counts.add((self.hook.name, SERVED, ""), 1, saved_ns)
        return result

    def _is_off_for_the_job(self, now: float) -> bool:
        marks = self._marks[-1:]
        if now >= self._next_look:
            marks, self._next_look = self._marks, now + _SECONDS_BETWEEN_LOOKS_AT_JOB
        return any(map(os.path.exists, marks))

    def _try_examples(self, call: Call) -> None:
        compared = 0
        for example in self.kernel.examples(*call[0], **call[1]):
            with suppress(Declined):
                self._compare(example, "in the trial before its first use")
                compared += 1
        if not compared:
            raise Declined("settings under which it cannot be compared")
        self._tried_examples = True
        _in_use.add(self.hook.name)
        self._read_costs()

    def _read_costs(self) -> None:
        """Learn from the comparisons of every process on the node, since workers come and go."""
        counts, name = read_counts(self.hook.node_folder), self.hook.name
        library, kernel = (counts.get(Key(name, event), Tally()) for event in (COMPARED, TIMED))
        if library.calls and kernel.nanoseconds:
            self._library_ns = library.nanoseconds / library.calls
            self._speed_up = library.nanoseconds / kernel.nanoseconds

    def _is_comparison_due(self) -> bool:
        """Compare a node's first call, and then at random, as often as the time allows."""
        now = time.process_time_ns()  # This clock restarts from 0 in a forked worker.
        elapsed = now - self._last_call_ns if now > self._last_call_ns else now
        self._last_call_ns = now
        return _random.random() * self._library_ns <= COMPARING_SHARE / len(_in_use) * elapsed

    def _compare_real_call(self, call: Call) -> tuple[Any, int]:
        """Return the library's result, and the extra nanoseconds that the comparison cost."""
        occasion, spent_ns = "on a call of the training's", 0
        result, library_ns, kernel_ns = self._compare(call, occasion)
        if not self._library_ns and library_ns < _QUICK_NS:
            # A first call mostly waits for new memory, so its time says little about the saving.
            spent_ns, result = library_ns + kernel_ns, None
            result, library_ns, kernel_ns = self._compare(call, occasion)
        self.counts.add((self.hook.name, COMPARED, ""), 1, library_ns)
        self.counts.add((self.hook.name, TIMED, ""), 1, kernel_ns)
        self._library_ns = library_ns  # This is the fallback if the node has no counts file.
        self._read_costs()
        return result, spent_ns + kernel_ns

    def _compare(self, call: Call, occasion: str) -> tuple[Any, int, int]:
        """Return the result, and the nanoseconds of the library and of the kernel."""
        (args, kwargs), copy = call, self.kernel.copy_first_argument
        ours, theirs = ((copy(args[0]), *args[1:]) if copy else args for _ in range(2))
        found, kernel_ns = _timed("in_kernel", self.kernel.prepare(*ours, **kwargs))
        expected, library_ns = _timed("in_library", self.original, *theirs, **kwargs)
        if not self.kernel.same(found, expected) or not (
            copy is None or self.kernel.same(ours[0], theirs[0])
        ):
            raise Difference(f"its result differed from the library's {occasion}")
        return expected, library_ns, kernel_ns

    def turn_off(self, error: Exception) -> None:
        self.on = False
        raise_if_strict(error)
        reason = str(error) if isinstance(error, Difference) else f"it failed with {error!r}"
        self.hook.count_as_off(reason)
        made = [made for mark in self._marks if (made := _make_mark(mark)) is not None]
        if not made or made[0]:  # Only the process that created the first, job-wide marker warns.
            warn(f"the hook {self.hook.name} is off for the rest of this job: {reason}")


@hidden
def _timed(state: str, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, int]:
    before, started = getattr(_thread, state), time.thread_time_ns()
    setattr(_thread, state, True)
    try:
        return work(*args, **kwargs), time.thread_time_ns() - started
    finally:
        setattr(_thread, state, before)


def _make_mark(path: str) -> bool | None:
    """Return whether this call has made the file, or None if it cannot be made."""
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
    except FileExistsError:
        return False
    except OSError:
        return None
    return True
