"""`hpcfit env`."""

import sys
from contextlib import suppress
from itertools import pairwise
from typing import Any

import click

from hpcfit.cli.options import JobCommand, job_options, read_job
from hpcfit.core.errors import InputError
from hpcfit.core.notes import say

# These job options are left out, since the script's own directives and launch line decide them.
_WITHOUT = (
    "name nodes runs gpu-memory-per-run time memory account partition qos launcher python "
    "container container-runtime requeue resume-args trial processes-per-gpu after sbatch snapshot"
).split()


def _print(lines: str) -> None:
    sys.stdout.buffer.write(lines.encode(errors="surrogateescape"))


def _step_aside(data: str | None) -> None:
    from hpcfit.env.lines import fallback_lines

    _print(fallback_lines(data))
    say("env is off, and the script goes on without it")


class _EnvCommand(JobCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = [part for word in args for part in word.split("=", word.startswith("--data="))]
        try:
            if "--" in args:
                raise InputError("env takes no command", "leave it on the script's own launch line")
            return super().parse_args(ctx, args)
        except (click.UsageError, InputError):
            _step_aside(dict(pairwise(words)).get("--data"))
            raise

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return click.Command.collect_usage_pieces(self, ctx)


@click.command(cls=_EnvCommand)
@job_options(without=_WITHOUT)
def env(job_file: str | None, **options: Any) -> None:
    """Fit a script of your own to its allocation.

    Put this after the script's setup, and leave its launch line as it is:

    \b
        eval "$(hpcfit env)"
    """
    data = options["data"]
    try:
        from hpcfit.env.adopt import environment_lines
        from hpcfit.env.staging import data_source

        job = read_job(job_file, options)
        with suppress(InputError):
            data = data_source(job)
        if only_looking := sys.stdout.isatty():
            say('nothing is started or staged until a script runs: eval "$(hpcfit env)"')
        _print(environment_lines(job, start=not only_looking))
    except Exception:
        _step_aside(data)
        raise
