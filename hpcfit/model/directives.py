"""Validate the `sbatch:` and `srun:` mappings, which take any option the plan does not set."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from hpcfit.core.errors import InputError
from hpcfit.model.values import directive_text, lower, pairs

# Maps each directive that would contradict the plan to the key to use instead.
_PLANNED = {
    directive: key
    for key, directives in {
        "name": "job-name",
        "nodes": "nodes",
        "processes_per_node": "ntasks ntasks-per-node tasks-per-node ntasks-per-gpu",
        "cores_per_process": "cpus-per-task cpus-per-gpu",
        "gpus_per_node": "gpus gpus-per-node gpus-per-task gpus-per-socket",
        "memory": "mem mem-per-cpu mem-per-gpu",
        "time": "time",
        "runs": "array",
        "command": "wrap",
        "site.smt": "threads-per-core hint",
    }.items()
    for directive in directives.split()
}
_SWITCHES = "exclusive requeue no-requeue hold contiguous oversubscribe label unbuffered".split()
# Users may not set these srun options. hpcfit's runtime depends on the planned values, and some of
# them would stop the step from starting its tasks.
_SRUN_FIXED = ("cpu-bind", "export", "kill-on-bad-exit", "multi-prog", "pty", "test-only")


def _directive(name: str, value: Any) -> str | bool:
    # sbatch accepts any unique abbreviation, so `cpus-per-t` must be refused too.
    planned = _PLANNED.get(name) or next(
        (key for directive, key in _PLANNED.items() if directive.startswith(name)), None
    )
    if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
        raise InputError("this is not a directive's long name", "write it like `mail-type: END`")
    if name == "gres" and re.search(r"(^|,)(gres/)?gpu(:|,|$)", str(value)):
        planned = "gpus_per_node"
    if planned:
        raise InputError("the plan sets this directive", f"use the key `{planned}` instead")
    if name == "wait":
        raise InputError("this would block the submission", "use `hpcfit submit --wait`")
    if name in ("test-only", "help", "usage", "version"):
        raise InputError("with this directive, sbatch queues nothing", "use `hpcfit script`")
    if "quiet".startswith(name):
        return False  # Drop --quiet: it would only hide the job's id from hpcfit.
    if name == "clusters":
        raise InputError("hpcfit could not follow the job there", "export SLURM_CLUSTERS instead")
    word = "true" if value is None else str(value).lower()
    if name in _SWITCHES:
        word = {"yes": "true", "on": "true", "no": "false", "off": "false"}.get(word, word)
    return word == "true" if word in ("true", "false") else directive_text(value)


def _srun_option(name: str, value: Any) -> str | bool:
    if name in _SRUN_FIXED:
        raise InputError("hpcfit's srun step cannot work with another value of it", "remove it")
    if name in ("container-image", "environment"):
        fix = f"use `container`, with `container_runtime: {'edf' if name[0] == 'e' else 'pyxis'}`"
        raise InputError("hpcfit has to know of the container", fix)
    return directive_text(value) if name == "wait" else _directive(name, value)


def _options(check: Callable[[str, Any], str | bool], value: Any) -> dict[str, str | bool]:
    directives = {}
    for name, item in pairs(value).items():
        try:
            directives[lower(str(name))] = check(lower(str(name)), item)
        except InputError as error:
            error.key = lower(str(name)).replace("-", "_")
            raise
    return directives


_MAPPING = WithJsonSchema({"type": "object"})
Directives = Annotated[
    dict[str, str | bool], PlainValidator(lambda value: _options(_directive, value)), _MAPPING
]
SrunOptions = Annotated[
    dict[str, str | bool], PlainValidator(lambda value: _options(_srun_option, value)), _MAPPING
]
