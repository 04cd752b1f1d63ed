"""Reporting torch's optimizer steps and backward calls to `loaders.learning`."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from hpcfit.core.errors import raise_if_from_signal_handler
from hpcfit.runtime.hooks.hook import InstalledHook, release_of
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.loaders import learning


def watch_optimizers(module: ModuleType, hook: InstalledHook) -> None:
    torch, make = sys.modules["torch"], module.Optimizer.__init__
    # Before torch 2.3, `is_compiling` is in a private module.
    is_public = release_of(torch.version.__version__) >= [2, 3]

    def tell(watchers: list[Callable[[Any], None]], optimizer: Any, *_: Any) -> None:
        # Work inside compiled code would make it compile again at every step.
        if (torch.compiler if is_public else torch._utils).is_compiling():
            return
        try:
            for watcher in watchers:
                watcher(optimizer)
        except Exception as error:
            raise_if_from_signal_handler(error)
            watchers.clear()
            hook.failed(error)

    module.register_optimizer_step_pre_hook(partial(tell, learning.before_optimizer_step))
    module.register_optimizer_step_post_hook(partial(tell, learning.after_optimizer_step))

    if hook.plan.tuning:

        @replacing(module.Optimizer, "__init__")
        def initialise(*args: Any, **kwargs: Any) -> None:
            learning.counts.optimizers += 1
            make(*args, **kwargs)


def count_backward_calls(autograd: ModuleType, hook: InstalledHook) -> None:
    """Count backward calls, so that tune spots a training step even without a torch optimizer."""
    original = autograd.backward

    @replacing(autograd, "backward")
    def backward(*args: Any, **kwargs: Any) -> Any:
        learning.count_update(None)
        return original(*args, **kwargs)
