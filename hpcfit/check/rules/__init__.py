"""The rules register themselves on import. Repairs are tried in the order of registration."""

from hpcfit.check.rules import (  # noqa: F401
    copying,
    cpus,
    directives,
    gpus,
    header,
    idle,
    launch,
    lifetime,
    node,
    ports,
    rendezvous,
    signals,
    slowdowns,
    steps,
    syntax,
    threads,
    values,
)
from hpcfit.check.rules.rule import RULES

__all__ = ["RULES"]
