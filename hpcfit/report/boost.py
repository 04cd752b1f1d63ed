"""What boost did in a job."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from hpcfit.core.units import format_size, format_time
from hpcfit.records.measurements import DecodeRecord
from hpcfit.records.plan import STORING_BOOST_PARTS
from hpcfit.report.folder import JobRecords
from hpcfit.report.verdict import Diagnosis

_MOST_CHANGES = 6


def decoded(job: JobRecords) -> DecodeRecord | None:
    """Return the decode counters summed over nodes and attempts, with the largest store's sizes."""
    stores = [node.decode for node in job.nodes.values() if node.decode]
    if not stores:
        return None
    return DecodeRecord(
        hits=sum(each.hits for each in stores),
        misses=sum(each.misses for each in stores),
        stored_bytes=max(each.stored_bytes for each in stores),
        cpu_seconds_saved=round(sum(each.cpu_seconds_saved for each in stores), 2),
        full=any(each.full for each in stores),
        given_back_bytes=max(each.given_back_bytes for each in stores),
    )


def _changes(diagnosis: Diagnosis) -> list[tuple[float, int]]:
    """Return each change in the number of workers, as (seconds into the training, new number)."""
    points = diagnosis.stats.workers_over_time if diagnosis.stats else ()
    firsts = (next(same) for _, same in groupby(points, key=lambda point: point[1]))
    return [(round(time - points[0][0], 1), workers) for time, workers in firsts]


def _store_text(store: DecodeRecord | None) -> str:
    if store is None:
        return "no file was read through a reader that boost knows"
    reads = store.hits + store.misses
    if not (store.hits or store.stored_bytes or store.full or store.given_back_bytes):
        return f"none of {reads:,} reads was costly enough to keep"
    text = f"{store.hits / max(1, reads):.0%} of {reads:,} reads came from "
    text += f"{format_size(store.stored_bytes)} of RAM"
    if store.cpu_seconds_saved:
        text += f", which saved {format_time(store.cpu_seconds_saved)} of CPU time"
    if store.given_back_bytes:
        return f"{text}; it gave back {format_size(store.given_back_bytes)}"
    return f"{text}; the rest did not fit" if store.full else text


def evidence(job: JobRecords, diagnosis: Diagnosis) -> Iterator[tuple[str, str]]:
    if job.plan and STORING_BOOST_PARTS.intersection(job.plan.boost) and job.nodes:
        yield "Decode", _store_text(decoded(job))
    if changes := _changes(diagnosis):
        later = [f"{workers} after {format_time(time)}" for time, workers in changes[1:]]
        if len(later) > _MOST_CHANGES:
            later[_MOST_CHANGES // 2 : -_MOST_CHANGES // 2] = ["…"]
        first = f"{changes[0][1]} {'at first' if later else 'throughout'}"
        yield "Workers", ", ".join([first, *later])


def as_json(job: JobRecords, diagnosis: Diagnosis) -> dict[str, Any] | None:
    if not (job.plan and job.plan.boost):
        return None
    store = decoded(job)
    return {
        "parts": list(job.plan.boost),
        "decode": store._asdict() if store else None,
        "workers": [{"seconds": time, "workers": number} for time, number in _changes(diagnosis)],
    }
