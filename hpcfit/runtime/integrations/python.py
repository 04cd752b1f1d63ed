"""The hooks in Python's standard library."""

import os
import sys
from types import ModuleType
from typing import Any

from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing

_RANK_VARIABLES = {"RANK", "LOCAL_RANK", "GROUP_RANK", "SLURM_PROCID", "SLURM_LOCALID"}
# These look the rank up for their logs, or for a process group that they would form.
_LOOK_UP_RANKS = ("hpcfit", "torch", "wandb", "transformers", "accelerate", "deepspeed")


def _is_pythons(frame: Any) -> bool:
    return frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc")


def watch_rank(module: ModuleType, hook: InstalledHook) -> None:
    """Notice whether the program looks its rank up, and stop its duplicates if it does not."""
    from hpcfit.runtime.loaders.learning import before_optimizer_step
    from hpcfit.runtime.placement import duplicates

    get = module._Environ.__getitem__

    @replacing(module._Environ, "__getitem__")
    def get_variable(self: Any, name: Any) -> Any:
        if type(name) is str and name in _RANK_VARIABLES:
            frame: Any = sys._getframe(1)
            while frame.f_code.co_name in ("get", "getenv") and _is_pythons(frame) and frame.f_back:
                frame = frame.f_back
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            # Python's own modules only copy the whole environment.
            if not (_is_pythons(frame) or package in _LOOK_UP_RANKS):
                duplicates.uses_rank |= "lightning" not in package
        return get(self, name)

    before_optimizer_step.append(duplicates.DuplicateCheck())


def watch_queues(queue: ModuleType, hook: InstalledHook) -> None:
    """Time the training's waits in `Queue.get`.

    Queues are patched from the start, since a script may bind `get` before its thread has read a
    batch.
    """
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
        # The queue is only recognised once its first batch is put in.
        if reader := threads.reader_for(self):
            reader.before_get()
            reader.after_get(got_one=True)
        return item


def shield_from_notice(signal: ModuleType, hook: InstalledHook) -> None:
    """Keep the SIGTERM that announces preemption away from the training's handlers.

    torchrun and Lightning set handlers of their own, which would end the training.
    """
    from hpcfit.runtime.requeue.preemption import Shield

    set_handler, get_handler = signal.signal, signal.getsignal
    shield = Shield(set_handler)

    # The parameters have the names of Python's own, since a caller may use them.
    @replacing(signal, "signal")
    def set_behind(signalnum: int, handler: Any) -> Any:
        if signalnum == signal.SIGTERM:
            return shield.set(handler)
        return set_handler(signalnum, handler)

    @replacing(signal, "getsignal")
    def get_behind(signalnum: int) -> Any:
        return shield.handler if signalnum == signal.SIGTERM else get_handler(signalnum)


def use_short_folder(util: ModuleType, hook: InstalledHook) -> None:
    """Give multiprocessing a temporary folder with a short path. Other files stay in TMPDIR."""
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


def guard_extensions(machinery: ModuleType, hook: InstalledHook) -> None:
    """Extend tune's file guard to each compiled module as it is loaded."""
    from hpcfit.runtime.tuning.guard import guard_direct_calls

    create = machinery.ExtensionFileLoader.create_module

    @replacing(machinery.ExtensionFileLoader, "create_module")
    def create_module(self: Any, spec: Any) -> Any:
        module = create(self, spec)
        guard_direct_calls(spec.origin)
        return module
