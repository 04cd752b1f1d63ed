"""The probe's record as a result: the job's new keys, and what the user should know of them."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from hpcfit.core.notes import Note
from hpcfit.core.units import KIB, exact_size, format_time
from hpcfit.core.words import count
from hpcfit.model.job import Job
from hpcfit.model.plan import Plan
from hpcfit.records.tuning import Measurement, StageTime, TunedLoader
from hpcfit.solver.training import feeding_notes
from hpcfit.tune import boost

JSON_VERSION = 1
Keys = dict[str, Any]
# A stage is costly if it takes at least `_COSTLY` of a batch's CPU time. It shrinks a sample if its
# output is at most `_SHRINKS` of its input.
_COSTLY, _SHRINKS = 0.1, 0.5
# If a single worker queues for a core for this share of its time, other programs use the cores.
_CONTENDED = 0.2
_LIMITS = {
    "memory": "the job's memory holds no more",
    "shm": "/dev/shm holds no more of their batches",
    "epoch": "an epoch has no more batches",
    "most": "one trainer cannot take batches from more",
}


def job_keys(record: Measurement, plan: Plan, *, for_node: bool) -> Keys:
    """Return the keys that go into the job file.

    `for_node` says that the plan is for a kind of node that the user named, and not for the machine
    at hand. Only then may the keys hold a share of the node's cores.
    """
    chosen, loader, profile = record.chosen, record.loader, record.profile
    keys: Keys = {
        "workers": chosen.workers,
        "threads_per_worker": 1,
        "prefetch_factor": chosen.prefetch,
    }
    if loader.kind != "torch":
        del keys["prefetch_factor"]
    if plan.job.loader == "dali":
        keys = {"threads_per_worker": chosen.workers}
    if record.inner_workers:
        keys = {}  # The script may pass {workers} on to the inner loader, so leave that number.
    if _needs_override(record, plan):
        keys["override_workers"] = True
    if for_node and _packs_fewer(plan, keys):
        # Otherwise the solver would give each of these mostly waiting workers a core, and pack
        # fewer runs.
        keys["cores_per_process"] = plan.cores_per_process
    training = {
        "samples": loader.samples,
        "batch_size": loader.batch_size,
        "step_time": _seconds(chosen.period),
    }
    batch_bytes = -(-profile.batch_bytes // KIB) * KIB
    measured = {
        "batch_cpu_time": _seconds(profile.cpu),
        "batch_wall_time": _seconds(profile.wall),
        "compute_time": _seconds(record.step.wall),
        "batch_memory": exact_size(batch_bytes) if batch_bytes else None,
        **boost.measured_keys(record),
    }
    for name, section in (("training", training), ("measured", measured)):
        keys[name] = {key: value for key, value in section.items() if value is not None}
    return keys


def result(record: Measurement, plan: Plan, keys: Keys) -> Keys:
    """Return the result as `--json` prints it."""
    # Include the notes that `hpcfit plan` will give for these measurements.
    measured = Job.checked(keys | {"boost": plan.job.boost}, {})
    workers = record.inner_workers or record.chosen.workers
    plan_notes = feeding_notes(
        plan.replace(job=measured, workers=workers, cores_per_process=record.cores)
    )
    notes = [*_arrival(record, plan), *_unpacking(plan, keys), *_trust(record, plan)]
    notes += [*boost.notes(record), *plan_notes, *_late_shrinking(record)]
    return {
        "format_version": JSON_VERSION,
        "loader": record.loader.kind,
        "override_workers": plan.job.override_workers,
        "workers": 0,
        "threads_per_worker": 1,
        "prefetch_factor": record.chosen.prefetch,
        **keys,
        "cores": record.cores,
        "fed": record.chosen.fed,
        "trials": [
            {
                "workers": trial.workers,
                "prefetch_factor": trial.prefetch,
                "step_time": _seconds(trial.period),
                "data_wait_share": round(trial.wait / trial.period, 3),
            }
            for trial in record.trials
        ],
        "stages": [
            {"name": name, "cpu_time": _seconds(seconds)} for name, seconds in _stages(record)
        ],
        "inner_workers": record.inner_workers,
        "boost": boost.as_json(record.boost, plan),
        "notes": [note._asdict() for note in sorted(notes, key=lambda n: n.level != "warning")],
    }


def _seconds(value: float) -> float:
    return float(f"{round(value, 6):.4g}")


def _packs_fewer(plan: Plan, keys: Keys) -> bool:
    """Return whether the solver would start fewer runs at once, to give each worker a core."""
    return bool(
        plan.packing
        and keys.get("workers", 0) > plan.cores_per_process
        and not plan.job.cores_per_process
        and plan.processes_per_node > 1
    )


def _unpacking(plan: Plan, keys: Keys) -> Iterator[Note]:
    if _packs_fewer(plan, keys) and "cores_per_process" not in keys:
        text = (
            f"A run has {count(plan.cores_per_process, 'core')} on this machine, so with "
            f"{count(keys['workers'], 'worker')} fewer runs may start at once. To train here as "
            f"measured, add --cores-per-process {plan.cores_per_process}. For a cluster, tune with "
            "--submit."
        )
        yield Note("fewer-runs-at-once", "info", text)


def _needs_override(record: Measurement, plan: Plan) -> bool:
    loader, chosen = record.loader, record.chosen.workers
    if "workers" in plan.job.boost and loader.kind == "torch":
        return False
    can = (
        loader.kind == "torch" and chosen > 0 and (loader.workers > 1 or plan.job.workers_are_safe)
    )
    return bool(can) and loader.workers_source == "script" and loader.workers != chosen


def _arrival(record: Measurement, plan: Plan) -> Iterator[Note]:
    loader, chosen = record.loader, record.chosen
    own, workers = loader.workers, chosen.workers
    if record.inner_workers:
        text = (
            f"The dataset loads through a DataLoader of its own, with "
            f"{count(record.inner_workers, 'worker')}. Keep num_workers=0 in the outer one, since "
            "a worker cannot start workers. To load faster, change the inner one's number."
        )
        yield Note("nested-loader", "info", text)
    elif _needs_override(record, plan):
        text = (
            f"The script's num_workers={own} does not come from {{workers}}, so "
            "`override_workers: true` (--override-workers) passes the choice on."
        )
        yield Note("override-workers", "info", text)
    elif (
        "workers" in plan.job.boost
        and loader.kind == "torch"
        and (own > 1 or plan.job.workers_are_safe)
        and workers
    ):
        text = f"Boost starts with {count(workers, 'worker')}, in place of the script's {own}."
        yield Note("boost-workers", "info", text)
    elif own != workers and loader.workers_source == "script":
        yield Note("workers-do-not-arrive", "warning", _how_to_pass(loader, workers))
    if (
        workers
        and loader.kind == "torch"
        and chosen.prefetch != (loader.prefetch or 2)
        and loader.workers_source != "loader_kwargs"
    ):
        text = f"Give the DataLoader prefetch_factor={chosen.prefetch}, or use "
        yield Note("prefetch-does-not-arrive", "warning", f"{text}hpcfit.loader_kwargs().")


def _how_to_pass(loader: TunedLoader, workers: int) -> str:
    if loader.kind == "dali":
        return (
            f"The script sets num_threads={loader.workers} itself. Change it to {workers}, pass "
            "it {threads}, or use hpcfit.dali_kwargs() with `loader: dali`."
        )
    text = f"The script sets its {count(loader.workers, 'worker')} itself. Change that to "
    text += f"{workers}, or pass it {{workers}}."
    if loader.kind == "torch" and loader.workers < 2:
        text += " If the dataset works in several processes, tune again with --workers-are-safe."
    return text


def _stages(record: Measurement) -> list[tuple[str, float]]:
    """Return the CPU time of each loading stage. The times add up to that of a batch."""
    profile = record.profile
    if not profile.handing_over:
        return []
    later = [(stage.name, stage.seconds) for stage in profile.stages]
    later.append(("collating and sending", profile.handing_over))
    scale = min(1, profile.cpu / sum(seconds for _, seconds in later))
    later = [(name, seconds * scale) for name, seconds in later]
    rest = max(0.0, profile.cpu - sum(seconds for _, seconds in later))
    return [("reading and decoding", rest), *later]


def _trust(record: Measurement, plan: Plan) -> Iterator[Note]:
    """Yield notes on what limits the reliability of the measurement."""
    step, chosen = record.step, record.chosen
    for workers, error in record.failures:
        yield Note("trial-failed", "warning", f"With {count(workers, 'worker')}: {error}")
    if not record.trials and not record.failures:
        text = "No trial fitted in the budget, so the choice is computed from the times of one "
        yield Note(
            "estimated", "info", f"{text}worker and of the step. A larger --budget tests it."
        )
    if record.cores > 1 and record.profile.queued > _CONTENDED * record.profile.wall:
        text = "Other programs were using these cores, so the trials may mislead. Tune on idle "
        yield Note("busy-cores", "warning", f"{text}ones, or in a job of its own with --submit.")
    if not step.learned:
        text = "The loop that was timed ran no backward pass. If it is not the training loop, "
        yield Note("no-backward", "info", f"{text}the step's time is wrong.")
    if not step.warm:
        text = "The epoch is so short that only the first step was timed, and that is often slow."
        yield Note("first-step-only", "warning", text)
    if record.loader.shares_steps:
        text = "The step reads several DataLoaders. One was tuned; the others need cores too."
        yield Note("several-loaders", "warning", text)
    if plan.gpus_per_node and not record.on_gpu:
        yield Note("gpu-unused", "warning", "The job has a GPU, and the timed step did not use it.")
    if record.stored_share:
        text = f"These are the times after the first epoch, with {record.stored_share:.0%} of the "
        yield Note("boost-warm", "info", f"{text}files decoded in boost's store.")
    if record.reread and record.waits_on_io:
        text = "The trials went round the dataset, so the page cache may have flattered later ones."
        yield Note("samples-reread", "info", text)
    if record.limit and not chosen.fed:
        text = f"No more than {count(chosen.workers, 'worker')} were tried: "
        yield Note("worker-limit", "info", f"{text}{_LIMITS[record.limit]}.")


def _late_shrinking(record: Measurement) -> Iterator[Note]:
    """Yield a note for each costly stage that runs before a stage that shrinks the sample."""
    profile = record.profile
    for _, members in groupby(profile.stages, key=lambda stage: stage.pipeline):
        stages = list(members)
        for index, stage in enumerate(stages):
            costly = stage.seconds >= _COSTLY * profile.cpu
            # A stage whose input is not an array is a decoder, and has to come first.
            if not costly or not stage.size_in or _shrinks(stage):
                continue
            if later := next(filter(_shrinks, stages[index + 1 :]), None):
                yield Note(
                    "costly-before-shrink",
                    "info",
                    f"{stage.name} takes {format_time(stage.seconds)} per batch, and runs "
                    f"before {later.name} makes the sample "
                    f"{later.size_in / later.size_out:.3g} times smaller. After it, it would "
                    "cost far less, though the samples would differ.",
                )


def _shrinks(stage: StageTime) -> bool:
    return 0 < stage.size_out <= _SHRINKS * stage.size_in
