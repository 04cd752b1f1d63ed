"""A job's report, of which the text, the JSON and the page are views."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from hpcfit.core.notes import Note
from hpcfit.core.units import MIB, format_size, format_time
from hpcfit.core.words import count
from hpcfit.records.folder import JobFolder
from hpcfit.report import boost, hooks
from hpcfit.report.advice import Advice, advise
from hpcfit.report.code import Code, code_of
from hpcfit.report.errors.cause import Cause, find_cause, survived_crashes
from hpcfit.report.folder import JobRecords, read_job
from hpcfit.report.own_script import own_advice, own_note, reworded
from hpcfit.report.ranks import StepStats
from hpcfit.report.remarks import remarks
from hpcfit.report.runs import RunRow, run_rows, step_figures
from hpcfit.report.slurm_state import state_in_words
from hpcfit.report.timing import attempts, hangs, imbalance, overhead
from hpcfit.report.timing.attempts import Attempt
from hpcfit.report.timing.budget import Budget, time_budget
from hpcfit.report.timing.hangs import Hang
from hpcfit.report.verdict import STARVED, Diagnosis, Verdict, diagnoses, overall

JSON_VERSION = 1
JobVerdict = Verdict | Literal["hung", "overhead"]


class Report(NamedTuple):
    job: JobRecords
    chosen: Diagnosis
    """The diagnosis of the steps, whatever else the job lost time to."""
    budget: Budget
    hangs: list[Hang]
    attempts: list[Attempt]
    verdict: JobVerdict | None
    headline: str
    evidence: list[tuple[str, str]]
    advice: list[Advice]
    notes: list[Note]
    cause: Cause | None
    runs: list[RunRow]
    code: Code | None

    @property
    def id(self) -> str:
        return self.job.folder.name

    @property
    def title(self) -> str:
        name = f" ({self.job.plan.name})" if self.job.plan else ""
        return f"Job {self.id}{name}: {state_in_words(self.job.state)}"

    @property
    def samples_per_second(self) -> float | None:
        """The pace of all ranks of the training together, or of the judged run of a packed job."""
        run = self.chosen.rank.run if self.chosen.rank else None
        stats = [rank.stats for rank in self.job.ranks if rank.stats and rank.run == run]
        if not (stats and all(each.batch_size for each in stats)):
            return None
        return sum((each.batch_size or 0) * each.steps_per_second for each in stats)

    @property
    def time_summary(self) -> str:
        budget, limit = self.budget, self.job.time_limit
        text = format_time(budget.elapsed)
        if self.attempts:
            text += f" in {count(len({each.attempt for each in self.attempts}), 'attempt')}"
        if limit:
            text += f"{' of up to' if self.attempts else ' of a limit of'} {format_time(limit)}"
        return text + (f", {rounded(budget.gpu_hours)} GPU-hours" if budget.gpu_hours else "")

    @property
    def job_file(self) -> str:
        """The name of the file for the advice's lines, as the report shows it."""
        own = self.job.plan and self.job.plan.own_script
        return 'job.yaml, for eval "$(hpcfit env job.yaml)"' if own else "job.yaml"

    @property
    def job_yaml(self) -> str:
        return "".join(f"{line}\n" for advice in self.advice for line in advice.lines)


def build_report(folder: JobFolder) -> Report:
    return report_of(read_job(folder))


def report_of(job: JobRecords) -> Report:
    found, all_hangs = diagnoses(job), hangs.find_hangs(job)
    chosen, budget = overall(found), time_budget(job, all_hangs)
    all_attempts, hang = attempts.find_attempts(job, all_hangs), _worst_hang(all_hangs, budget)
    loss = None if hang else overhead.largest_loss(job, budget)
    notes = [*remarks(job, found, chosen), *imbalance.notes(job, budget), *survived_crashes(job)]
    cause = find_cause(job, notes, all_hangs)
    notes += () if cause else _hang_notes(job, [each for each in all_hangs if each is not hang])
    if cause or hang:  # Either one already says why no loader was seen.
        notes = [each for each in notes if each.code != "no-dataloader"]
    verdict: JobVerdict | None = chosen.verdict
    if hang:
        verdict, headline = "hung", hangs.headline(job, hang)
    elif loss and verdict != "oversubscribed":
        verdict, headline = "overhead", overhead.headline(job, budget, loss)
    else:
        headline = _headline(job, chosen)
        verdict = None if verdict == "too-short" and not job.ranks else verdict
    advice = list(_advice(job, chosen, budget, hang, loss, failed=cause is not None))
    if job.plan and job.plan.own_script:
        advice = [own_advice(each, local=job.plan.local) for each in advice]
        notes = list(map(own_note, notes))
        cause = cause and cause._replace(fix=reworded(cause.fix))
    runs, code = run_rows(job, found, all_hangs), code_of(job)
    notes = [*(code.notes() if code else ()), *notes]
    timing = budget, all_hangs, all_attempts
    report = Report(job, chosen, *timing, verdict, headline, [], advice, notes, cause, runs, code)
    evidence = [*(hangs.evidence(hang) if hang else ()), *attempts.evidence(all_attempts)]
    evidence += [*_start_evidence(budget), *_step_evidence(report), *_node_evidence(job, chosen)]
    evidence += [code.evidence()] if code else []
    return report._replace(evidence=[*evidence, *boost.evidence(job, chosen), *hooks.evidence(job)])


