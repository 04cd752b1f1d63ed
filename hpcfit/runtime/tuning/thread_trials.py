"""Trials of a loader that has threads in place of workers, such as DALI's."""

import time
from itertools import islice

from hpcfit.records.tuning import BatchProfile
from hpcfit.runtime.tuning.search import Setting, Trial
from hpcfit.runtime.tuning.trials import LEAST_TURNS, Bench

# This is more batches than the pipeline has prefetched.
_WARM_BATCHES = 4


class ThreadBench(Bench):
    def can_do_without_workers(self, arguments_from_plan: bool) -> bool:
        return False

    def epoch_shape(self) -> tuple[int, int | None, bool]:
        batch_size = self.stream.loader.batch_size or 1
        return batch_size, self.epoch and self.epoch * batch_size, True

    def profile(self, seconds: float, with_stages: bool = True) -> BatchProfile:
        batches = islice(self.stream.with_threads(1), _WARM_BATCHES - 1, None)
        next(batches)
        start, cpu = time.monotonic(), time.process_time()
        for number, _ in enumerate(batches, 1):
            self.show_progress()
            if number >= LEAST_TURNS and time.monotonic() - start >= seconds:
                break
        cpu, wall = time.process_time() - cpu, time.monotonic() - start
        return BatchProfile(cpu / number, max(cpu, wall) / number, 0, 0, 0, 0, ())

    def trial(self, setting: Setting, seconds: float, deadline: float) -> Trial:
        start = now = time.monotonic()
        wait = 0.0
        for number, _ in enumerate(self.stream.with_threads(setting.workers), 1 - _WARM_BATCHES):
            waited = time.monotonic() - now
            self.show_progress()
            self.step()
            now = time.monotonic()
            start, wait = (now, 0.0) if number <= 0 else (start, wait + waited)
            if number >= LEAST_TURNS and (now - start >= seconds or now > deadline):
                break
        return Trial(setting, (now - start) / number, wait / number, wait / number)
