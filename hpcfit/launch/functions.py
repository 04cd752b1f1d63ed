"""Submitting Python functions: one call on every rank or run, or one call for each value."""

import json
import os
import reprlib
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from hpcfit.core.errors import InputError
from hpcfit.core.notes import warn
from hpcfit.launch.executor.jobs import FittedJob
from hpcfit.launch.library import install, output_folder
from hpcfit.launch.submission import prepare, send_prepared
from hpcfit.model.plan import Plan
from hpcfit.model.runs import MAX_RUNS
from hpcfit.records.folder import LIBRARY_FOLDER
from hpcfit.records.plan import CALL_MODULE
from hpcfit.slurm.submission import MaybeQueuedError
from hpcfit.solver.solve import revised, solve


def submit_function(
    plan: Plan, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> FittedJob:
    if isinstance(plan.job.runs, tuple) and not any("{" in text for text in plan.job.env.values()):
        warn(
            'a function gets its run\'s named values through `env`, as in env={"LR": "{lr}"}; '
            "hpcfit.map_array passes it any Python value"
        )
    return _submit(plan, function, [(args, kwargs)])


def submit_calls(
    plan: Plan, function: Callable[..., Any], iterables: Sequence[Iterable[Any]]
) -> list[Any]:
    if not iterables:
        raise TypeError("map_array() needs the values to call the function with")
    calls = list(zip(*iterables, strict=True))
    if not calls:
        return []
    if plan.earlier or plan.job.run_count not in (0, len(calls)) or len(calls) > MAX_RUNS:
        cause = f"map_array makes a run for each of its {len(calls):,} values"
        raise InputError(cause, "plan without `runs` and `resume`", key="runs")
    # The values only label the runs, in the log and the report.
    runs = [{"arguments": ", ".join(map(reprlib.repr, call))} for call in calls]
    packed = solve(plan.node, plan.job.replace(runs=runs)).replace(asked=plan.asked)
    job = _submit(packed, function, [(call, {}) for call in calls])
    return [job.task(index) for index in range(len(calls))]


def _submit(plan: Plan, function: Callable[..., Any], calls: Sequence[Any]) -> FittedJob:
    """`calls` has the positional and named arguments for each run, or once for all."""
    if not callable(function):
        raise TypeError(f"{function!r} is not a function; a command belongs in Job(command=…)")
    # Each call is pickled apart, so that a run loads only its own.
    parts = [cloudpickle.dumps(each) for each in (function, *calls)]
    library = output_folder(plan.job) / LIBRARY_FOLDER
    call_file = library / f"call-{uuid.uuid4().hex}.pkl"
    changes: dict[str, Any] = {"command": ("python", "-m", CALL_MODULE, str(call_file))}
    if plan.job.python is None and plan.job.container is None:
        changes["python"] = (sys.executable,)  # The function was pickled for this environment.
    prepared = prepare(revised(plan, **changes).replace(asked=plan.asked or plan.job), None)
    plan = prepared.plan

    # Ship a copy of cloudpickle, which is pure Python, as the job's environment may lack it.
    pickler = library / f"cloudpickle-{cloudpickle.__version__}"
    sources = Path(cloudpickle.__file__).parent.glob("*.py")
    install(pickler, {f"cloudpickle/{path.name}": path.read_bytes() for path in sources})
    own_paths = sys.path if "python" in changes else sys.path[:1]
    header = {
        "python": sys.version_info[:2],
        "first_paths": [str(pickler), os.path.abspath(sys.path[0])],
        "last_paths": [os.path.abspath(path) for path in own_paths],
        "sizes": list(map(len, parts)),
    }
    call_file.write_bytes(json.dumps(header).encode() + b"\n" + b"".join(parts))

    if plan.packing:
        results = plan.resumed_runs or range(plan.packing.runs)
    else:
        results = range(
            plan.nodes * (1 if plan.traits.program_starts_ranks else plan.processes_per_node)
        )
    try:
        job = send_prepared(prepared, results)
    except InputError as error:
        if not isinstance(error, MaybeQueuedError):
            call_file.unlink()
        raise
    with suppress(OSError):
        call_file.rename(job.folder.call)
    return job