def _worst_hang(found: list[Hang], budget: Budget) -> Hang | None:
    """Return the hang that gives the verdict: one that has not ended, or the longest of many."""
    certain = [each for each in found if each.is_certain]
    costly = budget.share("hung") >= overhead.LARGE_SHARE
    telling = [each for each in certain if each.is_final] or (certain if costly else [])
    return max(telling, key=lambda each: each.seconds, default=None)


def _hang_notes(job: JobRecords, others: list[Hang]) -> Iterator[Note]:
    for hang in sorted(others, key=lambda each: -each.seconds)[:3]:
        where = "".join(f" {each.who} was {hangs.place_of(each)}." for each in hang.main_stacks[:1])
        where = where[:2].upper() + where[2:]
        if hang.is_certain:
            yield Note("hang", "warning", hangs.headline(job, hang) + where)
        else:
            who = "The job" if hang.first.run is None else f"Run {hang.first.run}"
            idle = f"{who} has been idle for {format_time(hang.seconds)}, which counts as a hang "
            yield Note("idle", "info", f"{idle}after {format_time(hang.first.timeout)}.{where}")


def _advice(
    job: JobRecords,
    chosen: Diagnosis,
    budget: Budget,
    hang: Hang | None,
    loss: str | None,
    *,
    failed: bool,
) -> Iterator[Advice]:
    if hang:
        yield from () if failed else [Advice(hangs.fix(hang))]
        if job.plan and job.plan.on_hang == "report" and hang.is_final and not job.plan.local:
            yield Advice("With `on_hang: stop`, a job that hangs frees its GPUs by itself.")
        return
    if loss:
        yield overhead.advice(job, budget, loss)
    # What a job used while it mostly did something else says little about what it can spare.
    if not loss or chosen.verdict not in ("fed", "too-short", "unmeasured"):
        yield from advise(job, chosen, failed=failed)
    if job.plan and not failed and chosen.verdict != "too-short":
        yield from overhead.time_limit_advice(job, job.plan, budget)


def rounded(number: float) -> str:
    """Format a figure with about three significant digits, and never with an exponent."""
    return (
        f"{number:,.0f}" if number >= 100 else f"{float(f'{number:.3g}'):f}".rstrip("0").rstrip(".")
    )


def _start_evidence(budget: Budget) -> Iterator[tuple[str, str]]:
    names = {"staging": "staging the data", "imports": "on imports", "setup": "setting up"}
    spent = [f"{format_time(each)} {names[part]}" for part, each in budget.start.items() if each]
    if budget.is_measured and spent:
        yield "Start", ", ".join(spent)


def _headline(job: JobRecords, diagnosis: Diagnosis) -> str:
    node = diagnosis.node
    match diagnosis.verdict:  # mypy reports any verdict that has no case here.
        case "too-short":
            if job.state == "PENDING":
                return "The job has not started."
            if job.ranks:
                return "There are not enough steps to judge."
            running = job.state == "RUNNING"
            return "hpcfit has seen no training yet." if running else "hpcfit saw no training."
        case "unmeasured":
            return "hpcfit does not know this loader, so it sees the steps and not their waits."
        case "fed":
            return "The data keeps up with the training."
        case "oversubscribed":
            assert node is not None
            threads = count(round(node.used + node.queued), "thread")
            return f"The job's own {threads} compete for {count(round(node.cpus), 'CPU')}."
        case "input-io":
            return _waiting(diagnosis.waits, "waits for storage")
        case "input-cpu":
            if node and node.has_neighbour and not node.saturated:
                return _waiting(diagnosis.waits, "shares CPUs with processes outside the job")
            return _waiting(diagnosis.waits, "is busy computing")


def _waiting(stats: StepStats | None, loader_does: str) -> str:
    if stats is None:
        return f"The GPU idles, while its loader {loader_does}."
    if stats.restarts_cost_most or stats.wait_share < STARVED:
        text = f"The training spends {stats.restart_share:.0%} of its time starting epochs"
        rest = f", and waits for data in {stats.wait_share:.0%} of the rest"
        return f"{text}{rest if stats.wait_share >= STARVED else ''}."
    waits = f"The training waits for data in {stats.wait_share:.0%} of each step"
    return f"{waits}, while its loader {loader_does}."


