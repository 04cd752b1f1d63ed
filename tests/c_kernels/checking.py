"""Comparing every instruction set of the library in argv[1] with an expected result."""

import sys
from collections import Counter
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from hpcfit.kernels import build
from hpcfit.kernels.library import Declined, Library

_every = (Library(Path(sys.argv[1]), name) for name in build.INSTRUCTION_SETS)
LIBRARIES = {each.instruction_set: each for each in _every}
"""One for each instruction set that this CPU has."""
outcomes = Counter()
seeds = st.integers(0, 2**31)


def examples(number):
    checks = list(HealthCheck)
    options = {"derandomize": True, "deadline": None, "database": None}
    return settings(max_examples=number, suppress_health_check=checks, **options)


def check(name, prepare, expected, *, same, may_decline=False):
    """`prepare` gets a library. Every instruction set must give the expected bits, or decline."""
    for instruction_set, library in LIBRARIES.items():
        try:
            found = prepare(library)()
        except Declined as reason:
            assert may_decline, f"{instruction_set} declined {reason}"
            outcomes[name, "declined"] += 1
        else:
            assert same(found, expected), f"{instruction_set}: {found}\nis not\n{expected}"
            outcomes[name, "served"] += 1


def print_outcomes():
    for (name, outcome), number in sorted(outcomes.items()):
        print(name, outcome, number // len(LIBRARIES))
