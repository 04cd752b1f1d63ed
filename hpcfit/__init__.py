"""Fit a PyTorch job to the Slurm node it runs on."""

# Every rank imports this file, so it imports nothing: not even typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcfit.api import map_array, plan, script, submit, submitit_parameters
    from hpcfit.caching.api import cache
    from hpcfit.core.errors import InputError
    from hpcfit.model.job import Job
    from hpcfit.model.node import Node
    from hpcfit.model.plan import Plan
    from hpcfit.runtime.arguments import dali_kwargs, loader_kwargs
    from hpcfit.runtime.requeue.stopping import requeue, should_stop

__version__ = "0.1.0"

__all__ = [
    "InputError",
    "Job",
    "Node",
    "Plan",
    "cache",
    "dali_kwargs",
    "loader_kwargs",
    "map_array",
    "plan",
    "requeue",
    "script",
    "should_stop",
    "submit",
    "submitit_parameters",
]

_HOMES = {
    "InputError": "core.errors",
    "Job": "model.job",
    "Node": "model.node",
    "Plan": "model.plan",
    "cache": "caching.api",
    "dali_kwargs": "runtime.arguments",
    "loader_kwargs": "runtime.arguments",
    "plan": "api",
    "requeue": "runtime.requeue.stopping",
    "script": "api",
    "should_stop": "runtime.requeue.stopping",
    "submit": "api",
    "submitit_parameters": "api",
    "map_array": "api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'hpcfit' has no attribute {name!r}")
    if (python := __import__("sys").version_info) < (3, 10):
        raise RuntimeError(
            f"hpcfit.{name} needs Python 3.10 or newer, and this is {python[0]}.{python[1]}. "
            "Use a newer one, or read the plan from $HPCFIT_WORKERS and $HPCFIT_THREADS"
        )
    value: object = getattr(__import__(f"hpcfit.{_HOMES[name]}", fromlist=[name]), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
