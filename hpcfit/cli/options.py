"""The arguments that describe a job, shared by the commands that take one."""

from collections.abc import Callable, Mapping, Sequence
from os.path import isfile
from typing import TYPE_CHECKING, Any

import click

from hpcfit.core.errors import InputError
from hpcfit.model.launchers import LAUNCHERS
from hpcfit.records.plan import BOOST_PARTS

if TYPE_CHECKING:
    from hpcfit.model.job import Job

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# Each row has an option, its metavar or choices (None for a switch), and its help. The models
# validate the values.
_OPTIONS: tuple[tuple[str, str | None, str], ...] = (
    ("name", "TEXT", "Names the job and its log."),
    ("nodes", "N", "Nodes; with --runs, elements of a job array."),
    ("gpus-per-node", "N", "GPUs on each node; 0 for a CPU job.  [default: all]"),
    ("runs", "N", "Independent runs, numbered by {index}."),
    ("gpu-memory-per-run", "SIZE", "Decides how many runs share a GPU."),
    ("time", "TIME", "Time limit, as 12h or 1-00:00:00."),
    ("memory", "SIZE", "RAM on each node, as 200G."),
    ("account", "TEXT", "Slurm account."),
    ("partition", "TEXT", "Slurm partition."),
    ("qos", "TEXT", "Slurm QOS."),
    ("after", "JOBID", "Start once that job has succeeded."),
    ("sbatch", "KEY=VALUE", "Any other directive; may be repeated."),
    ("snapshot", None, "Run a copy of the code as it is now."),
    ("launcher", "|".join(LAUNCHERS), "Who starts the ranks."),
    ("python", "COMMAND", "The training's interpreter.  [default: python]"),
    ("container", "IMAGE", "Run the command in this image."),
    ("container-runtime", "NAME", "apptainer, singularity, pyxis or edf."),
    ("data", "PATH", "A folder, file or archive to stage as {data}."),
    ("data-size", "SIZE", "Its unpacked size.  [default: measured]"),
    ("preload", "auto|ram|disk|off", "Where to stage it."),
    ("requeue", None, "Go on past the time limit; also --requeue=restart|lightning."),
    ("resume-args", "WORDS", "Make the command go on from its checkpoint."),
    ("hang-timeout", "TIME", "Time without progress that is a hang.  [default: 10m or more]"),
    ("on-hang", "report|stop|requeue", "What to do about a hang.  [default: report]"),
    ("boost", None, "Load the same batches faster; --boost=all adapts workers too."),
    ("override-workers", None, "Replace num_workers in the script."),
    ("workers-are-safe", None, "Any number of workers gives the same samples."),
    ("monitor", None, "Record for `hpcfit report`.  [default: on]"),
    ("trial", None, "Refuse a job that can never start.  [default: on]"),
    ("output-dir", "PATH", "Where jobs make their folders."),
    ("processes-per-gpu", "N", "Runs that may share a GPU."),
    ("processes-per-node", "N", "Ranks, or runs at once."),
    ("cores-per-process", "N", "Physical cores of each."),
    ("workers", "N", "DataLoader workers of each: {workers}."),
    ("threads-per-worker", "N", "Size of the thread pools: {threads}."),
)
_NESTED = {"data": "data.path", "data_size": "data.size", "preload": "data.preload"}
_COMMAND, _SWITCH_VALUES = "hpcfit.command", "hpcfit.switch-values"
# These options are switches, so that a job file may follow them. They also accept these words as a
# value.
_SWITCH_WORDS = {"--requeue": {"restart", "lightning"}, "--boost": {*BOOST_PARTS, "all"}}


class JobCommand(click.Command):
    """A command that takes the training's own command line after `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            position = args.index("--")
            args, ctx.meta[_COMMAND] = args[:position], args[position + 1 :]
        elif (scripts := [word for word in args if word.endswith(".py")]) and not (
            ctx.resilient_parsing or {"-h", "--help"}.intersection(args)
        ):
            fix = f"put `--` before the training's command: … -- {scripts[0]} …"
            raise InputError(f"{scripts[0]} is not a node or job file", fix)
        return super().parse_args(ctx, _without_switch_values(ctx, args))

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]


def _without_switch_values(ctx: click.Context, args: list[str]) -> list[str]:
    values = ctx.meta[_SWITCH_VALUES] = {}
    rest: list[str] = []
    for word in args:
        switch, equals, value = word.partition("=")
        allowed = _SWITCH_WORDS.get(rest[-1], set()) if rest else set()
        if equals and switch in _SWITCH_WORDS:
            word, values[switch] = switch, value
        elif allowed.issuperset(word.split(",")) and not isfile(word):
            values[rest[-1]] = word
            continue
        rest.append(word)
    return rest


def _as_mapping(ctx: click.Context, param: click.Parameter, words: Sequence[str]) -> Any:
    """A name without a value, such as `exclusive`, is a switch."""
    pairs = (word.removeprefix("--").partition("=") for word in words)
    return {name: value if equals else "true" for name, equals, value in pairs} or None


def job_options(*, without: Sequence[str] = ()) -> Decorator:
    """Add the JOB argument and an option for each common job key."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for name, value, text in reversed(_OPTIONS):
            if name in without:
                continue
            kind: dict[str, Any] = {"metavar": value}
            if value in ("PATH", "IMAGE"):
                kind["type"] = click.Path(readable=False)
            elif value == "KEY=VALUE":
                kind |= {"multiple": True, "callback": _as_mapping}
            elif value and "|" in value:
                kind["type"] = click.Choice(value.split("|"), case_sensitive=False)
            flag = f"--{name}" if value else f"--{name}/--no-{name}"
            function = click.option(flag, default=None, help=text, **kind)(function)
        path = click.Path(readable=False)
        return click.argument("job_file", metavar="[JOB]", type=path, required=False)(function)

    return decorate


def complete_node(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from hpcfit.model.node import preset_files

    presets = [name for name in preset_files() if incomplete and name.startswith(incomplete)]
    return presets or [CompletionItem(incomplete, type="file")]


node_argument = click.argument("node", shell_complete=complete_node)
resume_option = click.option(
    "--resume", metavar="JOBID", help="Start the runs that are new, or did not succeed in that job."
)
templates_option = click.option(
    "--templates",
    metavar="DIR",
    type=click.Path(readable=False),
    help="A folder whose job.sh.j2 extends the script.",
)


def read_job(job_file: str | None, options: Mapping[str, Any]) -> "Job":
    """Return the job from its file, overridden by the options and by the command after `--`."""
    from hpcfit.model.job import Job

    data: dict[str, Any] = {}
    origins = {}
    for name, value in options.items():
        if value is not None:
            key = _NESTED.get(name, name)
            section, _, leaf = key.rpartition(".")
            (data.setdefault(section, {}) if section else data)[leaf] = value
            origins[key] = f"--{name.replace('_', '-')}"
    meta = click.get_current_context().meta
    if command := meta.get(_COMMAND):
        data["command"] = command
    for switch, value in meta.get(_SWITCH_VALUES, {}).items():
        if data.get(key := switch.removeprefix("--")):
            data[key] = value
    given = Job.checked(data, origins)
    return given.over(Job.load(job_file)) if job_file else given
