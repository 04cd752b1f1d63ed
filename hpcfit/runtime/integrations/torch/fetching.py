"""Showing boost's survey where a DataLoader loads a batch, in a worker or without one."""

from typing import Any

from hpcfit.runtime.boost.survey import surveyed
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import replacing
from hpcfit.runtime.integrations import ALL_HOOKS


def adapt(module: Any, hook: InstalledHook) -> None:
    for fetcher in (module._MapDatasetFetcher, module._IterableDatasetFetcher):
        wrapper = surveyed(fetcher.fetch, lambda self: self.dataset, ALL_HOOKS, hook)
        replacing(fetcher, "fetch")(wrapper)
