"""The copy of hpcfit beside the jobs, so that a queued job outlives an upgrade."""

import os
import py_compile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hpcfit.core.errors import InputError
from hpcfit.core.files import replace_file
from hpcfit.core.notes import warn
from hpcfit.model.job import Job
from hpcfit.model.plan import Plan
from hpcfit.model.words import as_path, expand_here
from hpcfit.records.folder import LIBRARY_FOLDER
from hpcfit.records.output_folders import remember_output_folder

if TYPE_CHECKING:
    from hpcfit.render.batch import JobScript


def output_folder(job: Job) -> Path:
    path = expand_here(as_path(job.output_dir))
    if path is None:
        cause = f"{job.output_dir} has a variable that is not set here"
        raise InputError(cause, "export it", key="output_dir", where=job.origin("output_dir"))
    if ":" in os.path.abspath(path):
        cause = f"{os.path.abspath(path)} has a colon, which PYTHONPATH cannot hold"
        raise InputError(cause, "name another folder with --output-dir", key="output_dir")
    return Path(path).absolute()


def make_output_folder(job: Job) -> Path:
    """Make the folder, hide it from git, and let `hpcfit report` find it from anywhere."""
    output = output_folder(job)
    # A folder that the user has made and named may hold other files, which git must still see.
    is_ours = not output.exists() or job.output_dir == Job.model_fields["output_dir"].default
    output.mkdir(parents=True, exist_ok=True)
    if is_ours and not (ignore := output / ".gitignore").exists():
        replace_file(ignore, b"*\n")
    remember_output_folder(str(output))
    return output


def install(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write the files that are missing or changed, for example after a purge of old files.

    Each write is atomic, so several processes may submit at once.
    """
    from hpcfit.render.library import is_runtime

    for name, content in files.items():
        path = folder / name
        with suppress(OSError):
            if path.read_bytes() == content:
                continue
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content)
        # Otherwise every rank would compile it, and race to write the result.
        if name.endswith(".py") and is_runtime(name):
            py_compile.compile(str(path))


def install_runtime(plan: Plan, script: "JobScript", *, required: bool = False) -> None:
    """Install the runtime and the script's files under OUTPUT_DIR/lib."""
    from hpcfit.render.library import library_files, library_name

    os.getcwd()  # Fail here if the working folder is deleted, so the output folder is not blamed.
    try:
        library = make_output_folder(plan.job) / LIBRARY_FOLDER
        install(library / library_name(), library_files())
        install(library, script.files)
    except InputError as error:
        if required:
            raise
        warn(f"{error.cause}, so the job will run without pinning and monitoring")
    except OSError as error:
        cause = f"cannot write to {plan.job.output_dir}: {error.strerror}"
        if required or plan.packing:
            raise InputError(cause, "name another folder with --output-dir") from None
        warn(f"{cause}, so the job will run without pinning and monitoring")
