"""The rules, which register themselves on import."""

from hpcfit.lint.rules import cpus, gpus, header, launch, lifetime, node, rendezvous
from hpcfit.lint.rules.rule import RULES

__all__ = ["RULES", "cpus", "gpus", "header", "launch", "lifetime", "node", "rendezvous"]
