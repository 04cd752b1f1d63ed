"""The script, and the files under OUTPUT_DIR/lib that go with it."""

import os
import re
import sys
from typing import Any, NamedTuple

from hpcfit import __version__
from hpcfit.core.errors import InputError
from hpcfit.core.threads import BINDING_VARIABLES
from hpcfit.kernels.build import FILE_GUARD
from hpcfit.model.plan import Plan
from hpcfit.model.words import Word, as_path, variables_in
from hpcfit.records import folder as names
from hpcfit.records import variables
from hpcfit.records.folder import JobFolder
from hpcfit.records.plan import PLAN, STOPPING_SHARE
from hpcfit.records.status import ATTEMPT, STATUS
from hpcfit.render.container import container_runtime, setup_lines
from hpcfit.render.inheritance import kept_path
from hpcfit.render.job_plan import job_file, job_plan, sweep_file
from hpcfit.render.launch import LaunchLine
from hpcfit.render.library import MANIFEST, digest, library_name
from hpcfit.render.quoting import directive, encode, shell_path, shell_word
from hpcfit.render.setup import STATUS_CHECK
from hpcfit.render.staging import data_lines, staging_context
from hpcfit.render.step import on_first_task, step_lines
from hpcfit.render.templates import ENTRY, Folder, render, site_folder

_PLAN_FILE, _JOB_FILE = JobFolder("").plan, JobFolder("").job


class JobScript(NamedTuple):
    text: str
    files: dict[str, bytes]
    """The files that the script needs under OUTPUT_DIR/lib, by path, apart from the runtime."""


def batch_script(plan: Plan, templates: Folder = None, local_id: str | None = None) -> JobScript:
    """Render the sbatch script or, given a local run's id, the same script without Slurm parts."""
    site, launch = site_folder(templates), LaunchLine(plan)
    context = _context(plan, local_id, launch.task_variables)
    files = _runtime_files(plan, context)
    context |= {
        "runtime_script": _runtime_script(files),
        "directives": [] if local_id else _directives(plan),
        "step_lines": (step := step_lines(plan, local=local_id is not None)),
        "launch_lines": launch.lines,
        "task_lines": [*context["task_lines"], *_rank_lines(plan, local_id), *launch.substitutions],
    }
    context["uses_start_dir"] |= bool(site) or variables.START_DIR in "".join(launch.lines + step)
    return JobScript(render(ENTRY, context, site), files)


def executor_setup(plan: Plan) -> JobScript:
    """Render the setup lines that apply the plan in a script that submitit writes."""
    context = _context(plan, None, ()) | {
        "stock_executor": True,
        # The executor may make an array, whose elements are jobs of their own.
        "job_id": "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}"
        "${SLURM_ARRAY_JOB_ID:+_$SLURM_ARRAY_TASK_ID}",
        "rendezvous": False,
        "requeues": False,
    }
    files = _runtime_files(plan, context)
    text = render("submitit.sh.j2", context | {"runtime_script": _runtime_script(files)})
    return JobScript(text, files)


def _runtime_files(plan: Plan, context: dict[str, Any]) -> dict[str, bytes]:
    in_job = job_plan(plan, local=not context["slurm"], stock_executor=context["stock_executor"])
    files = {
        _PLAN_FILE: PLAN.encode(in_job),
        _JOB_FILE: job_file(plan),
        names.TASK_SCRIPT: encode(render("task.sh.j2", context)),
    }
    files[names.RUNTIME_SCRIPT] = encode(render("runtime.sh.j2", context | {"own_files": [*files]}))
    own = {f"job-{digest(files)}/{name}": content for name, content in files.items()}
    return own | dict(filter(None, [sweep_file(plan)]))


def _runtime_script(files: dict[str, bytes]) -> str:
    [script] = (name for name in files if name.endswith(names.RUNTIME_SCRIPT))
    return f"{names.LIBRARY_FOLDER}/{script}"


def _directives(plan: Plan) -> list[str]:
    directives = dict(plan.request.directives)
    # Slurm prefixes a relative log name with the working folder, and then expands % patterns in the
    # whole path.
    folder = os.path.join(os.getcwd(), str(directives.get("chdir", "")))
    for name in directives.keys() & {"output", "error"}:
        if re.search(r"[%\\]", folder) and not os.path.isabs(log := str(directives[name])):
            if "\\" in folder or not folder.isprintable():
                fix = "work in another folder, or name an absolute log with `sbatch: {output: …}`"
                raise InputError(f"Slurm cannot write a log below {folder!r}", fix)
            directives[name] = os.path.join(folder.replace("%", "%%"), log)
    return [directive(name, value) for name, value in directives.items()]


