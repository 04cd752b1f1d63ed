"""Running the loader trials for a timed step, and building the record for `hpcfit tune`."""

import time
from contextlib import suppress
from functools import partial

import torch

from hpcfit.core.cgroups import usable_cores
from hpcfit.core.divide import MAX_WORKERS
from hpcfit.core.feeding import BatchCosts
from hpcfit.core.notes import say
from hpcfit.core.process_group import process_group
from hpcfit.core.units import format_time
from hpcfit.core.words import count
from hpcfit.node_memory.budget import free_shm
from hpcfit.records.plan import JobPlan, TuneConfig
from hpcfit.records.tuning import (
    BatchProfile,
    BoostTrial,
    Measurement,
    StepTime,
    TrialFailure,
    TrialResult,
    TunedLoader,
    TuneRecord,
)
from hpcfit.runtime import context
from hpcfit.runtime.hooks.strict import raise_if_strict
from hpcfit.runtime.hooks.switch import boost_switch
from hpcfit.runtime.loaders.base import BatchStream
from hpcfit.runtime.loaders.workers import workers_source
from hpcfit.runtime.tuning.boost_trial import BoostBench
from hpcfit.runtime.tuning.nested_trial import time_refills
from hpcfit.runtime.tuning.nesting import InnerLoader
from hpcfit.runtime.tuning.search import Setting, Trial, computed, estimate, merged, pick, search
from hpcfit.runtime.tuning.thread_trials import ThreadBench
from hpcfit.runtime.tuning.trials import LEAST_TURNS, WARM_TURNS, Bench

# Shares of the budget. A search takes two to six trials, and so ends long before the budget does.
_PROFILE_SHARE, _TRIAL_SHARE, _PASS_SHARE = 1 / 120, 1 / 60, 1 / 40
_DISTURBED = 1.3


def measure(
    stream: BatchStream,
    inner: InnerLoader | None,
    step: StepTime,
    shares_steps: bool,
    plan: JobPlan,
    config: TuneConfig,
    deadline: float,
) -> TuneRecord:
    loader, source = stream.loader.traits, workers_source(stream.loader, plan)
    if loader.kind == "unknown":
        return TuneRecord("unknown-loader", detail=format_time(step.wall))
    say(f"a step takes {format_time(step.wall)} without waiting for data")
    if loader.iterable and not (plan.workers_are_safe and loader.kind == "torch"):
        return TuneRecord("iterable", detail=loader.dataset)

    cores = min(usable_cores(), plan.cores_per_process)
    bench = loading = (ThreadBench if loader.kind == "dali" else Bench)(stream, step, config.budget)
    if inner:
        loading = Bench(inner.stream, step, config.budget)
        loading.recipe = inner.recipe
    epoch, seconds = bench.epoch, config.budget * _TRIAL_SHARE
    failures: dict[int, str] = {}
    try:
        profile = plain = loading.profile(config.budget * _PROFILE_SHARE)
    except Exception as error:
        if loader.workers or inner:
            raise
        failures[1] = _last_line(error)
        profile = plain = bench.profile_without_workers(config.budget * _PROFILE_SHARE)

    # A rank gets other samples in every epoch, so each node comes to read them all.
    boosting = None if failures or loader.kind == "dali" else BoostBench(loading, _ranks())
    compare = partial(_compare, boosting, plain, config)
    stored_share = 0.0
    if config.job_has_boost:
        boost, why_not = compare((deadline - time.monotonic()) / 2)
        boost_switch.is_on = True
        if boosting and not inner:
            stored_share = boosting.imitate_later_epoch()
            profile = _boosted_profile(bench, config.budget * _PROFILE_SHARE)
    prefetch = loader.prefetch or plan.loader.prefetch_factor or 2
    if inner:
        until = min(deadline, time.monotonic() + config.budget / 4)
        profile, as_it_is = time_refills(bench, inner, profile, seconds, until)
    say(f"a batch takes {format_time(profile.wall)} to load, {format_time(profile.cpu)} of it CPU")

    costs = BatchCosts(profile.cpu, profile.wall, step.cpu, step.wall)
    limits_at = partial(_limits, config, profile, epoch, plan.processes_per_node)
    limits = limits_at(prefetch)
    least = int(not bench.can_do_without_workers(source == "loader_kwargs"))
    counts = range(least, min(limits.values()) + 1)

    def run(setting: Setting) -> Trial | None:
        turn = max(1, setting.workers) * costs.period(setting.workers, cores)
        needed = profile.startup + WARM_TURNS * turn + max(seconds, LEAST_TURNS * turn)
        fits = min(limits_at(setting.prefetch).values())
        if setting.prefetch != prefetch and loader.kind != "torch":
            return None  # Only torch loaders have a prefetch factor.
        if needed > deadline - time.monotonic() or setting.workers > fits:
            return None
        try:
            trial = bench.trial(setting, seconds, deadline)
        except Exception as error:
            failures[setting.workers] = _last_line(error)
            return None
        depth = f", prefetch {setting.prefetch}" if setting.workers else ""
        say(
            f"{count(setting.workers, 'worker')}{depth}: {format_time(trial.period)} per step, "
            f"{trial.wait / trial.period:.0%} of it waiting"
        )
        return trial

    if inner:
        trials = [chosen := as_it_is._replace(setting=Setting(0, prefetch))]
    elif failures:
        trials, chosen = [], computed(costs, cores, Setting(0, prefetch))
    else:
        trials = search(costs, cores, counts, prefetch, run)
        if failures and not trials:
            raise RuntimeError(next(iter(failures.values())))
        chosen = pick(trials) if trials else estimate(costs, cores, counts, prefetch)
    if not config.job_has_boost:
        boost, why_not = compare(deadline - time.monotonic())

    batch_size, per_rank, reread = bench.epoch_shape()
    samples = per_rank and per_rank * _ranks()
    measurement = Measurement(
        cores=cores,
        on_gpu=torch.cuda.is_initialized(),  # type: ignore[no-untyped-call]
        step=step,
        loader=TunedLoader(
            loader.workers, loader.prefetch, source, batch_size, samples, shares_steps, loader.kind
        ),
        profile=profile,
        waits_on_io=costs.waits_on_io,
        limit=next((name for name, most in limits.items() if most == chosen.setting.workers), None),
        reread=reread,
        failures=tuple(TrialFailure(*failure) for failure in failures.items()),
        trials=tuple(map(_result, merged(trials))),
        chosen=_result(chosen),
        stored_share=round(stored_share, 2),
        inner_workers=inner.stream.loader.traits.workers if inner else 0,
        boost=boost,
        why_no_boost=why_not,
    )
    return TuneRecord("tuned", measurement=measurement)


