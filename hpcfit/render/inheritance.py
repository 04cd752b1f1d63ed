"""Jobs that do not inherit the environment of the shell that submits them."""

import os
import shutil

from hpcfit.model.plan import Plan


def export_setting(plan: Plan) -> str | None:
    """Return the export setting that keeps PATH from the job, as it was written, or None."""
    variable = os.environ.get("SBATCH_EXPORT")
    value = variable or str(plan.request.directives.get("export", "ALL"))
    if {"ALL", "PATH"} & {each.partition("=")[0].upper() for each in value.split(",")}:
        return None
    return f"SBATCH_EXPORT={value}" if variable else f"--export={value}"


def kept_path(plan: Plan) -> str | None:
    """Return the folder of the active environment's programs, if the job will not inherit PATH."""
    python = shutil.which("python")
    if not (python and export_setting(plan)) or plan.job.container:
        return None
    folder = os.path.dirname(os.path.abspath(python))
    return None if folder in ("/usr/bin", "/bin") else folder
