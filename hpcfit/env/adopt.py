"""The steps that `hpcfit env` takes. If one step fails, the others still apply."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from hpcfit.core.errors import InputError
from hpcfit.core.files import replace_file
from hpcfit.core.notes import say, warn
from hpcfit.core.words import count
from hpcfit.env import staging
from hpcfit.env.allocation import Allocation, allocated_node, find_allocation, in_generated_script
from hpcfit.env.fitting import Fit, fit
from hpcfit.env.helper_start import start_helpers
from hpcfit.env.lines import shell_lines
from hpcfit.launch.library import install, make_output_folder
from hpcfit.model.job import Job
from hpcfit.model.words import Word, expand_here, variables_in
from hpcfit.node_memory import job_folders
from hpcfit.records import variables
from hpcfit.records.folder import LIBRARY_FOLDER, JobFolder
from hpcfit.records.inheritance import set_by_hpcfit
from hpcfit.records.plan import PLAN
from hpcfit.records.status import ATTEMPT, AttemptTimes
from hpcfit.render.job_plan import job_file
from hpcfit.render.library import digest, library_files, library_name
from hpcfit.runtime.code.recording import Starts
from hpcfit.runtime.context import number
from hpcfit.runtime.placement.own_script.limits import limits_to_set, users_limits
from hpcfit.slurm import jobs


def environment_lines(job: Job, *, start: bool = True) -> str:
    """Return the shell lines for the script to evaluate.

    If `start` is false, write no files and start nothing, and return only the lines that need
    neither.
    """
    if in_generated_script():
        say("env has nothing to add to a script that hpcfit has written")
        return ""
    allocation, source = find_allocation(), staging.data_source(job)
    stale = _stale_variables(allocation)
    for name in stale:
        del os.environ[name]
    sized = staging.with_data_size(job, source, allocation) if start else job
    fitted = _fit(sized, allocation, staging.held_in_ram(allocation, source))
    fitted = fitted._replace(plan=fitted.plan.replace(asked=job))
    kept = users_limits(fitted.in_job, os.environ)
    if not number("SLURM_PROCID"):
        _explain(fitted, kept)
    kept |= {name: fitted.plan.env[name] for name in job.env}
    fitted = fitted._replace(in_job=fitted.in_job._replace(own_variables=tuple(kept)))
    exports = limits_to_set(fitted.in_job, kept)
    exports["PYTHONUNBUFFERED"] = os.environ.get("PYTHONUNBUFFERED", "1")
    exports |= _start(fitted, allocation) if start else {}
    if source:
        staged = variables.NODE_DIR in exports and fitted.plan.preload.mode != "off"
        data = staging.stage(fitted.plan, source, allocation) if staged else source
        exports |= {variables.DATA: data, variables.DATA_SOURCE: source}
    return shell_lines(exports | _own_variables(fitted.plan.invocation.env, exports), stale)


def _fit(job: Job, allocation: Allocation, held_bytes: int) -> Fit:
    node = allocated_node().at_hand_for(job)
    try:
        return fit(node, job, allocation, held_bytes)
    except InputError as error:
        if error.key != "data.preload" or job.data.path is None:
            raise
        return fit(node, staging.unstaged(job, str(error)), allocation, held_bytes)


def _explain(fitted: Fit, kept: dict[str, str]) -> None:
    in_job = fitted.in_job
    share = count(in_job.processes_per_node, "process")
    share += f" with {count(in_job.cores_per_process, 'core')}"
    text = f"env: {count(in_job.gpus_per_node, 'GPU')} and {share} on a node, "
    text += f"workers {in_job.workers}, threads {in_job.threads_per_worker}"
    say(text + "".join(f"; kept {name}={value}" for name, value in kept.items()))
    if fitted.plan.job.data.size and fitted.plan.preload.mode == "disk":
        say(f"the data goes to the local disk: {fitted.plan.preload.reason}")
    for warning in fitted.warnings:
        warn(warning)


def _cause(error: InputError | OSError) -> str:
    return error.cause if isinstance(error, InputError) else str(error)


def _start(fitted: Fit, allocation: Allocation) -> dict[str, str]:
    try:
        exports = _install(fitted, allocation)
    except (InputError, OSError) as error:
        warn(f"only thread limits are set: {_cause(error)}; name another folder with --output-dir")
        return {}
    try:
        start_helpers(allocation, fitted.plan.node.site.scratch or tempfile.gettempdir(), exports)
    except (InputError, OSError) as error:
        lost = "staging, the store of decoded files and the nodes' records are off"
        warn(f"{lost}, since hpcfit's helper did not start: {_cause(error)}")
        return exports
    return exports | {variables.NODE_DIR: job_folders.node_folder(allocation.tag)}


def _same_job(allocation: Allocation) -> bool:
    return os.environ.get(variables.TAG) == allocation.tag and variables.JOB_DIR in os.environ


def _job_folder(job: Job, allocation: Allocation) -> JobFolder:
    if _same_job(allocation):
        return JobFolder(os.environ[variables.JOB_DIR])
    # Use the submission folder: scripts often change to a node's local disk, but `hpcfit report` is
    # run where sbatch was.
    here = os.getcwd()
    try:
        with suppress(OSError):
            os.chdir(os.environ.get("SLURM_SUBMIT_DIR", here) if allocation.job_id else here)
        return JobFolder(str(make_output_folder(job) / allocation.name))
    finally:
        os.chdir(here)


def _install(fitted: Fit, allocation: Allocation) -> dict[str, str]:
    """Write the runtime and the job's folder, and return the variables that name them."""
    folder, plan = _job_folder(fitted.plan.job, allocation), PLAN.encode(fitted.in_job)
    library = Path(folder.path).parent / LIBRARY_FOLDER
    # Name the file by its content, so that a later `hpcfit env` call does not change the plan of a
    # launch that is still running.
    plan_file = JobFolder(f"job-{digest({'plan': plan})}").plan
    install(library / library_name(), library_files())
    install(library, {plan_file: plan})
    os.makedirs(folder.run_dir(0), exist_ok=True)
    if not number("SLURM_PROCID"):
        _describe_job(folder, plan, job_file(fitted.plan))
        if not _same_job(allocation):
            _note_start(folder, allocation)
            Starts(fitted.in_job, folder).note()
    return {
        variables.JOB_DIR: folder.path,
        variables.RUN_DIR: folder.run_dir(0),
        variables.TAG: allocation.tag,
        variables.JOB: allocation.job_id or "",
        variables.LIBRARY: str(library / library_name()),
        variables.PLAN_FILE: str(library / plan_file),
        variables.CACHE_BYTES: str(fitted.plan.memory.cache_bytes),
    }


