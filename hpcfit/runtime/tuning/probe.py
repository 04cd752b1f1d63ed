"""Watching the script's first steps, and taking over from it once they are timed."""

import atexit
import math
import os
import time
import traceback
import warnings
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from hpcfit.core.notes import say
from hpcfit.core.steps import Step, StepTotals, training_loader
from hpcfit.records import variables
from hpcfit.records.plan import JobPlan, TuneConfig
from hpcfit.records.tuning import PROGRESS, ScriptProgress, TuneRecord
from hpcfit.runtime import context
from hpcfit.runtime.hooks.imports import after_import
from hpcfit.runtime.hooks.switch import boost_switch
from hpcfit.runtime.loaders import learning
from hpcfit.runtime.loaders.base import BatchStream, Loader, clock
from hpcfit.runtime.loaders.events import Listener, events
from hpcfit.runtime.tuning import ending, script
from hpcfit.runtime.tuning.guard import is_guarded
from hpcfit.runtime.tuning.nesting import Nesting
from hpcfit.runtime.tuning.steps import BATCHES_TO_TIME, enough, evened, typical

# However small the budget, importing torch and then setting up may each take this long.
_START_SECONDS = 30


@dataclass
class LoaderUse:
    """What the script has done with one loader."""

    totals: StepTotals
    steps: list[Step] = field(default_factory=list)
    passes: int = 0
    """How many times the loader was read to its end."""
    began: float | None = None
    """When the loader's first step ended, which starts the time budget."""
    has_read_ahead: bool = False


def start_tuning(plan: JobPlan, config: TuneConfig) -> None:
    # Both warnings are caused by the tuning, and not by the script.
    warnings.filterwarnings("ignore", "This DataLoader will create|resource_tracker: There appear")
    if not is_guarded():
        say("tune stops, since the script's Python has lost LD_PRELOAD, which guards your files")
        os._exit(1)
    # Importing this installs the hook that guards compiled modules, before any of them is loaded.
    import_module("importlib.machinery")
    probe, to_start = Probe(plan, config), max(config.budget, _START_SECONDS)
    # Otherwise an ancestor process already watches for hangs.
    if variables.TUNE_STARTED not in os.environ:
        ending.allow(to_start)
        ending.watch(lambda: probe.progress)

    def on_torch_import(torch: ModuleType) -> None:
        os.environ[variables.TUNE_STARTED] = "1"
        ending.allow(to_start)

    after_import("torch", on_torch_import)
    clock.precise = True
    # Boost waits for the comparison, which needs an empty store and a dataset that it has not met.
    boost_switch.is_on = False
    events.add(probe.nesting)
    events.add(probe)


