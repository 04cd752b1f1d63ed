"""The report of any Slurm job, from what Slurm's accounting knows of it."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from click import style

from hpcfit.core.units import GIB, format_size, format_time
from hpcfit.core.words import count, printable
from hpcfit.render.terminal import row
from hpcfit.report.slurm_state import DEPENDENCY_FAILED, State, state_in_words, state_of
from hpcfit.report.summary import JSON_VERSION, rounded
from hpcfit.slurm.jobs import JobRow
from hpcfit.slurm.usage import Usage, amounts, usage

_LEAST_SECONDS = 5
# Below this length the figures say little: Slurm samples every 30 s by default, and a short job is
# mostly start-up.
_TELLING_SECONDS = 300
_BUSY_CPUS, _IDLE_CPUS, _LOW, _HIGH = 0.85, 0.3, 0.5, 0.9
_FULL_REPORT = (
    "This is all that Slurm records. For the wait for data and its cause, add the line "
    'eval "$(hpcfit env)" to the script, or use `hpcfit submit`. If hpcfit did record this '
    "job, name its folder or --output-dir."
)


class Figures(NamedTuple):
    """A job's figures. An array's describe one element, with mean shares and the highest peaks."""

    seconds: int
    time_limit_seconds: int | None
    nodes: int
    cpus: int
    gpus: int
    memory_bytes: int
    cpu_share: float | None
    peak_memory_bytes: int | None
    gpu_load: None
    """This is always None, since Slurm records no mean GPU load."""
    peak_gpu_load: float | None
    peak_gpu_memory_bytes: int | None


class AccountedReport(NamedTuple):
    id: str
    name: str
    state: State
    elements: int
    figures: Figures
    gpu_hours: float


def _share(used: list[Usage], busy: Callable[[Usage], float | None], tres: str) -> float | None:
    pairs = [
        (seconds, each.job.seconds * amounts(each.job.tres).get(tres, 0))
        for each in used
        if (seconds := busy(each)) is not None
    ]
    whole = sum(offered for _, offered in pairs)
    return round(min(1, sum(seconds for seconds, _ in pairs) / whole), 4) if whole else None


def _peak_gpu_load(each: Usage) -> float | None:
    gpus = amounts(each.job.tres).get("gres/gpu")
    if each.gpu_percent is None or not gpus:
        return None
    return round(min(1, each.gpu_percent / 100 / gpus), 4)


def gpu_hours(rows: list[JobRow]) -> float:
    return sum(row.seconds * amounts(row.tres).get("gres/gpu", 0) for row in rows) / 3600


def accounted_report(job_id: str, rows: list[JobRow]) -> AccountedReport:
    longest, used = max(rows, key=lambda job: job.seconds), usage(rows)
    asked = amounts(longest.tres)
    nodes, cpus, gpus, memory = (
        int(asked.get(name, 0)) for name in ("node", "cpu", "gres/gpu", "mem")
    )
    figures = Figures(
        longest.seconds,
        longest.time_limit,
        nodes,
        cpus,
        gpus,
        memory,
        cpu_share=_share(used, lambda each: each.cpu_seconds, "cpu"),
        peak_memory_bytes=int(max((each.memory or 0 for each in used), default=0)) or None,
        gpu_load=None,
        peak_gpu_load=max(map(_peak_gpu_load, used), default=None, key=lambda load: load or 0),
        peak_gpu_memory_bytes=int(max((each.gpu_memory or 0 for each in used), default=0)) or None,
    )
    return AccountedReport(
        job_id, longest.name, state_of(rows), len(rows), figures, gpu_hours(rows)
    )


def _evidence(report: AccountedReport) -> Iterator[tuple[str, str]]:
    it = report.figures
    if report.state.waiting:
        yield "Waiting", f"{report.state.waiting[0].upper()}{report.state.waiting[1:]}."
    parts = [count(it.nodes, "node"), count(it.cpus, "CPU"), format_size(it.memory_bytes)]
    parts += [count(it.gpus, "GPU")] if it.gpus else []
    yield "Request", ", ".join(parts) + (", for each element" if report.elements > 1 else "")
    if not it.seconds:
        return
    limit = f" of {format_time(it.time_limit_seconds)}" if it.time_limit_seconds else ""
    hours = f", {rounded(report.gpu_hours)} GPU-hours" if report.gpu_hours else ""
    yield "Time", format_time(it.seconds) + limit + hours
    if it.cpu_share is None:
        yield "CPU", "not measured: this cluster keeps no such account, or shows only your own"
    else:
        busy = f"{it.cpu_share * it.cpus:.1f} of {count(it.cpus, 'CPU')} busy"
        yield "CPU", f"{it.cpu_share:.0%} used: {busy}"
    if it.peak_memory_bytes:
        share = f" ({it.peak_memory_bytes / it.memory_bytes:.0%})" if it.memory_bytes else ""
        yield (
            "Memory",
            f"at most {format_size(it.peak_memory_bytes)} of {format_size(it.memory_bytes)}{share}",
        )
    if it.peak_gpu_load is not None:
        sample = "latest" if report.state.word == "RUNNING" else "highest"
        peak = it.peak_gpu_memory_bytes
        memory = f", with at most {format_size(peak)} of memory in all" if peak else ""
        yield "GPU", f"{it.peak_gpu_load:.0%} busy in Slurm's {sample} sample{memory}"
    elif it.gpus:
        yield "GPU", "not measured: this cluster's accounting has no gres/gpuutil"


def _cpu_advice(it: Figures, ended: bool) -> Iterator[str]:
    """Yield advice on the job's CPUs.

    Slurm keeps only the peak GPU load. A low peak shows that the GPUs idled, but a high one says
    nothing about the rest of the time.
    """
    if it.cpu_share is None:
        return
    busy = it.cpu_share * it.cpus
    if it.gpus and it.cpu_share >= _BUSY_CPUS:
        yield (
            "The CPUs were nearly all busy, so the GPUs may be waiting for them. Ask for more "
            "CPUs for each GPU, or try `hpcfit env --boost`, which limits the workers' threads "
            "and decodes each file once."
        )
    elif it.gpus and it.cpu_share < _IDLE_CPUS and busy < 1.5 * it.gpus:
        yield (
            f"Only {busy:.1f} CPUs were busy for {count(it.gpus, 'GPU')}, and a rank alone takes "
            "about one. If it loads data, it has too few workers, or they wait for storage."
        )
    elif it.cpu_share < _IDLE_CPUS and it.cpus > 1:
        more = "give the loader more workers if the GPUs wait, or " if it.gpus else ""
        yield f"Most CPUs were idle: {more}ask for about {math.ceil(max(1, busy * 1.5))} in all."
    elif ended and it.peak_gpu_load is not None and it.peak_gpu_load < _LOW:
        yield "The GPUs idled with CPUs to spare. Try more workers, staging, or a larger batch."


def advice(report: AccountedReport) -> Iterator[str]:
    it, state = report.figures, report.state.word
    if state == "OUT_OF_MEMORY":
        yield "It ran out of memory. Ask for more, or use fewer workers; samples can miss the peak."
    if state == "TIMEOUT":
        yield "It ran into its time limit. Ask for more, or let `hpcfit submit --requeue` go on."
    if it.seconds < _LEAST_SECONDS:
        return
    yield from _cpu_advice(it, state != "RUNNING")
    if it.peak_memory_bytes and it.memory_bytes and state != "OUT_OF_MEMORY":
        enough = math.ceil(it.peak_memory_bytes * 1.25 / max(1, it.nodes) / GIB) * GIB
        if it.peak_memory_bytes > _HIGH * it.memory_bytes:
            yield "Memory was nearly full, unless Slurm counted file cache or shared pages."
        elif state == "COMPLETED" and enough * it.nodes < _LOW * it.memory_bytes:
            yield f"About {format_size(enough)} on each node would do, and may start sooner."
    if state == "COMPLETED" and it.seconds < (it.time_limit_seconds or 0) / 4:
        yield "It took under a quarter of its time limit, and a shorter limit may start sooner."


def _notes(report: AccountedReport) -> dict[str, str]:
    if report.state.dependency_failed:
        return {"dependency-failed": DEPENDENCY_FAILED}
    short = "The job is short, so its start weighs much in these figures."
    notes = {"short-job": short} if 0 < report.figures.seconds < _TELLING_SECONDS else {}
    return notes | {"accounting-only": _FULL_REPORT}


def as_text(report: AccountedReport) -> str:
    title = f"Job {report.id} ({report.name}): {state_in_words(report.state.word)}"
    blocks = [
        list(_evidence(report)),
        [("Advice", text) for text in advice(report)],
        [("Note", text) for text in _notes(report).values()],
    ]
    rows = ("\n".join(row(name, printable(text)) for name, text in block) for block in blocks)
    return "\n\n".join([style(printable(title), bold=True), *filter(None, rows)])


def as_json(report: AccountedReport) -> dict[str, Any]:
    unknown = "error verdict data_wait_share epoch_start_share step_seconds".split()
    unknown += ["step_verdict", "samples_per_second", "time"]
    return {
        "format_version": JSON_VERSION,
        "job": report.id,
        "state": report.state.word,
        **dict.fromkeys(unknown),
        "elapsed_seconds": report.figures.seconds,
        "time_limit_seconds": report.figures.time_limit_seconds,
        "gpu_hours": round(report.gpu_hours, 6),
        "steps": 0,
        "gpu_load": report.figures.gpu_load,
        "runs": [],
        "advice": list(advice(report)),
        "job_yaml": "",
        "notes": [
            {"code": code, "level": "info", "message": text}
            for code, text in (
                ({"waiting": report.state.waiting} if report.state.waiting else {}) | _notes(report)
            ).items()
        ],
        "accounting": report.figures._asdict(),
    }