def _describe_job(folder: JobFolder, plan: bytes, job: bytes) -> None:
    replace_file(folder.plan, plan)
    replace_file(folder.job, job)
    for of_an_earlier_attempt in (folder.status(), folder.requeued()):
        Path(of_an_earlier_attempt).unlink(missing_ok=True)
    with suppress(OSError):
        if os.path.isfile(log := os.readlink("/proc/self/fd/2")):
            os.symlink(log, folder.log())


def _note_start(folder: JobFolder, allocation: Allocation) -> None:
    """Record when the job began, which may be long before this line of its script."""
    attempt, element = number("SLURM_RESTART_COUNT") or 0, number("SLURM_ARRAY_TASK_ID")
    rows = jobs.listed(allocation.name) if allocation.job_id else []
    passed, limit = next(((row.seconds, row.time_limit) for row in rows), (0, None))
    started = round(time.time() - passed, 3)
    ATTEMPT.write(
        folder.attempt(None, attempt), AttemptTimes(attempt, started, element, None, limit)
    )


def _own_variables(env: dict[str, Word], exports: dict[str, str]) -> dict[str, str]:
    """Expand the job's `env`, whose values may refer to one another and to the data's path."""
    os.environ.update(exports)
    for name, word in env.items():
        for variable in variables_in(word):
            if not variable.operator:
                os.environ.setdefault(variable.name, "")
        os.environ[name] = expand_here(word) or ""
    return {name: os.environ[name] for name in env}


def _stale_variables(allocation: Allocation) -> list[str]:
    """Return hpcfit's variables that were inherited from the job that submitted this one."""
    if _same_job(allocation):
        return []
    return [name for name in set_by_hpcfit(os.environ) if name.isidentifier() and name.isascii()]
