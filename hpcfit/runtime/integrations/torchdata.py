"""What torchdata's StatefulDataLoader needs beyond torch's adapter."""

from types import ModuleType
from typing import Any

from hpcfit.core.notes import say
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.integrations.torch.loader import loader_of, watch_epochs
from hpcfit.runtime.loaders.events import guarded


def adapt(module: ModuleType, hook: InstalledHook) -> None:
    kind = module.StatefulDataLoader
    load = kind.load_state_dict
    watch_epochs(kind)

    @replacing(kind, "load_state_dict")
    def load_state_dict(self: Any, state_dict: Any) -> None:
        # A saved state only fits the number of workers that it was saved with.
        with guarded("a StatefulDataLoader"):
            loader = loader_of(self)
            saved = len(state_dict.get("_snapshot", {}).get("_worker_snapshots", ()))
            loader.has_loaded_state = bool(state_dict)
            if hook.plan.override_workers and state_dict and saved != loader.traits.workers:
                say(f"gave a StatefulDataLoader the {saved} workers that its state was saved with")
                loader.set_workers(saved)
        load(self, state_dict)
