"""`tune`: measure the real script, and choose its workers."""

import shlex
import sys
from typing import TYPE_CHECKING, Any

import click

from hpcfit.cli.options import JobCommand, complete_node, job_options, read_job, templates_option
from hpcfit.cli.output import json_option, show, show_json
from hpcfit.core.errors import InputError
from hpcfit.core.notes import say

if TYPE_CHECKING:
    from hpcfit.model.job import Job
    from hpcfit.model.plan import Plan

# These job options are left out, since tune chooses them or sets them for its own short job.
_WITHOUT = (
    "workers",
    "threads-per-worker",
    "nodes",
    "time",
    "requeue",
    "resume-args",
    "monitor",
    "snapshot",
)
_LEAST_BUDGET, _MOST_BUDGET = 1, 86400


@click.command(cls=JobCommand)
@job_options(without=_WITHOUT)
@click.option("--budget", metavar="TIME", default="60s", help="Time to measure.  [default: 60s]")
@click.option(
    "--submit",
    "node",
    metavar="NODE",
    shell_complete=complete_node,
    help="Measure in a short Slurm job on this kind of node.",
)
@templates_option
@click.option("-o", "--output", type=click.Path(readable=False), help="Write the tuned job file.")
@json_option
def tune(
    job_file: str | None,
    budget: str,
    node: str | None,
    templates: str | None,
    output: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Time the script's step and DataLoader, and choose its workers.

    The unchanged script runs for a few steps, and is stopped before it finishes an epoch.
    Its files stay as they are. The same batches are also loaded with and without boost.
    """
    from hpcfit.model import jobfile
    from hpcfit.model.job import Job
    from hpcfit.model.yaml_text import as_yaml
    from hpcfit.tune import choice
    from hpcfit.tune.failures import ScriptFailedError
    from hpcfit.tune.measuring import measure
    from hpcfit.tune.text import describe

    seconds = _read_budget(budget)
    job = read_job(job_file, options)
    if output is not None:
        jobfile.check_target(output, node)
    plan = _plan(job, node)
    try:
        record = measure(plan, seconds, node is not None, templates)
    except ScriptFailedError as error:
        say(f"error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)

    keys = choice.job_keys(record, plan, for_node=node is not None)
    result = choice.result(record, plan, keys)
    if as_json:
        show_json(result)
    else:
        show(describe(result))
    if output is None:
        if not as_json:
            show(f"\nFor the job file, which -o FILE writes:\n\n{as_yaml(keys).rstrip()}")
        return
    wanted = Job.checked(keys, {}).over(job)
    before = jobfile.given_keys(Job.load(job_file)) if job_file else {}
    changes = {
        key: value for key, value in jobfile.given_keys(job).items() if before.get(key) != value
    }
    jobfile.write_job(output, job_file, changes | keys, wanted)
    step = f"submit {shlex.quote(node)}" if node else "run"
    say(f"wrote {output}; start it with: hpcfit {step} {shlex.quote(output)}")


def _read_budget(text: str) -> float:
    from hpcfit.core.units import parse_seconds

    seconds = parse_seconds(text) or parse_seconds(f"{text}s")
    if not seconds or not _LEAST_BUDGET <= seconds <= _MOST_BUDGET:
        cause = f"{text!r} is not a time from a second to a day"
        raise InputError(cause, "write it like 90s or 5m", where="--budget")
    return seconds


def _plan(job: "Job", node: str | None) -> "Plan":
    """Return the real job's plan, for the named node or else for this machine."""
    from hpcfit import api
    from hpcfit.hardware.machine import node_at_hand
    from hpcfit.launch.local import local_job
    from hpcfit.model.node import Node

    # Drop the user's training figures: they are about to be replaced, and may not divide evenly
    # among one node's ranks.
    job = job.replace(training=None)
    if node is not None:
        return api.plan(Node.load(node), job)
    job = local_job(job)
    return api.plan(node_at_hand().at_hand_for(job), job)
