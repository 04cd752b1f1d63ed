"""The Rule type. A rule's docstring is its documentation: what, why, and two examples."""

import inspect
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from hpcfit.check.edits import Edits
from hpcfit.check.sbatch.reading import Script

Level = Literal["error", "warning", "info"]


class Fault(NamedTuple):
    line: int
    message: str
    fix: str
    level: Level | None = None  # This is set if the fault is less severe than its rule's level.
    edits: Edits = ()
    safe: bool = True  # True if the edits are surely what was meant, so --fix may make them.


Faults = Iterator[Fault]
Check = Callable[[Script], Faults]


class Rule(NamedTuple):
    code: str
    level: Level
    check: Check
    repairs: bool  # If true, the other rules read the script with this rule's edits applied.

    @property
    def explanation(self) -> str:
        return (inspect.getdoc(self.check) or "").partition("\nBad:\n")[0].strip()

    @property
    def examples(self) -> tuple[str, str]:
        """The bad and the good example script from the rule's docstring."""
        both = (inspect.getdoc(self.check) or "").partition("\nBad:\n")[2]
        bad, _, good = both.partition("\nGood:\n")
        return inspect.cleandoc(f"\n{bad}"), inspect.cleandoc(f"\n{good}")


RULES: list[Rule] = []


def rule(level: Level, *, repairs: bool = False) -> Callable[[Check], Check]:
    """Register a rule. The function's name gives the rule's code, which users' files depend on."""

    def register(check: Check) -> Check:
        RULES.append(Rule(check.__name__.replace("_", "-"), level, check, repairs))
        return check

    return register
