"""Submitting a plan's command, or a Python function."""

import json
import os
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from hpcfit.core.errors import InputError
from hpcfit.core.notes import warn
from hpcfit.launch.environment import lost_environment, overrides, unset_variables
from hpcfit.launch.executor.jobs import FittedJob, JobOutputs
from hpcfit.launch.executor.sending import send
from hpcfit.launch.library import install, install_runtime, output_folder
from hpcfit.launch.preflight import check_folders, check_script, doubtful_programs, missing_files
from hpcfit.model.plan import Plan
from hpcfit.records.folder import LIBRARY_FOLDER
from hpcfit.render.batch import batch_script
from hpcfit.render.quoting import encode
from hpcfit.render.templates import Folder
from hpcfit.slurm.submission import MaybeQueuedError, confirm_queued, require_slurm, try_request
from hpcfit.solver.solve import revised


def submit_command(plan: Plan, templates: Folder = None) -> FittedJob:
    return _send(plan, _checked_script(plan, templates), results=())


def submit_function(
    plan: Plan, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> FittedJob:
    if not callable(function):
        raise TypeError(f"{function!r} is not a function; a command belongs in Job(command=…)")
    if isinstance(plan.job.runs, tuple) and not any("{" in text for text in plan.job.env.values()):
        warn('a function gets its run\'s named values through `env`, as in env={"LR": "{lr}"}')
    payload = cloudpickle.dumps((function, args, kwargs))
    library = output_folder(plan.job) / LIBRARY_FOLDER
    call_file = library / f"call-{uuid.uuid4().hex}.pkl"
    changes: dict[str, Any] = {"command": ("python", "-m", "hpcfit.runtime.call", str(call_file))}
    if plan.job.python is None and plan.job.container is None:
        changes["python"] = (sys.executable,)  # The function was pickled for this environment.
    plan = revised(plan, **changes)
    text = _checked_script(plan, None)

    # Ship a copy of cloudpickle, which is pure Python, as the job's environment may lack it.
    pickler = library / f"cloudpickle-{cloudpickle.__version__}"
    sources = Path(cloudpickle.__file__).parent.glob("*.py")
    install(pickler, {f"cloudpickle/{path.name}": path.read_bytes() for path in sources})
    own_paths = sys.path if "python" in changes else sys.path[:1]
    header = {
        "python": sys.version_info[:2],
        "first_paths": [str(pickler), os.path.abspath(sys.path[0])],
        "last_paths": [os.path.abspath(path) for path in own_paths],
    }
    call_file.write_bytes(json.dumps(header).encode() + b"\n" + payload)

    if plan.packing:
        results = plan.resumed_runs or range(plan.packing.runs)
    else:
        results = range(
            plan.nodes * (1 if plan.traits.program_starts_ranks else plan.processes_per_node)
        )
    try:
        job = _send(plan, text, results)
    except InputError as error:
        if not isinstance(error, MaybeQueuedError):
            call_file.unlink()
        raise
    with suppress(OSError):
        call_file.rename(job.folder.call)
    return job


def _checked_script(plan: Plan, templates: Folder) -> str:
    """Check the job, install its runtime and return its script. A refused job writes nothing."""
    check_script(plan)
    script = batch_script(plan, templates)
    output_folder(plan.job)
    check_folders(plan)
    for note in (
        *overrides(plan),
        *lost_environment(plan),
        *missing_files(plan),
        *doubtful_programs(plan),
        *unset_variables(plan),
    ):
        warn(note.message)
    require_slurm()
    if plan.job.trial:
        try_request(encode(script.text))
    install_runtime(plan, script, required=True)
    return script.text


def _send(plan: Plan, text: str, results: Sequence[int]) -> FittedJob:
    job = send(text, _outputs(plan, results))
    try:
        if plan.job.trial:
            confirm_queued(encode(text), job.job_id)
    except InputError:
        with suppress(OSError):
            os.unlink(job.folder.batch_script)
            os.rmdir(job.folder.path)
        raise
    return job


def _outputs(plan: Plan, results: Sequence[int]) -> JobOutputs:
    return JobOutputs(
        output=output_folder(plan.job),
        log_prefix=os.path.join(
            os.getcwd(), str(plan.request.directives.get("chdir", "")), plan.name
        ),
        elements=range(plan.nodes) if plan.request.is_array else (None,),
        results=results,
        unit="run" if plan.packing else "rank",
    )
