"""The `hpcfit` command. Commands import what they need when they run, to keep --help quick."""

import atexit
import gc
import io
import os
import sys
from typing import Any

import click

from hpcfit import __version__
from hpcfit.cli.check import check
from hpcfit.cli.detect import detect
from hpcfit.cli.doctor import doctor
from hpcfit.cli.env import env
from hpcfit.cli.fit import plan, run, schema, script, submit
from hpcfit.cli.presets import presets
from hpcfit.cli.report import report
from hpcfit.cli.tune import tune
from hpcfit.core.errors import InputError, NothingToResumeError
from hpcfit.core.notes import say


def _explain(error: OSError) -> InputError:
    try:
        os.getcwd()
    except FileNotFoundError:
        return InputError("the working folder has been deleted", "`cd` to one that exists")
    where = os.fsdecode(error.filename) if error.filename else "the output"
    return InputError(
        error.strerror or str(error), "check the path, and the room on its disk", where=where
    )


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        # Imports make many objects and hardly any garbage, so looking for it often is wasted.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)  # Python's last collections would add 20 ms to a command.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # Some login nodes have no Unicode locale.
        try:
            try:
                return super().main(*args, **kwargs)
            finally:
                sys.stdout.flush()
        except NothingToResumeError as error:
            say(error.cause)
            sys.exit(0)
        except InputError as error:
            say(f"error: {error}")
        except OSError as error:
            say(f"error: {_explain(error)}")
            # Otherwise Python would try to flush the remaining output again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(2)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="hpcfit")
def main() -> None:
    """Fit a PyTorch job to the Slurm node it runs on, so that its GPUs never wait for CPUs."""


main.add_command(plan)
main.add_command(script)
main.add_command(submit)
main.add_command(run)
main.add_command(env)
main.add_command(tune)
main.add_command(schema)
main.add_command(presets)
main.add_command(detect)
main.add_command(report)
main.add_command(check)
main.add_command(doctor)
