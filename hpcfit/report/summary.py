"""A job's report, of which the text, the JSON and the page are views."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hpcfit.core.notes import Note
from hpcfit.core.units import format_size, format_time
from hpcfit.core.words import count
from hpcfit.records.folder import JobFolder
from hpcfit.report import boost, hooks
from hpcfit.report.advice import Advice, advise
from hpcfit.report.cause import Cause, find_cause, survived_crashes
from hpcfit.report.folder import JobRecords, read_job
from hpcfit.report.own_script import own_advice, own_note, reworded
from hpcfit.report.ranks import StepStats
from hpcfit.report.remarks import remarks
from hpcfit.report.verdict import STARVED, Diagnosis, diagnoses, overall

JSON_VERSION = 1


class Report(NamedTuple):
    job: JobRecords
    diagnoses: list[Diagnosis]
    chosen: Diagnosis
    headline: str
    evidence: list[tuple[str, str]]
    advice: list[Advice]
    notes: list[Note]
    cause: Cause | None

    @property
    def id(self) -> str:
        return self.job.folder.name

    @property
    def title(self) -> str:
        name = f" ({self.job.plan.name})" if self.job.plan else ""
        return f"Job {self.id}{name}: {self.job.state.lower().replace('_', ' ')}"

    @property
    def runs(self) -> list[dict[str, Any]]:
        """The state and figures of each packed run that has started."""
        found = {each.rank.run: each for each in reversed(self.diagnoses) if each.rank}
        unseen = Diagnosis("too-short", None, None)
        return [
            {"index": index, "state": run.state, **_figures(found.get(index, unseen))}
            for index, run in sorted(self.job.runs.items())
        ]

    @property
    def job_file(self) -> str:
        """The name of the file for the advice's lines, as the report shows it."""
        own = self.job.plan and self.job.plan.own_script
        return 'job.yaml, for eval "$(hpcfit env job.yaml)"' if own else "job.yaml"

    @property
    def job_yaml(self) -> str:
        return "".join(f"{line}\n" for advice in self.advice for line in advice.lines)


def build_report(folder: JobFolder) -> Report:
    job = read_job(folder)
    found = diagnoses(job)
    chosen = overall(job, found)
    evidence = [*_step_evidence(job, chosen), *_node_evidence(job, chosen)]
    evidence += [*boost.evidence(job, chosen), *hooks.evidence(job)]
    notes = [*remarks(job, found, chosen), *survived_crashes(job)]
    cause = find_cause(job, notes)
    advice = advise(job, chosen, failed=cause is not None)
    if job.plan and job.plan.own_script:
        advice = [own_advice(each, local=job.plan.local) for each in advice]
        notes = list(map(own_note, notes))
        cause = cause and cause._replace(fix=reworded(cause.fix))
    return Report(job, found, chosen, _headline(job, chosen), evidence, advice, notes, cause)


def _headline(job: JobRecords, diagnosis: Diagnosis) -> str:
    stats, node = diagnosis.stats, diagnosis.node
    match diagnosis.verdict:  # mypy reports any verdict that has no case here.
        case "too-short":
            if job.state == "PENDING":
                return "The job has not started."
            return "There are not enough steps to judge." if stats else "No steps are recorded."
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
    waits = f"The training waits for data {stats.wait_share:.0%} of the time"
    return f"{waits}, while its loader {loader_does}."


