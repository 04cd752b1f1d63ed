"""The variables of the submitting shell that would change the job."""

import os
import re
from collections.abc import Iterator

from hpcfit.core.notes import Note
from hpcfit.model.plan import Plan
from hpcfit.model.words import variables_in
from hpcfit.render.inheritance import export_setting, kept_path

_DIRECTIVES = {"TIMELIMIT": "time", "ARRAY_INX": "array", "MEM_PER_NODE": "mem"}
# These options change what the plan decides, even if the script has no such directive.
_DECIDED = ("mem", "gpu", "gres", "cpus", "array", "hint", "threads-per-core", "exclusive")


def overrides(plan: Plan) -> Iterator[Note]:
    """Warn about SBATCH_* variables, since they override the script's directives."""
    directives = plan.request.directives
    for variable, value in sorted(os.environ.items()):
        if not variable.startswith("SBATCH_"):
            continue
        option = variable.removeprefix("SBATCH_")
        name = _DIRECTIVES.get(option, option.lower().replace("_", "-"))
        if name in directives and str(directives[name]) != value:
            effect = f"overrides the plan's --{name}"
        elif name not in directives and name.startswith(_DECIDED):
            effect = f"adds --{name} to the plan's request"
        else:
            continue
        yield Note("sbatch-override", "warning", f"{variable}={value} {effect}; unset it.")


def lost_environment(plan: Plan) -> Iterator[Note]:
    """Warn if the job will not inherit this shell's environment.

    A job with `setup` or a container is assumed to make its own environment.
    """
    if (setting := export_setting(plan)) and not (plan.job.setup or plan.job.container):
        text = f"With {setting}, the job inherits no variables or modules from this shell"
        kept = f", and the script only puts {path} on its PATH" if (path := kept_path(plan)) else ""
        yield Note("no-export", "warning", f"{text}{kept}. Give it others in `setup` and `env`.")


def unset_variables(plan: Plan) -> Iterator[Note]:
    """Warn about each lower-case ${name} that nothing sets, since it is probably Hydra's."""
    command, setup = plan.invocation.command, " ".join((*plan.node.site.setup, *plan.job.setup))
    for name, operator, _ in dict.fromkeys(variables_in(*(command.words if command else ()))):
        known = (
            name in os.environ or name in plan.invocation.env or re.search(rf"\b{name}\b", setup)
        )
        if name.islower() and not (operator or known):
            text = (
                f"${{{name}}} is not set here, and the job fails unless its node sets it. If it is "
                f"Hydra's, put it in single quotes: '${{{name}}}'."
            )
            yield Note("unset-variable", "warning", text)
