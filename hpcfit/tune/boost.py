"""What the comparison with and without boost means for the user."""

from collections.abc import Iterator
from typing import Any

from hpcfit.core.notes import Note
from hpcfit.model.plan import Plan
from hpcfit.records.tuning import BoostTrial, Measurement
from hpcfit.tune.trial_job import compared_parts


def _gain(trial: BoostTrial, cpu: float) -> float:
    # If no hook served, both sides did the same work, and any difference is noise.
    return max(0.01, round(trial.plain_cpu / cpu, 2)) if trial.hooks else 1.0


def measured_keys(record: Measurement) -> dict[str, Any]:
    """Return the job keys from which `hpcfit plan` gives its advice."""
    if (trial := record.boost) is None:
        return {}
    gain = 1.0 if trial.outcome == "different" else _gain(trial, trial.later_cpu)
    # Of nested loaders, only the inner one was compared, and the outer one may still be random.
    can_cache = record.loader.kind == "torch" and not record.inner_workers
    return {"boost_gain": gain, "cacheable": trial.cacheable and can_cache}


def as_json(trial: BoostTrial | None, plan: Plan) -> dict[str, Any] | None:
    if trial is None:
        return None
    parts = compared_parts(plan)
    return {
        "parts": list(parts),
        "in_job": parts[0] in plan.job.boost,
        "hooks": list(trial.hooks),
        "batches": trial.batches,
        "comparison": trial.outcome,
        "plain_cpu_time": round(trial.plain_cpu, 6),
        "first_epoch_gain": _gain(trial, trial.first_cpu),
        "later_epochs_gain": _gain(trial, trial.later_cpu),
        "stored_share": trial.stored_share,
    }


def notes(record: Measurement) -> Iterator[Note]:
    trial = record.boost
    if trial is None:
        if record.why_no_boost and record.loader.kind != "dali":
            text = f"Boost was not measured: {record.why_no_boost}."
            yield Note("boost-not-measured", "info", text)
    elif trial.outcome == "different":
        text = "Boost changed a batch that was the same in every pass without it. Do not use boost "
        text += "for this training, and please report this as a fault of hpcfit."
        if trial.hooks:
            text += f" HPCFIT_DISABLE finds the hook, among {', '.join(trial.hooks)}."
        yield Note("boost-differs", "warning", text)
    elif trial.outcome == "unrepeatable" and trial.hooks:
        text = "Even without boost, the same seed gives other batches, so they cannot be compared. "
        text += "Look for a generator without a seed, such as np.random.default_rng(), or for use "
        yield Note("not-repeatable", "info", f"{text}of the clock or of threads.")
