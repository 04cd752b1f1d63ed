"""The hooks in Python's standard library."""

import os
from types import ModuleType
from typing import Any

from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing


def watch_queues(queue: ModuleType, hook: InstalledHook) -> None:
    """Patch them from the start, since a script may bind `get` before its thread has read."""
    from hpcfit.runtime.loaders import threads

    put, get = queue.Queue.put, queue.Queue.get

    @replacing(queue.Queue, "put")
    def noting_put(self: Any, *args: Any, **kwargs: Any) -> None:
        threads.note_put(self)
        put(self, *args, **kwargs)

    @replacing(queue.Queue, "get")
    def timed_get(self: Any, *args: Any, **kwargs: Any) -> Any:
        if reader := threads.reader_for(self):
            reader.before_get()
        try:
            item = get(self, *args, **kwargs)
        except queue.Empty:
            if reader:
                reader.after_get(got_one=False)
            raise
        if reader := threads.reader_for(self):  # The first batch makes its queue known.
            reader.before_get()
            reader.after_get(got_one=True)
        return item


def shield_from_notice(signal: ModuleType, hook: InstalledHook) -> None:
    """torchrun and Lightning set handlers of their own, which would end the training."""
    from hpcfit.runtime.preemption import Shield

    set_handler, get_handler = signal.signal, signal.getsignal
    shield = Shield(set_handler)

    @replacing(signal, "signal")
    def set_behind(number: int, handler: Any) -> Any:
        return shield.set(handler) if number == signal.SIGTERM else set_handler(number, handler)

    @replacing(signal, "getsignal")
    def get_behind(number: int) -> Any:
        return shield.handler if number == signal.SIGTERM else get_handler(number)


def use_short_folder(util: ModuleType, hook: InstalledHook) -> None:
    """Move only multiprocessing's own folder. The training's files stay in TMPDIR."""
    made: list[str] = []

    @replacing(util, "get_temp_dir")
    def get_temp_dir() -> str:
        import shutil
        import tempfile

        if not made:
            parent = "/tmp" if os.access("/tmp", os.W_OK) else "/dev/shm"
            made.append(tempfile.mkdtemp(prefix="pymp-", dir=parent))
            util.Finalize(None, shutil.rmtree, (made[0], True), exitpriority=-100)
        return made[0]
