"""Why a script gave no measurement."""

from hpcfit.core.errors import InputError
from hpcfit.core.units import format_time
from hpcfit.core.words import count
from hpcfit.records.folder import JobFolder
from hpcfit.records.tuning import PROGRESS, TUNE, Measurement, ScriptProgress, TuneRecord


class ScriptFailedError(Exception):
    """The script crashed or hung."""


def read_measurement(folder: JobFolder, failure: str | None, budget: float) -> Measurement:
    """Return the probe's measurement, or raise an error that says why there is none.

    `failure` describes how the job failed, and is None if it succeeded.
    """
    record = TUNE.read(folder.tune_result)
    if record is None and failure:
        raise ScriptFailedError(f"{failure} before it could be measured; its output is above")
    if record is None:
        raise _ended_early(PROGRESS.read(folder.tune_progress))
    if record.outcome == "interrupted":
        raise KeyboardInterrupt
    if record.outcome == "hang":
        raise ScriptFailedError(_hang(record, budget))
    if record.outcome == "error":
        raise ScriptFailedError(f"loading failed in a trial, as shown above: {record.detail}")
    if record.outcome == "unknown-loader":
        raise InputError(
            f"a step takes {record.detail} with its loading, but hpcfit does not know the "
            "script's loader, and so cannot try other numbers of workers",
            "compare `hpcfit run --workers N` for a few N; `hpcfit report` gives each one's step",
        )
    if record.measurement is None:
        raise InputError(
            f"{record.detail} is an IterableDataset: every worker runs its own copy, so "
            "another number of workers may repeat or drop samples, and none was tried",
            "if it gives each worker its own shard, say so with --workers-are-safe",
        )
    return record.measurement


def _ended_early(seen: ScriptProgress | None) -> InputError:
    if seen is None:
        return InputError(
            "the script ended without making a torch DataLoader, so there is nothing to tune",
            "give it the arguments that make it train, and start Python without -I, -E or -S",
        )
    if not seen.batches:
        cause = "the script made a DataLoader and ended without taking a batch from it"
        return InputError(cause, "give it the arguments that make it train")
    if seen.steps:
        cause = f"the script ended after {count(seen.batches, 'batch')}, too few to time its step"
        return InputError(cause, "let it run for ten steps or more")
    cause = f"the script took {count(seen.batches, 'batch')} from a DataLoader, and ended"
    return InputError(
        f"{cause} without a training step", "give it the arguments that make it train"
    )


def _hang(record: TuneRecord, budget: float) -> str:
    if record.progress.in_trials:
        what = "a trial got no batch"
    elif not record.progress.made_loader:
        what = "the script made no torch DataLoader"
    elif record.progress.batches:
        what = f"after {count(record.progress.batches, 'batch')}, the script took no other"
    else:
        what = "the script got no batch from its DataLoader"
    place = f" at {record.detail}" if record.detail and not record.progress.in_trials else ""
    return (
        f"{what} for over {format_time(budget)}, and was stopped{place}\n"
        "  Fix: if it is slow and does not hang, raise --budget"
    )