def _step_evidence(job: JobRecords, diagnosis: Diagnosis) -> Iterator[tuple[str, str]]:
    if job.run_states:
        yield "Runs", ", ".join(f"{number:,} {state}" for state, number in job.run_states.items())
    rank, stats = diagnosis.rank, diagnosis.stats
    if not (rank and stats):
        return
    which = f"{rank.label} on {rank.location.host}"
    if len(job.ranks) > 1:
        which += f", {'the worst' if rank.run is None else 'typical'} of {len(job.ranks):,}"
    which += f", after {count(rank.location.attempt, 'requeue')}" if rank.location.attempt else ""
    yield "Steps", f"{stats.steps:,} of {format_time(stats.step_seconds)} ({which})"
    if not diagnosis.waits:
        return
    workers = count(rank.workers_in_step, "thread" if stats.kind == "dali" else "worker")
    workers += f" of {rank.loaders_in_step} loaders" if rank.loaders_in_step > 1 else ""
    wait = f"{stats.wait_share:.0%} of a step, with {workers} on {count(rank.cores, 'core')}"
    yield "Data wait", f"{wait} ({stats.dataset})"
    if stats.wait_share >= STARVED and stats.probed:
        whole = max(stats.probed, stats.probed_cpu + stats.probed_delay)
        cpu, delay = stats.probed_cpu / whole, stats.probed_delay / whole
        parts = f"{cpu:.0%} computing, {delay:.0%} queued for a CPU"
        yield "Loader", f"meanwhile {parts}, {abs(1 - cpu - delay):.0%} blocked"


def _node_evidence(job: JobRecords, diagnosis: Diagnosis) -> Iterator[tuple[str, str]]:
    node = diagnosis.node
    if node is None:
        return
    timeline = node.record.timeline
    busy = f"{node.used:.1f} of {count(round(node.cpus), 'CPU')} busy on {node.record.host}"
    yield "CPU", f"{busy}, and {node.queued:.1f} threads queued"
    for group in node.runnable_groups if diagnosis.verdict == "oversubscribed" else ():
        who = f"{count(group.processes, 'worker' if group.worker else 'process')} of"
        pools = ", ".join(f"{name}={limit or 'unset'}" for name, limit in group.pools.items())
        text = f"{who} {group.program}, each with {group.threads:.1f} threads running or queued"
        yield "Threads", text + (f" ({pools})" if pools else "")
    yield "Reads", f"{format_size(node.read_rate)} per second"
    if memory := timeline.peak("peak_memory_bytes"):
        limit = f" of {format_size(job.plan.memory_bytes)}" if job.plan else ""
        shared = format_size(timeline.peak("peak_shared_bytes"))
        yield "Memory", f"at most {format_size(memory)}{limit}, with {shared} of shared memory"
    if gpu := node.gpu:
        load = "load unknown" if gpu.load is None else f"{gpu.load:.0%} busy"
        size = f", at most {format_size(gpu.peak)} of {format_size(gpu.memory)}"
        yield "GPU", f"{load}{size if gpu.memory else ''} (GPU {gpu.device})"


def _figures(diagnosis: Diagnosis) -> dict[str, Any]:
    stats, waits, gpu = diagnosis.stats, diagnosis.waits, diagnosis.gpu
    return {
        "verdict": diagnosis.verdict,
        "steps": stats.steps if stats else 0,
        "data_wait_share": round(waits.wait_share, 4) if waits else None,
        "epoch_start_share": round(waits.restart_share, 4) if waits else None,
        "step_seconds": round(stats.step_seconds, 6) if stats else None,
        "gpu_load": round(gpu.load, 4) if gpu and gpu.load is not None else None,
    }


def as_json(report: Report) -> dict[str, Any]:
    cause = report.cause
    return {
        "format_version": JSON_VERSION,
        "job": report.id,
        "state": report.job.state,
        "error": cause.text if cause else None,
        **_figures(report.chosen),
        "runs": report.runs,
        "boost": boost.as_json(report.job, report.chosen),
        "hooks": [hook._asdict() for hook in hooks.totals(report.job)],
        "advice": [*([cause.fix] if cause else ()), *(each.message for each in report.advice)],
        "job_yaml": report.job_yaml,
        "notes": [note._asdict() for note in report.notes],
    }


def printable(text: str) -> str:
    """Escape unprintable characters, which could move a terminal's cursor or fail to encode."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
