"""Faults that would only show once the job has waited its turn."""

import os
from collections.abc import Iterator

from hpcfit.core.errors import InputError
from hpcfit.core.notes import Note
from hpcfit.model.command import as_path, expand_here, program
from hpcfit.model.fit import Plan
from hpcfit.render.request import request


def check_folders(plan: Plan) -> None:
    """Without its log's folder, a job fails and says nothing."""
    directives = request(plan)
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
    """Only warnings: a compute node may see files that this one does not."""
    job = plan.job
    words = [as_path(path) for path in (job.data.path, job.container) if path and "://" not in path]
    setup = (*plan.node.site.setup, *job.setup)
    moves = "chdir" in request(plan) or any("cd " in line for line in setup)
    if job.command and not (job.container or moves):
        started = program(job.command)
        words += started.words[:1] if started.kind == "script" else ()
    for path in filter(None, map(expand_here, words)):
        if "{" not in path and not os.path.exists(os.path.expanduser(path)):
            text = f"{path} does not exist here. The job fails unless its node has it."
            yield Note("missing-file", "warning", text)