def _rank_lines(plan: Plan, local_id: str | None) -> list[str]:
    """Return the lines that set torch's rank variables when no launcher such as torchrun does."""
    if plan.packing:
        return []
    lines = []
    if plan.traits.task_per_rank:
        in_slurm = ("$SLURM_PROCID", "$SLURM_LOCALID", "$SLURM_NTASKS", plan.processes_per_node)
        values = zip(variables.OF_A_RANK, (0, 0, 1, 1) if local_id else in_slurm, strict=True)
        if ranks := [f"{name}={value}" for name, value in values if name not in plan.env]:
            lines.append(f"export {' '.join(ranks)}")
    elif plan.traits.program_starts_ranks and plan.nodes > 1:
        lines.append("export NODE_RANK=$SLURM_NODEID")
    if plan.traits.program_starts_ranks or local_id:
        lines.append(
            "unset SLURM_NTASKS # or Lightning would take this for a rank that srun started"
        )
    return lines


def _context(plan: Plan, local_id: str | None, task_variables: Word) -> dict[str, Any]:
    job, site, array = plan.job, plan.node.site, plan.request.is_array
    env, late = plan.invocation.env, plan.invocation.data_variables
    exports = {name: f"{name}={shell_word(word, required=False)}" for name, word in env.items()}
    task_lines = [*data_lines(plan), *(f"export {exports[name]}" for name in late)]
    staging, setup, runtime = staging_context(plan), setup_lines(plan), container_runtime(plan)
    # `setup` may have set the variables in these paths without exporting them, and tasks need them.
    paths = (job.data.path, site.scratch if plan.preload.mode == "disk" else None)
    in_task = variables_in(
        task_variables, *(as_path(each) for each in paths if each), *map(env.__getitem__, late)
    )
    needed = {each.name for each in in_task} - {"HOME", variables.DATA, variables.DATA_BIND, *env}
    needed = {name for name in needed if setup and not name.startswith("SLURM")}
    signal = str(plan.request.directives.get("signal", "")).upper()
    return staging | {
        "plan": plan,
        "job": job,
        "site": site,
        "version": __version__,
        "slurm": local_id is None,
        "stock_executor": False,
        "job_id": local_id or ("$SLURM_ARRAY_JOB_ID" if array else "$SLURM_JOB_ID"),
        "slurm_id": "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if array else "$SLURM_JOB_ID",
        "tag": "$$.$RANDOM" if local_id else "$SLURM_JOB_ID.$RANDOM",
        "element": "$SLURM_ARRAY_TASK_ID" if array else None,
        "output_dir": shell_path(job.output_dir, start="$PWD"),
        "uses_start_dir": variables.START_DIR in "".join([*task_lines, staging["data_parent"]]),
        "files": JobFolder(f"${variables.JOB_DIR}"),
        "library": library_name(),
        "file_guard": FILE_GUARD.file_name("$(uname -m)"),
        "manifest": MANIFEST,
        "plan_file": _PLAN_FILE,
        "job_file": _JOB_FILE,
        "task_script": names.TASK_SCRIPT,
        "task_mark": names.TASK_MARK,
        "monitor_pid": names.MONITOR_PID,
        "attempt_version": ATTEMPT.version,
        "status_version": STATUS.version,
        "status_check": STATUS_CHECK,
        "term_marks": names.TERM_MARKS,
        "preempted_suffix": names.PREEMPTED_SUFFIX,
        "own_python": sys.executable,
        # A task that runs entirely inside the container cannot see hpcfit's own Python.
        "task_in_container": bool(runtime and runtime.in_srun),
        "on_first_task": "" if local_id else on_first_task(plan),
        "kept_path": kept_path(plan),
        "inherited_variables": variables.OF_AN_ENCLOSING_JOB,
        "rendezvous": not plan.packing and plan.traits.needs_rendezvous(plan.nodes),
        "requeues": local_id is None and plan.requeuing.is_on,
        "stopping_seconds": max(1, int((plan.requeue_warning_seconds or 0) * STOPPING_SHARE)),
        # A job that asks for TERM as a warning goes on after it, and still needs its data.
        "term_is_final": not re.search(r"(^|:)((SIG)?TERM|15)(@|$)", signal),
        "workdir": None if local_id else plan.request.directives.get("chdir"),
        "setup": setup,
        "binding_variables": BINDING_VARIABLES,
        "limits": [
            f"{name}={value}"
            for name, value in (plan.env | {"PYTHONUNBUFFERED": "1"}).items()
            if name not in env
        ],
        "exports": [*(exports[name] for name in env if name not in late), *sorted(needed)],
        "task_lines": task_lines,
    }
