"""Finding out whether boost would serve a job that runs without it.

One process on the first node profiles a few batches of each dataset. The time is then looked up in
the table of hooks, so a new hook needs no code here.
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

# A process's first batch imports modules and opens files. Several later ones are profiled, since
# a costly augmentation may be drawn for only a few samples.
_FIRST_BATCH, _LAST_BATCH = 2, 9
_LEAST_HOOK_SHARE = 0.02
_MOST_CALL_DEPTH = 20
_batches: Counter[str] = Counter()
_profilers: dict[str, Any] = {}
_running: list[Any] = []


def _stop() -> None:
    while _running:
        _running.pop().disable()


# A dataset may start workers of its own during a profiled batch.
os.register_at_fork(after_in_child=_stop)
os.register_at_fork(after_in_child=_profilers.clear)


def surveyed(
    load: Callable[..., Any],
    dataset_of: Callable[[Any], Any],
    table: Sequence[Hook],
    hook: InstalledHook,
) -> Callable[..., Any]:
    """Wrap a method that loads one batch. `dataset_of` gets the method's object."""

    def load_batch(self: Any, *args: Any, **kwargs: Any) -> Any:
        dataset = type(dataset_of(self)).__name__[:100]
        number = _batches[dataset] = _batches[dataset] + 1
        if number == _FIRST_BATCH:
            _claim(dataset, hook)
        profiler: Any = _profilers.get(dataset)
        if number > _LAST_BATCH or not _start(profiler):
            return load(self, *args, **kwargs)
        try:
            return load(self, *args, **kwargs)
        finally:
            _stop()
            # Save early too, since the worker may end first. A thread spares the batch a slow disk.
            if number in (_FIRST_BATCH, _LAST_BATCH):
                save = partial(_save, dataset, profiler.getstats(), table, hook.plan)
                with suppress(RuntimeError):
                    start_unlisted_thread(save)

    return load_batch


def _claim(dataset: str, hook: InstalledHook) -> None:
    """Make this process the one that profiles the dataset, unless another already is."""
    if hook.node_folder and not context.number("SLURM_NODEID"):
        with suppress(OSError, ImportError, ValueError):
            os.mkdir(f"{hook.node_folder}/survey-{dataset}")
            # This is cProfile's core. cProfile imports `profile`, which a project's file may hide.
            from _lsprof import Profiler

            _profilers[dataset] = Profiler()


def _start(profiler: Any) -> bool:
    """Start profiling, unless the training or an outer loader has a profiler running."""
    if profiler is None or _running or sys.getprofile():
        return False
    try:
        profiler.enable()
    except ValueError:  # From Python 3.12 on, this is how another profiler shows.
        return False
    _running.append(profiler)
    return True


def _save(dataset: str, entries: list[Any], table: Sequence[Hook], plan: JobPlan) -> None:
    try:
        places: dict[str, set[Any]] = {}
        for hook in _unused_hooks(table, plan):
            places.setdefault(hook.name, set()).update(_places(hook))
        total = sum(entry.inlinetime for entry in entries) or 1
        shares = Counter({name: _longest(entries, its) / total for name, its in places.items()})
        hooks = tuple(name for name, share in shares.most_common() if share >= _LEAST_HOOK_SHARE)
        share = _seconds(entries, {place for name in hooks for place in places[name]}) / total
        survey = Survey(dataset, round(share, 3), hooks)
        SURVEY.write(survey_file(context.job_folder(), dataset), survey)
    except OSError:
        pass  # The recorder says so once if the job's disk is full.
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