def _step_evidence(report: Report) -> Iterator[tuple[str, str]]:
    job, diagnosis = report.job, report.chosen
    if states := Counter(row.state for row in report.runs if not row.dropped):
        yield "Runs", ", ".join(f"{number:,} {state}" for state, number in states.items())
    rank, stats = diagnosis.rank, diagnosis.stats
    if not (rank and stats):
        return
    which = f"{rank.label} on {rank.location.host}"
    if len(job.ranks) > 1:
        which += f", {'the worst' if rank.run is None else 'a typical one'} of {len(job.ranks):,}"
    which += f", after {count(rank.location.attempt, 'requeue')}" if rank.location.attempt else ""
    steps = f"{count(stats.steps, 'step')}, {format_time(stats.step_seconds)} each ({which})"
    rate = report.samples_per_second
    yield "Steps", steps + (f", {rounded(rate)} samples a second" if rate else "")
    if not diagnosis.waits:
        return
    workers = count(rank.workers_in_step, "thread" if stats.kind == "dali" else "worker")
    workers += f" of {rank.loaders_in_step} loaders" if rank.loaders_in_step > 1 else ""
    wait = f"{stats.wait_share:.0%} of each step, with {workers} on {count(rank.cores, 'core')}"
    yield "Data wait", f"{wait} (the dataset is {stats.dataset})"
    if stats.wait_share >= STARVED and stats.probed:
        whole = max(stats.probed, stats.probed_cpu + stats.probed_delay)
        cpu, delay = stats.probed_cpu / whole, stats.probed_delay / whole
        parts = f"computed for {cpu:.0%} of that wait, queued for a CPU for {delay:.0%}"
        yield "Loader", f"{parts}, and was blocked for {abs(1 - cpu - delay):.0%}"


def _node_evidence(job: JobRecords, diagnosis: Diagnosis) -> Iterator[tuple[str, str]]:
    node = diagnosis.node
    if node is None:
        return
    timeline = node.record.timeline
    busy = f"{node.used:.1f} of {count(round(node.cpus), 'CPU')} were busy on {node.record.host}"
    yield "CPU", f"{busy}, and {node.queued:.1f} threads waited for one"
    for group in node.runnable_groups if diagnosis.verdict == "oversubscribed" else ():
        who = f"{count(group.processes, 'worker' if group.worker else 'process')} of"
        pools = ", ".join(f"{name}={limit or 'unset'}" for name, limit in group.pools.items())
        text = f"{who} {group.program}, each with {group.threads:.1f} threads running or queued"
        yield "Threads", text + (f" ({pools})" if pools else "")
    yield "Reads", f"{format_size(node.read_rate)} a second"
    if memory := timeline.peak("peak_memory_bytes"):
        limit = f" of {format_size(job.plan.memory_bytes)}" if job.plan else ""
        shared = format_size(timeline.peak("peak_shared_bytes"))
        text = f"at most {format_size(memory)}{limit} in use, of which {shared} was shared"
        files = timeline.peak("peak_dev_shm_bytes")
        yield "Memory", text + f", and {format_size(files)} more in /dev/shm" * (files >= 64 * MIB)
    if gpu := node.gpu:
        load = "its load is unknown" if gpu.load is None else f"{gpu.load:.0%} busy"
        size = f", with at most {format_size(gpu.peak)} of {format_size(gpu.memory)} in use"
        yield "GPU", f"{load}{size if gpu.memory else ''} (GPU {gpu.device})"


def as_json(report: Report) -> dict[str, Any]:
    cause, budget, rate = report.cause, report.budget, report.samples_per_second
    return {
        "format_version": JSON_VERSION,
        "job": report.id,
        "state": report.job.state,
        "error": cause.text if cause else None,
        "error_detail": (cause and cause.detail) or None,
        **step_figures(report.chosen),
        "verdict": report.verdict,
        "step_verdict": report.chosen.verdict if report.verdict else None,
        "elapsed_seconds": budget.elapsed,
        "time_limit_seconds": report.job.time_limit,
        "gpu_hours": round(budget.gpu_hours, 6),
        "samples_per_second": rate and round(rate, 3),
        "time": budget.parts,
        "start": budget.start,
        "hangs": [hangs.as_json(each) for each in report.hangs if each.is_certain],
        "attempts": [each._asdict() for each in report.attempts],
        "runs": [row.as_json() for row in report.runs],
        "code": report.code and report.code.as_json(),
        "boost": boost.as_json(report.job, report.chosen),
        "hooks": [hook._asdict() for hook in hooks.totals(report.job)],
        "advice": [
            *([cause.fix] if cause and cause.fix else ()),
            *(each.message for each in report.advice),
        ],
        "job_yaml": report.job_yaml,
        "notes": [note._asdict() for note in report.notes],
    }
