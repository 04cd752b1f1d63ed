"""What a training step is, and which of a process's loaders it trains from.

The report, tune and the running job all use these definitions.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

# cuDNN's search, compilation and the allocator's growth make the first steps unlike the rest.
WARM_UP_STEPS = 3
_Key = TypeVar("_Key")


class Step(NamedTuple):
    """A step lasts from asking a loader for one batch to asking it for the next."""

    wait: float
    """Seconds spent waiting for that batch."""
    other_wait: float
    """Seconds spent waiting for other loaders meanwhile, as in zip(first, second)."""
    compute: float
    """The remaining seconds of the step."""
    compute_cpu: float
    """The CPU seconds used during `compute`. They are only measured under `hpcfit tune`."""
    with_gradients: bool
    learned: bool
    """Whether the step ran an optimizer or a backward pass."""
    left_epoch: bool = False
    """Whether a new epoch cut the step off, as happens after `break` or a look at one batch."""

    @property
    def seconds(self) -> float:
        return self.wait + self.other_wait + self.compute


class StepTotals(NamedTuple):
    """The sums over one loader's steps."""

    sequential: bool
    """The loader does not shuffle."""
    steps: int = 0
    seconds: float = 0
    wait: float = 0
    other_wait: float = 0
    no_grad_steps: int = 0
    learning_steps: int = 0

    def plus(self, step: Step) -> "StepTotals":
        return StepTotals(
            self.sequential,
            self.steps + 1,
            self.seconds + step.seconds,
            self.wait + step.wait,
            self.other_wait + step.other_wait,
            self.no_grad_steps + (not step.with_gradients),
            self.learning_steps + step.learned,
        )


def training_loader(loaders: Mapping[_Key, StepTotals]) -> _Key | None:
    """Return the key of the loader whose steps update the model.

    If that does not decide it, a loader is taken for validation when it runs without gradients,
    does not shuffle, or runs for less time.
    """
    stepped = {key: totals for key, totals in loaders.items() if totals.steps and totals.seconds}
    longest = max((totals.seconds for totals in stepped.values()), default=0)
    most_learning = max((totals.learning_steps for totals in stepped.values()), default=0)

    def likeness(key: _Key) -> tuple[float, ...]:
        totals = stepped[key]
        # Loaders that are read together have the same steps, so prefer the one with more waiting.
        in_step = totals.seconds > 0.8 * longest
        return (
            totals.learning_steps > most_learning / 20,
            totals.seconds > longest / 20,
            totals.no_grad_steps < totals.steps / 2,
            not totals.sequential,
            in_step,
            totals.wait if in_step and totals.other_wait > 0 else 0,
            totals.seconds,
        )

    return max(stepped, key=likeness, default=None)
