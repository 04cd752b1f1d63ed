"""Timing a loader whose dataset has a DataLoader of its own.

Such a dataset cannot have workers, since a worker may start none. Its loading is done by the inner
loader's workers, whose CPU time the trainer sees only as waiting.
"""

import time
from typing import NamedTuple

from hpcfit.records.tuning import BatchProfile
from hpcfit.runtime.tuning.nesting import InnerLoader
from hpcfit.runtime.tuning.search import Setting, Trial
from hpcfit.runtime.tuning.trials import Bench
from hpcfit.runtime.tuning.worker import bytes_in


class _Totals(NamedTuple):
    batches: float
    inner_batches: float
    cpu: float
    wait: float
    seconds: float


def time_refills(
    bench: Bench, inner: InnerLoader, inner_profile: BatchProfile, seconds: float, until: float
) -> tuple[BatchProfile, Trial]:
    """Run the outer loader as it is, and share the inner loader's costs among its batches."""
    # The first refills take batches that were loaded ahead, so only the later half counts.
    wanted = 4 * inner.stream.loader.traits.workers + 2
    read_before, began = bench.stream.batches + len(bench.stream.ahead), time.monotonic()
    totals = before = _Totals(0, inner.batches, 0, 0, 0)
    refills: list[_Totals] = []
    size = 0
    with bench.batches(Setting(0, 0)) as batches:
        while not totals.batches or not (
            time.monotonic() > until or (len(refills) >= wanted and totals.seconds >= seconds)
        ):
            asked, cpu = time.monotonic(), time.process_time()
            size = max(size, bytes_in(next(batches)))
            wait, cpu = time.monotonic() - asked, time.process_time() - cpu
            bench.show_progress()
            bench.step()
            refilled = inner.batches > totals.inner_batches
            sums = totals.cpu + cpu, totals.wait + wait, time.monotonic() - began
            totals = _Totals(totals.batches + 1, inner.batches, *sums)
            refills += [totals] * refilled
    if len(refills) > 1:
        before, totals = refills[(len(refills) - 1) // 2], refills[-1]
    number = totals.batches - before.batches
    _, ratio, cpu, wait, period = ((b - a) / number for a, b in zip(before, totals, strict=True))
    if len(refills) < 2:
        # No whole round was seen, so spread all refills over all batches since the script began.
        ratio = inner.batches / (read_before + totals.batches)
    profile = inner_profile._replace(
        cpu=cpu + ratio * inner_profile.cpu,
        wall=cpu + ratio * inner_profile.wall,
        queued=ratio * inner_profile.queued,
        batch_bytes=size,
        stages=tuple(each._replace(seconds=ratio * each.seconds) for each in inner_profile.stages),
        handing_over=cpu + ratio * inner_profile.handing_over,
    )
    return profile, Trial(Setting(0, 0), period, wait, wait)
