"""Checks for faults that would otherwise show only after the job has waited in the queue."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator

from hpcfit.core.archives import archive_kind
from hpcfit.core.errors import InputError
from hpcfit.core.files import tail
from hpcfit.core.notes import Note
from hpcfit.core.units import KIB, MIB, format_size
from hpcfit.model.plan import Plan
from hpcfit.model.words import as_path, expand_here, spelling
from hpcfit.render.container import container_runtime, setup_lines
from hpcfit.render.quoting import encode

_LAUNCHER = re.compile(
    r"^[^#\n]*\b(torchrun|torch\.distributed\.(run|launch)|accelerate launch)\b", re.MULTILINE
)

# Linux limits the size of one argument or variable, and their total however large the stack is.
_LONGEST_WORD, _MOST_ARGUMENT_BYTES = 128 * KIB - 1, 6 * MIB
# This leaves room for the variables and arguments that Slurm, `setup` and the launcher add.
_ARGUMENTS_RESERVE = 64 * KIB


def check_script(plan: Plan) -> None:
    """Refuse what no node could run."""
    _check_setup(plan)
    _check_length(plan)


def _check_length(plan: Plan) -> None:
    command, env = plan.invocation.command, plan.invocation.env
    texts = {
        "command": list(map(spelling, command.words if command else ())),
        "env": [f"{name}={spelling(word)}" for name, word in env.items()],
    }
    inherited = sum(len(name) + len(value) + 10 for name, value in os.environb.items())
    room = min(os.sysconf("SC_ARG_MAX"), _MOST_ARGUMENT_BYTES) - inherited - _ARGUMENTS_RESERVE
    for key, words in texts.items():
        sizes = [len(encode(word)) for word in words]
        # Each word also takes 9 bytes for its NUL and its pointer.
        for size, most in (
            (max(sizes, default=0), _LONGEST_WORD),
            (sum(sizes) + 9 * len(sizes), room),
        ):
            if size > most:
                part = "one of its words takes" if most == _LONGEST_WORD else "its words take"
                cause = (
                    f"{part} {format_size(size)}, and Linux passes a program {format_size(most)}"
                )
                fix = "put the values in a file, and give the program its name"
                raise InputError(cause, fix, key=key, where=plan.job.origin(key))
        room -= sum(sizes) + 9 * len(sizes)


def _check_setup(plan: Plan) -> None:
    """Check the syntax of `setup`, since an open quote would swallow the rest of the script."""
    lines = setup_lines(plan)
    if lines and shutil.which("bash"):
        parse = ["bash", "-O", "extglob", "-n"]
        parsed = subprocess.run(parse, input=encode("\n".join(lines)), capture_output=True)
        if parsed.stderr:
            fault = parsed.stderr.decode(errors="replace").splitlines()[0].split(": ", 2)[-1]
            fix = "correct its quotes and brackets"
            where = plan.job.origin("setup")
            raise InputError(f"bash cannot read it: {fault}", fix, key="setup", where=where)


def doubtful_programs(plan: Plan) -> Iterator[Note]:
    job, started = plan.job, plan.invocation.command
    if (
        archive_kind(job.data.path or "") == "zip"
        and plan.preload.mode != "off"
        and not shutil.which("unzip")
    ):
        yield Note("no-unzip", "warning", "Staging a zip archive needs unzip, and it is not here.")
    runtime = container_runtime(plan)
    if runtime and not (runtime.in_srun or setup_lines(plan) or shutil.which(runtime.name)):
        text = f"There is no `{runtime.name}` on PATH. Load its module in `setup`, or name another"
        yield Note("no-container-runtime", "warning", f"{text} `container_runtime`.")
    if started is None or job.container:
        return
    named = job.python or started.interpreter or job.setup or plan.node.site.setup
    needed = started.kind != "executable" or plan.traits.starter
    if needed and not named and not shutil.which("python"):
        text = "There is no `python` on PATH. Activate an environment, or give `setup` or --python."
        yield Note("no-python", "warning", text)
    if started.kind == "executable" and not plan.traits.program_starts_ranks:
        for path in filter(None, map(expand_here, started.words[:2])):
            if path.endswith(".sh") and _LAUNCHER.search(tail(path, 1000)):
                text = f"{path} starts a launcher, and would do so in every rank."
                yield Note("nested-launcher", "warning", f"{text} Use `launcher: none`.")


def check_folders(plan: Plan) -> None:
    """Refuse a missing working or log folder. Without its log's folder, a job fails silently."""
    directives = plan.request.directives
    workdir = str(directives.get("chdir", "."))
    folders = {"chdir": workdir}
    for name in ("output", "error"):
        folder = os.path.dirname(str(directives.get(name, "")))
        if "%" not in folder:
            folders[name] = os.path.join(workdir, folder)
    for name, folder in folders.items():
        if not os.path.isdir(folder):
            key = f"sbatch.{name}"
            cause = f"the folder {os.path.normpath(folder)} does not exist"
            raise InputError(cause, "create it", key=key, where=plan.job.origin(key))


def missing_files(plan: Plan) -> Iterator[Note]:
    """Warn about missing files. They are not errors, since a compute node may see other files."""
    job, runtime = plan.job, container_runtime(plan)
    # A runtime in srun may take an image name, which is not a path.
    image = None if runtime and runtime.in_srun else job.container
    words = [as_path(path) for path in (job.data.path, image) if path and "://" not in path]
    setup = (*plan.node.site.setup, *job.setup)
    moves = "chdir" in plan.request.directives or any("cd " in line for line in setup)
    if (started := plan.invocation.command) and not (job.container or moves):
        words += started.words[:1] if started.kind == "script" else ()
    for path in filter(None, map(expand_here, words)):
        if "{" not in path and not os.path.exists(os.path.expanduser(path)):
            text = f"{path} does not exist here. The job fails unless its node has it."
            yield Note("missing-file", "warning", text)
