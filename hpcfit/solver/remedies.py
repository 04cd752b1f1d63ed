"""Whether boost or `hpcfit.cache` would make loading cheaper, judged only from measurements."""

from typing import TYPE_CHECKING

from hpcfit.model.job import Job

if TYPE_CHECKING:
    from hpcfit.records.survey import Survey

# A smaller gain is within the noise of tune's few batches.
_LEAST_GAIN = 1.15
# If the hooks saved all of a smaller share, that would still be less than the least gain.
_LEAST_SHARE = 1 - 1 / _LEAST_GAIN


def _has_boost(job: Job) -> bool:
    return bool(set(job.boost) - {"allocator", "workers"})


def boost_outlook(job: Job) -> str:
    """Say what boost would do for a job that does not have it."""
    gain = job.measured.boost_gain
    if gain is None:
        return "`hpcfit tune` measures whether --boost would help"
    if gain < _LEAST_GAIN:
        return "tune found little or nothing that boost's hooks would speed up"
    return f"with --boost, tune measured {gain:.1f} times less CPU a batch after the first epoch"


def cheaper_loading(job: Job) -> str:
    """Return advice for a job whose loading needs more cores than it has."""
    gain, advice = job.measured.boost_gain, []
    if not _has_boost(job) and job.loader == "torch" and (gain is None or gain >= _LEAST_GAIN):
        outlook = boost_outlook(job)
        advice.append(f"{outlook[0].upper()}{outlook[1:]}.")
    if job.measured.cacheable:
        advice.append(
            "Tune saw nothing random in the samples, so hpcfit.cache could keep them, unless the "
            "script changes them between epochs."
        )
    return " ".join(advice) or "Give it more cores, or make the costliest stage cheaper."


def boost_advice(survey: "Survey | None") -> str | None:
    """Return the report's advice to add boost, if the job has shown that it would serve."""
    if survey is None or survey.share < _LEAST_SHARE:
        return None
    return (
        f"Add --boost, which needs no edit and changes no batch: {survey.share:.0%} of a batch's "
        f"time went to code that it has hooks for ({', '.join(survey.hooks)}). `hpcfit tune` "
        "measures the gain."
    )