class Probe(Listener):
    purpose = "tuning"

    def __init__(self, plan: JobPlan, config: TuneConfig) -> None:
        self.plan, self.config = plan, config
        self.progress, self.nesting = ScriptProgress(), Nesting()
        self.uses: weakref.WeakKeyDictionary[Loader, LoaderUse] = weakref.WeakKeyDictionary()
        self.streams: weakref.WeakSet[BatchStream] = weakref.WeakSet()
        self.training: weakref.WeakSet[Loader] = weakref.WeakSet()

    def loader_made(self, loader: Loader) -> None:
        self.uses[loader] = LoaderUse(StepTotals(loader.traits.sequential))
        if not self.progress.made_loader:
            self.progress = ScriptProgress(made_loader=True)
            ending.watch(lambda: self.progress)
            atexit.register(self._record_progress)

    def _record_progress(self) -> None:
        if context.is_first_rank():
            with suppress(OSError):
                PROGRESS.write(context.job_folder().tune_progress, self.progress)

    def epoch_started(self, stream: BatchStream, seconds: float) -> None:
        stream.keep_loader()  # `iter(DataLoader(…))` alone would not keep the loader alive.
        self.streams.add(stream)
        use = self.uses[stream.loader]
        use.has_read_ahead = False
        use.began = use.began if use.totals.learning_steps else None

    def step_ended(self, loader: Loader, step: Step) -> None:
        # What follows a look at one batch is not a step, even where it tries the model out.
        if not (step.left_epoch or loader in self.nesting.inner):
            use = self.uses[loader]
            use.steps.append(step)
            use.totals = use.totals.plus(step)

    def batch_asked(self, stream: BatchStream) -> None:
        ending.allow(self.config.budget)
        if self._trains_from(stream.loader):
            self._after_step(stream, self.uses[stream.loader])

    def batch_received(self, stream: BatchStream, wait: float) -> None:
        ending.allow(self.config.budget)
        self.uses[stream.loader].passes += stream.batches + 1 == stream.loader.length()
        self.progress = self.progress._replace(batches=self.progress.batches + 1)

    def epoch_ended(self, stream: BatchStream, seconds: float) -> None:
        ending.allow(self.config.budget)

    def _trains_from(self, loader: Loader) -> bool:
        use = self.uses[loader]
        if use.totals.learning_steps:
            # Once chosen, the training loader stays the same while it exists.
            if not self.training:
                totals = {each: its.totals for each, its in self.uses.items()}
                self.training.add(training_loader(totals) or loader)
            return loader in self.training
        if not use.steps or learning.counts.updates or not learning.gradients_enabled():
            return False
        # Nothing has updated the model yet. Take this for a validation or statistics pass, unless
        # the script shows no better candidate or keeps coming back to this loader.
        better = loader.traits.sequential and not all(each.traits.sequential for each in self.uses)
        recent = use.steps[-BATCHES_TO_TIME:]
        only_sums = any(step.compute < step.compute_cpu + 0.0005 for step in recent)
        expected = learning.counts.optimizers or (only_sums and script.mentions_training())
        return not (better or (expected and use.passes < 2))

    def _after_step(self, stream: BatchStream, use: LoaderUse) -> None:
        steps = evened(use.steps)
        self.progress = self.progress._replace(steps=len(steps))
        use.began = use.began or time.monotonic()
        left = use.began + self.config.budget / 2 - time.monotonic()
        # The last batch is held back: Lightning would go on to save without asking again.
        spare = (stream.loader.length() or math.inf) - 1 - stream.batches
        first = context.is_first_rank()
        done = enough(steps, left) if first else os.path.exists(context.job_folder().tune_trials)
        if done or spare <= 0:
            self._take_over(stream, use, steps)
        if not use.has_read_ahead:
            use.has_read_ahead = True
            if first:
                say("timing the script's step")
            # With batches read ahead, a step does not wait for another rank's data either.
            until = time.monotonic() + left / 3
            stream.read_ahead(int(min(spare, BATCHES_TO_TIME)), until)
            script.let_workers_rest(stream.worker_pids(), until)

    def _take_over(self, stream: BatchStream, use: LoaderUse, steps: list[Step]) -> NoReturn:
        events.remove(self)
        while not context.is_first_rank():
            time.sleep(60)  # Sleep until the watching thread sees rank 0's result and exits.
        try:
            from hpcfit.runtime.tuning.measure import measure

            self.progress = self.progress._replace(in_trials=True)
            Path(context.job_folder().tune_trials).touch()
            others = (each.steps for each in self.uses.values() if each is not use)
            shares_steps = any(each and each[-1].learned for each in others)
            inner = self.nesting.inner_of.get(stream.loader)
            # The script's dataset still needs the workers of a loader inside it.
            for each in [each for each in self.streams if each.loader not in self.nesting.inner]:
                # Holding the lock blocks the stream's background reader.
                each.reader.lock.acquire(timeout=self.config.budget)
                ending.remember(each.worker_pids())
                each.stop_workers()
            deadline = (use.began or 0) + self.config.budget
            step = typical(steps)
            result = measure(stream, inner, step, shares_steps, self.plan, self.config, deadline)
        except KeyboardInterrupt:
            result = TuneRecord("interrupted")
        except BaseException as error:
            traceback.print_exc()
            result = TuneRecord("error", detail=repr(error))
        ending.conclude(result)
