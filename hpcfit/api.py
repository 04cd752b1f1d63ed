"""The functions of `import hpcfit`. Each loads only what it needs, so that planning is quick."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from hpcfit.core.errors import InputError
from hpcfit.model.job import Job
from hpcfit.model.node import Node
from hpcfit.model.plan import Plan
from hpcfit.model.programs import site_programs
from hpcfit.model.words import as_path, expand_here
from hpcfit.solver.invocation import with_multirun
from hpcfit.solver.solve import solve

if TYPE_CHECKING:
    import submitit

    from hpcfit.launch.resume import Latest


def plan(node: Node, job: Job | None = None, *, resume: str | int | None = None) -> Plan:
    """Fit a job to a node. The job's keys go on top of those in the node file.

    `resume` is the id or folder of an earlier job with `runs`. The plan then starts only the runs
    that are new or have not succeeded, and a job without a command takes that job's keys.
    Raises InputError for what cannot work.
    """
    if not isinstance(node, Node):
        raise TypeError(f"plan() takes a Node, such as Node.load({node!r})")
    if resume is None:
        return plan_after(node, job, None)
    from hpcfit.launch.resume import latest_job, with_earlier_keys

    latest = latest_job(job.over(node.job) if job else node.job, str(resume))
    return plan_after(node, with_earlier_keys(job or Job(), latest), latest)


def plan_after(node: Node, job: Job | None, latest: "Latest | None") -> Plan:
    """Do the work of `plan`, once the job to resume, if any, has been found."""
    if programs := site_programs():
        site = node.site.model_copy(update={"programs": programs | node.site.programs})
        node = node.model_copy(update={"site": site})
    whole = _with_data_size(with_multirun(job.over(node.job) if job else node.job))
    if latest is None:
        return solve(node, whole).replace(asked=job)
    from hpcfit.launch.resume import continued

    return solve(node, *continued(whole, latest)).replace(asked=job)


def _with_data_size(job: Job) -> Job:
    if job.data.path is None or job.data.size or job.data.preload == "off":
        return job
    path = expand_here(as_path(job.data.path))
    if path is None or not os.access(path, os.R_OK):
        return job
    from hpcfit.launch.data_size import staged_size

    try:
        return Job.checked({"data": {"size": f"{staged_size(path)}B"}}, {}).over(job)
    except InputError as error:
        error.key, error.where = "data.path", job.origin("data.path") or job.origin("data")
        raise


def script(plan: Plan, *, templates: str | os.PathLike[str] | None = None) -> str:
    """The sbatch script. Also copies the runtime that it uses to `OUTPUT_DIR/lib`.

    `templates` is a folder with a `job.sh.j2` that extends `base.sh.j2`. The default,
    also for `submit`, is the variable HPCFIT_TEMPLATES.
    """
    from hpcfit.launch.library import install_runtime
    from hpcfit.launch.preflight import check_script
    from hpcfit.launch.snapshot import with_snapshot
    from hpcfit.render.batch import batch_script

    check_script(plan)
    made = batch_script(with_snapshot(plan), templates)
    install_runtime(plan, made)
    return made.text


def submit(
    plan: Plan,
    function: Callable[..., Any] | None = None,
    /,
    *args: Any,
    **kwargs: Any,
) -> "submitit.Job[Any]":
    """Submit the plan's command, or `function(*args, **kwargs)` on every rank or run.

    A function's values come back from `job.results()`, in the order of the ranks.
    """
    from hpcfit.launch.functions import submit_function
    from hpcfit.launch.submission import submit_command

    if function is None:
        if args or kwargs:
            raise TypeError("submit() takes arguments only together with a function")
        return submit_command(plan)
    return submit_function(plan, function, args, kwargs)


def map_array(
    plan: Plan, function: Callable[..., Any], /, *iterables: Iterable[Any]
) -> "list[submitit.Job[Any]]":
    """Call a function on each value, as `map` does, in the packed runs of one job.

    Each call has a job-like result, whose `result()` waits for that run alone and raises only
    its error. Cancelling one cancels the whole job.
    """
    from hpcfit.launch.functions import submit_calls

    return submit_calls(plan, function, iterables)


def submitit_parameters(plan: Plan) -> dict[str, Any]:
    """The plan's resources, limits and pinning, for a `SlurmExecutor` or an `AutoExecutor`."""
    from hpcfit.launch.executor.parameters import executor_parameters

    return executor_parameters(plan)