def _boosted_profile(bench: Bench, seconds: float) -> BatchProfile:
    """Profile a worker under boost, and leave its stages out if timing them changes the cost.

    A hook that skips a pipeline's stages steps aside once those have timers around them.
    """
    staged, untouched = bench.profile(seconds), bench.profile(seconds, with_stages=False)
    return staged if staged.cpu < _DISTURBED * untouched.cpu else untouched._replace(handing_over=0)


def _compare(
    boosting: BoostBench | None, profile: BatchProfile, config: TuneConfig, most_seconds: float
) -> tuple[BoostTrial | None, str]:
    """Return the comparison with and without boost, or else why there is none."""
    if boosting is None:
        return None, "that needs a dataset that a DataLoader's worker can load"
    try:
        if not boosting.choose_batches(profile, config.budget * _PASS_SHARE, most_seconds):
            if config.job_has_boost:
                boosting.fill_store()  # The trials need it to imitate a later epoch.
            return None, "that needs a larger --budget"
        say("loading the same batches with and without boost")
        return boosting.compare(), ""
    except Exception as error:
        raise_if_strict(error)
        return None, f"the comparison failed with {_last_line(error)}"


def _result(trial: Trial) -> TrialResult:
    return TrialResult(*trial.setting, trial.period, max(0, trial.wait), trial.fed)


def _last_line(error: Exception) -> str:
    """Return an error's last line, since a worker's error includes its whole traceback."""
    return (str(error).strip() or repr(error)).splitlines()[-1]


def _limits(
    config: TuneConfig, profile: BatchProfile, epoch: int | None, ranks: int, prefetch: int
) -> dict[str, int]:
    """Return the most workers that each limit allows, by the limit's name."""
    queued = max(1, (prefetch + 1) * profile.batch_bytes)
    # A forked worker keeps copying the pages that it touches, so allow twice its measured memory.
    each = (config.worker_memory or 2 * profile.worker_bytes) + queued
    limits = {
        "memory": config.workers_memory // each,
        "most": MAX_WORKERS,
        "epoch": epoch or MAX_WORKERS,
    }
    with suppress(OSError):
        limits["shm"] = free_shm() // (ranks * queued)
    return {name: max(1, most) for name, most in limits.items()}


def _ranks() -> int:
    group = process_group()
    return group.get_world_size() if group else context.world_size()
