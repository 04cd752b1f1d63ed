"""`plan`, `script`, `submit` and `run`: four views of one plan."""

import os
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hpcfit.cli.options import (
    JobCommand,
    job_options,
    node_argument,
    read_job,
    resume_option,
    templates_option,
)
from hpcfit.cli.output import json_option, show, show_json
from hpcfit.core.errors import InputError
from hpcfit.core.notes import Note, say, warn
from hpcfit.core.units import format_time

if TYPE_CHECKING:
    from hpcfit.model.plan import Plan
    from hpcfit.records.folder import JobFolder

SLURM_ONLY = ("nodes", "time", "account", "partition", "qos", "requeue", "trial", "after", "sbatch")


def _refuse_function(fit: "Plan", resume: str | None) -> None:
    if resume and fit.job.command is None:
        fix = "submit the function again from Python, for the values that failed"
        raise InputError(f"job {resume} ran a function, and no command", fix, where="--resume")


def _read(node: str, job_file: str | None, resume: str | None, options: dict[str, Any]) -> "Plan":
    from hpcfit import api
    from hpcfit.model.node import Node

    fit = api.plan(Node.load(node), read_job(job_file, options), resume=resume)
    _refuse_function(fit, resume)
    return fit


def _warn_of(notes: Iterable[Note]) -> None:
    for note in notes:
        if note.level == "warning":
            warn(note.message)


@click.command(cls=JobCommand)
@node_argument
@job_options()
@resume_option
@json_option
def plan(
    node: str, job_file: str | None, resume: str | None, as_json: bool, **options: Any
) -> None:
    """Explain how a job fits a node.

    NODE is a node file or a name from `hpcfit presets`. Options override the JOB file.
    Nothing is written.
    """
    # pydantic would search every installed package for plugins. No job inherits this from `plan`.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    from hpcfit.cli.explain import explain
    from hpcfit.launch.environment import overrides, unset_variables

    fit = _read(node, job_file, resume, options)
    fit = fit.replace(notes=(*overrides(fit), *unset_variables(fit), *fit.notes))
    if as_json:
        show_json(fit.model_dump(mode="json"))
        return
    arguments = shlex.join(sys.argv[sys.argv.index("plan") + 1 :] if "plan" in sys.argv else [node])
    example = "" if fit.job.command else " -- train.py --num-workers {workers}"
    show(explain(fit, f"hpcfit submit {arguments}{example}"))


@click.command(cls=JobCommand)
@node_argument
@job_options()
@resume_option
@templates_option
@click.option("-o", "--output", type=click.Path(readable=False), help="Write it to this file.")
def script(
    node: str,
    job_file: str | None,
    resume: str | None,
    templates: str | None,
    output: str | None,
    **options: Any,
) -> None:
    """Print the sbatch script.

    Also copies the runtime that the script uses to OUTPUT_DIR/lib.
    """
    from hpcfit import api
    from hpcfit.launch.environment import lost_environment, overrides, unset_variables
    from hpcfit.render.quoting import encode

    fit = _read(node, job_file, resume, options)
    if output and Path(output).resolve() in [
        Path(each).resolve() for each in (node, job_file or node)
    ]:
        raise InputError("it would overwrite its own input", "name another file", where=output)
    content = encode(api.script(fit, templates=templates))
    _warn_of((*fit.notes, *overrides(fit), *lost_environment(fit), *unset_variables(fit)))
    if output in (None, "-"):
        sys.stdout.buffer.write(content)
        return
    try:
        Path(str(output)).write_bytes(content)
    except OSError as error:
        raise InputError(
            f"cannot write it: {error.strerror}", "check the path", where=str(output)
        ) from None
    say(f"wrote {output}; start it from this folder with: sbatch {shlex.quote(str(output))}")


@click.command(cls=JobCommand)
@node_argument
@job_options()
@resume_option
@templates_option
@click.option("--wait", is_flag=True, help="Follow the log on stderr until the job ends.")
def submit(
    node: str,
    job_file: str | None,
    resume: str | None,
    templates: str | None,
    wait: bool,
    **options: Any,
) -> None:
    """Submit the job to Slurm, and print its id.

    The file that is submitted is the one that `hpcfit script` prints.
    """
    from hpcfit.launch.follow import follow, situation
    from hpcfit.launch.submission import submit_command

    fit = _read(node, job_file, resume, options)
    _warn_of(fit.notes)
    job = submit_command(fit, templates)
    show(job.job_id)
    if fit.job.time is None and fit.time_seconds:
        say(f"it asks for the site's longest time, {format_time(fit.time_seconds)}; see --time")
    if not wait:
        log = "" if "output" in fit.job.sbatch else f"; its log will be {job.paths.stdout.name}"
        say(f"submitted job {job.job_id}{log}")
        if not job.done(force_check=True) and job.waiting():
            say(situation(job))
        return
    try:
        state = follow(job)
    except KeyboardInterrupt:
        say(f"job {job.job_id} goes on; `scancel {job.job_id}` ends it")
        sys.exit(130)
    say(f"job {job.job_id} ended as {state}")
    if state in ("FAILED", "OUT_OF_MEMORY"):
        _diagnose(job.folder)
    sys.exit(state != "COMPLETED")


def _diagnose(folder: "JobFolder") -> None:
    from hpcfit.core.words import printable
    from hpcfit.report.summary import build_report

    with suppress(InputError):
        if cause := build_report(folder).cause:
            say(printable(f"{cause.text.rstrip('.')}. {cause.fix or cause.detail}".strip()))


@click.command(cls=JobCommand)
@job_options(without=SLURM_ONLY)
@resume_option
@templates_option
def run(job_file: str | None, resume: str | None, templates: str | None, **options: Any) -> None:
    """Run the job on the CPUs and GPUs at hand, without Slurm."""
    from hpcfit.api import plan_after
    from hpcfit.hardware.machine import node_at_hand
    from hpcfit.launch.local import local_job, run_here
    from hpcfit.launch.resume import latest_job, with_earlier_keys

    job = read_job(job_file, options)
    if latest := None if resume is None else latest_job(job, resume):
        job = with_earlier_keys(job, latest)
    fit = plan_after(node_at_hand().at_hand_for(job), local_job(job), latest).replace(asked=job)
    _refuse_function(fit, resume)
    _warn_of(note for note in fit.notes if note.code != "idle-gpus")
    outcome = run_here(fit, templates)
    if outcome.interrupted:
        sys.exit(130)
    if outcome.exit_code:
        say(f"the job failed with exit status {outcome.exit_code}")
        _diagnose(outcome.folder)
        sys.exit(1)


@click.command()
@click.argument("kind", type=click.Choice(["node", "job"]))
def schema(kind: str) -> None:
    """Print the JSON Schema of node or job files, for editors."""
    from hpcfit.model.job import Job
    from hpcfit.model.node import Node

    show_json((Node if kind == "node" else Job).model_json_schema())
