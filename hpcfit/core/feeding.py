"""How many workers and cores it takes to keep a trainer supplied with batches.

The solver, the report, tune and the running job all use these rules.
"""

import math
from typing import NamedTuple

# If loading waits for less than this share of its time, it is CPU-bound, and more workers than
# cores cannot help.
WAITS_ON_IO = 0.15


class BatchCosts(NamedTuple):
    """Seconds for one batch: to load it in one worker, and to train on it."""

    load_cpu: float
    load_wall: float
    step_cpu: float
    step_wall: float

    @property
    def waits_on_io(self) -> bool:
        return self.load_cpu < (1 - WAITS_ON_IO) * self.load_wall

    def period(self, workers: float, cores: int) -> float:
        """Return the shortest possible time from one step to the next."""
        if not workers:
            return self.load_wall + self.step_wall
        shared = (self.load_cpu + self.step_cpu) / cores
        return max(self.step_wall, self.load_wall / workers, shared)

    def workers_needed(self, margin: float = 1) -> int:
        """Return how many workers deliver one batch per step, if none has to wait for a CPU."""
        return math.ceil(margin * self.load_wall / self.step_wall)

    def loading_cores_needed(self) -> int:
        return math.ceil(self.load_cpu / self.step_wall)
