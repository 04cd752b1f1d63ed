"""Finding out whether boost would serve a job that runs without it.

One process on the first node profiles one batch of each dataset. The time is then looked up in the
table of hooks, so a new hook needs no code here, and no library is patched.
"""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from hpcfit.core.background import start_unlisted_thread
from hpcfit.records.plan import EXACT_BOOST_PARTS, JobPlan
from hpcfit.records.survey import SURVEY, Survey, survey_file
from hpcfit.runtime import context
from hpcfit.runtime.hooks.hook import Hook, InstalledHook, Unsupported, check_hook, disabled_names
from hpcfit.runtime.hooks.strict import raise_if_strict

# A process's first batch imports modules and opens files, so the second is profiled.
_SURVEYED_BATCH = 2
_LEAST_HOOK_SHARE = 0.02
_MOST_CALL_DEPTH = 20
_batches: Counter[str] = Counter()
_running: list[Any] = []


def _stop() -> None:
    while _running:
        _running.pop().disable()


# A dataset may start workers of its own during the profiled batch.
os.register_at_fork(after_in_child=_stop)


def surveyed(
    load: Callable[..., Any],
    dataset_of: Callable[[Any], Any],
    table: Sequence[Hook],
    hook: InstalledHook,
) -> Callable[..., Any]:
    """Wrap a method that loads one batch. `dataset_of` gets the method's object."""

    def load_batch(self: Any, *args: Any, **kwargs: Any) -> Any:
        dataset = type(dataset_of(self)).__name__[:100]
        _batches[dataset] += 1
        if _batches[dataset] != _SURVEYED_BATCH or not (profiler := _start(dataset, hook)):
            return load(self, *args, **kwargs)
        try:
            return load(self, *args, **kwargs)
        finally:
            _stop()
            # A thread does the rest, so that a slow disk does not hold up the batch.
            with suppress(RuntimeError):
                start_unlisted_thread(partial(_save, dataset, profiler, table, hook.plan))

    return load_batch


def _start(dataset: str, hook: InstalledHook) -> Any:
    """Start a profiler, unless another process has taken this dataset, or a profiler is running."""
    if _running or sys.getprofile() or not hook.node_folder or context.number("SLURM_NODEID"):
        return None
    try:
        os.mkdir(f"{hook.node_folder}/survey-{dataset}")
        # This is cProfile's core. cProfile imports `profile`, which a project's own file may hide.
        from _lsprof import Profiler

        profiler = Profiler()
        profiler.enable()
        _running.append(profiler)
    except (OSError, ImportError, ValueError):
        return None
    return profiler


def _save(dataset: str, profiler: Any, table: Sequence[Hook], plan: JobPlan) -> None:
    try:
        entries = profiler.getstats()
        places: dict[str, set[Any]] = {}
        for hook in _unused_hooks(table, plan):
            places.setdefault(hook.name, set()).update(_places(hook))
        total = sum(entry.inlinetime for entry in entries) or 1
        shares = Counter({name: _longest(entries, its) / total for name, its in places.items()})
        hooks = tuple(name for name, share in shares.most_common() if share >= _LEAST_HOOK_SHARE)
        share = _seconds(entries, {place for name in hooks for place in places[name]}) / total
        survey = Survey(dataset, round(share, 3), hooks)
        SURVEY.write(survey_file(context.job_folder(), dataset), survey)
    except Exception as error:
        raise_if_strict(error)


def _unused_hooks(table: Sequence[Hook], plan: JobPlan) -> list[Hook]:
    """Return the hooks that `--boost` would add, for the releases that this process has loaded."""
    boosted, disabled = plan._replace(boost=EXACT_BOOST_PARTS), disabled_names(table)
    found = []
    for hook in table:
        added = hook.wanted(boosted) and not hook.wanted(plan) and hook.name not in disabled
        if added and any(module in sys.modules for module in hook.modules):
            with suppress(Unsupported):
                check_hook(hook)
                found.append(hook)
    return found


def _places(hook: Hook) -> set[Any]:
    """Return the code that a hook saves, as files, code objects and names of C functions."""
    places = set()
    for path in hook.speeds_up or hook.modules:
        module, _, names = path.partition(":")
        found: Any = sys.modules.get(module)
        for name in filter(None, names.split(".")):
            found = getattr(found, name, None)
        if isinstance(found, ModuleType):
            places.add(getattr(found, "__file__", None))
        elif found is not None:
            found = getattr(found, "__wrapped__", found)
            places.add(getattr(found, "__code__", None) or found.__name__)
    return places


def _is_in(code: Any, places: set[Any]) -> bool:
    if isinstance(code, str):  # A C function is `<imread>` or `<built-in method cv2.imread>`.
        return code.strip("<>").replace(".", " ").rpartition(" ")[2] in places
    return code in places or code.co_filename in places


def _longest(entries: list[Any], places: set[Any]) -> float:
    """Return the seconds of the costliest function in these places."""
    return max((float(each.totaltime) for each in entries if _is_in(each.code, places)), default=0)


def _seconds(entries: list[Any], places: set[Any]) -> float:
    """Return the seconds that were spent in these places and in what they called.

    One such place may call another, so their totals cannot be added. Instead each function's own
    time counts by the share of it that was spent on their behalf, which is passed down the calls.
    """
    inside = {entry.code: 1.0 for entry in entries if _is_in(entry.code, places)}
    totals, shares = {entry.code: entry.totaltime or 1 for entry in entries}, inside
    for _ in range(_MOST_CALL_DEPTH):
        below: defaultdict[Any, float] = defaultdict(float)
        for entry in entries:
            for call in (entry.calls or ()) if entry.code in shares else ():
                below[call.code] += shares[entry.code] * call.totaltime / totals.get(call.code, 1)
        shares = {code: min(1.0, share) for code, share in below.items()} | inside
    return float(sum(entry.inlinetime * shares.get(entry.code, 0) for entry in entries))
