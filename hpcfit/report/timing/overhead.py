"""Losses outside the steps, and the time limit: what to say, and what to change."""

import math
from collections.abc import Iterator

from hpcfit.core.units import format_time
from hpcfit.core.words import count
from hpcfit.records.plan import JobPlan
from hpcfit.report.advice import Advice
from hpcfit.report.folder import JobRecords
from hpcfit.report.timing.budget import Budget

LARGE_SHARE = 0.25
# Smaller losses are not worth a verdict. Any job needs some seconds to import torch.
_LEAST_SECONDS = {"start": 20, "validation": 5, "checkpoint": 5, "end": 15, "other": 15}
_TIME_MARGIN, _LEAST_LIMIT = 1.5, 600


def largest_loss(job: JobRecords, budget: Budget) -> str | None:
    """Return the part outside the steps that costs most, if it outweighs the wait for data."""
    if not (budget.is_measured and any(rank.stats for rank in job.ranks)):
        return None
    large = [
        part
        for part, least in _LEAST_SECONDS.items()
        if budget.parts[part] >= max(least, budget.parts["data_wait"])
        and budget.share(part) >= LARGE_SHARE
        # The start's share says little until the job has run for as long as it was meant to.
        and (part != "start" or job.state in ("COMPLETED", "ENDED", "TIMEOUT"))
    ]
    return max(large, key=budget.parts.__getitem__, default=None)


def headline(job: JobRecords, budget: Budget, part: str) -> str:
    idle_slots = "passed on GPUs that had no run left"
    went = {
        "start": "passed before the first step",
        "validation": "went to validation",
        "checkpoint": "went to saving checkpoints",
        "end": idle_slots if job.plan and job.plan.runs else "passed after the last step",
        "other": "passed between epochs, in neither a step, a validation nor a checkpoint",
    }[part]
    text = f"{budget.share(part):.0%} of the job, {format_time(budget.parts[part])}, {went}."
    training = budget.elapsed - budget.parts["start"] - budget.parts["end"]
    if part not in ("start", "end") and training < 0.9 * budget.elapsed:
        text += f" That is {budget.parts[part] / training:.0%} of the time from the first step on."
    return text


def advice(job: JobRecords, budget: Budget, part: str) -> Advice:
    if part == "start":
        return Advice(_START_FIXES[max(budget.start, key=budget.start.__getitem__)])
    if part == "checkpoint":
        saver = max(job.rank_times, key=lambda each: each.timeline.total("checkpoint"))
        each = format_time(saver.timeline.total("checkpoint") / max(1, saver.checkpoints))
        return Advice(
            f"Save less often, or in the background with torch.distributed.checkpoint.async_save. "
            f"The training waited for {count(saver.checkpoints, 'call')} of torch.save or its "
            f"like, {each} each."
        )
    if part == "end" and job.plan and job.plan.runs:
        return Advice("Ask for fewer GPUs, or a number of runs that fills them evenly to the end.")
    return Advice(_FIXES[part])


_START_FIXES = {
    "staging": "Most of the start is staging. Stage one archive in place of many small files, or "
    "let one job train for longer or on several runs.",
    "imports": "Most of the start is imports, which are slow from a shared file system. Put the "
    "environment on the node's own disk, or in a container image.",
    "setup": "Most of the start is set-up. Download and prepare the data and the model beforehand, "
    "in a job without GPUs.",
}
_FIXES = {
    "validation": "Validate less often or on fewer samples, or evaluate the checkpoints in a job "
    "of their own.",
    "end": "Move what follows the training, such as exporting or copying, to a job without GPUs.",
    "other": "Look at what the script does between epochs, such as plotting, computing metrics or "
    "evaluating without a loader, and do it less often.",
}


def _limit(seconds: float) -> int:
    """Round a time limit up to five minutes, or to half an hour if it is long."""
    unit = 1800 if seconds > 7200 else 300
    return max(_LEAST_LIMIT, math.ceil(seconds / unit) * unit)


def _time_line(seconds: int) -> str:
    return f"time: {seconds // 3600}h" if seconds % 3600 == 0 else f"time: {seconds // 60}m"


def time_limit_advice(job: JobRecords, plan: JobPlan, budget: Budget) -> Iterator[Advice]:
    """Advise on the limit of a job that trained until it ended, in its only attempt."""
    limit = job.time_limit
    if not limit or job.was_requeued or not budget.parts["compute"]:
        return
    if job.state == "COMPLETED" and (enough := _limit(_TIME_MARGIN * budget.elapsed)) <= limit / 2:
        took = f"The job took {format_time(budget.elapsed)} of its {format_time(limit)}."
        # A job that has to save before its limit needs its warning time as well.
        enough = _limit(enough + (plan.requeue_warning_seconds or 0))
        why = f"{took} For the same work, a limit of {format_time(enough)} may start sooner."
        yield Advice(why, (_time_line(enough),))
    elif job.state == "TIMEOUT" and budget.share("end") < LARGE_SHARE:
        done, fix = job.run_states["succeeded"], "Let it go on across limits with --requeue"
        if plan.requeuing.is_on:
            fix = "It did not stop at its warning, so raise `requeue_warning`"
        if done and plan.runs:
            why = f"{done:,} of {count(plan.runs, 'run')} finished within the time limit."
            needed = _limit(1.2 * limit * plan.runs / done)
        else:
            why = "The job was still training at its time limit, and how much was left is unknown."
            needed = _limit(2 * limit)
        needed = min(needed, plan.longest_time_seconds or needed)
        if needed > limit:
            yield Advice(f"{why} {fix}, or ask for {format_time(needed)}.", (_time_line(needed),))
        else:
            yield Advice(f"{why} {fix}. The site allows no longer limit.")
